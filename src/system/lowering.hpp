// Lowering copies a model's expressions into the graph of a System. On the way, each of the model's symbols
// is replaced by what stands for it in the solve, such as a row of the state.
#pragma once

#include <map>

#include "src/model/declarations.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

class Lowering {
 public:
  enum class Use {
    start,     ///< Parameters have the values that the solve starts with.
    running,   ///< They have those that events have left.
    observed,  ///< The same, with data.
  };

  Lowering(System& system, const Declarations& model);

  void declare_states();
  void declare_column(int column);
  /// Appends a row.
  void add_row(const Expr& leaf, const Expr& rate, const Expr& initial);
  /// Appends the rows of the members' own parameters, which come last.
  void add_own_rows();

  const std::vector<Expr>& own_parameters() const { return own_; }

  /// The declared values of a leaf of the system that is a shared constant. Otherwise null.
  const double* constant_values(const Node& leaf) const;

  /// Says what stands for one of the model's symbols while the solve runs.
  void replace(const Expr& symbol, const Expr& value) { running_[id_of(symbol)] = value; }
  void restore(const Expr& symbol) { running_.erase(id_of(symbol)); }

  std::vector<Expr> copy(std::span<const Expr> exprs, Use use);
  Expr copy(const Expr& expr, Use use) { return copy(std::span(&expr, 1), use)[0]; }
  /// A term of the loss, in double on the host.
  Expr copy_entries(std::string_view name, const Expr& term, Use use);
  /// The same as one number.
  Expr copy_term(std::string_view name, const Expr& term, Use use) {
    return sum(copy_entries(name, term, use));
  }

  System& system;
  const Declarations& model;

 private:
  std::size_t offset_of(const Declarations::Parameter& parameter) const;
  Symbols::Entry& declare(const std::string& name, const Expr& symbol, Symbols::Kind kind,
                          std::vector<Expr>& group);
  Expr leaf(Id id, Use use);
  Expr shared_parameter(const Node& node);

  std::shared_ptr<const Layout> layout_;
  std::map<Id, Expr> leaves_, running_;
  std::map<Id, int> events_using_;  // By datum.
  std::vector<Expr> own_;
};

}  // namespace costate::detail
