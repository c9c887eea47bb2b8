// The values of a model file's terms. An operation on plain numbers gives a plain number, so one walk serves
// for recording a graph and for computing sizes, bounds, times and a row's values.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <span>

#include "src/io/model_file/syntax.hpp"

namespace costate::detail::modelfile {

struct Function {
  std::string_view name;
  std::size_t least, most;  ///< Arguments.
  /// Null for the functions of whole arrays, which only a graph has.
  Expr (*apply)(std::span<const Expr>);
};
const Function* find_function(std::string_view name);
std::vector<std::string> function_names();
/// pi and inf.
std::optional<double> named_number(std::string_view name);

/// Numbers, operators and elementwise functions. The rest is left to a subclass.
class TermWalk {
 public:
  explicit TermWalk(const ModelSource& source) : source_(source) {}
  TermWalk(const TermWalk&) = delete;
  TermWalk& operator=(const TermWalk&) = delete;
  virtual ~TermWalk() = default;

  Expr value(const Term& term);

 protected:
  /// Is asked first for each term. It must answer for names, lists, indices and other calls.
  virtual std::optional<Expr> special(const Term& term) = 0;
  /// Is told of each result before it is made.
  virtual void make_room(std::size_t /*at*/, double /*rows*/, double /*columns*/) {}
  /// Whether `and`, `or` and `select` leave out operands that cannot matter. All are then plain numbers.
  virtual bool is_lazy() const { return false; }

  const ModelSource& source() const { return source_; }
  /// Checks their number.
  const Function& function_of(const Term& call) const;
  Expr product(std::size_t at, const Expr& a, const Expr& b);

 private:
  /// The operand as a condition: a missing cell is false.
  Expr truth(const Expr& operand) const;
  Expr chain(const Term& term);
  Expr call(const Term& term);
  void room_for(std::size_t at, std::span<const Expr> operands);

  const ModelSource& source_;
};

/// Terms that are known without a solve: of numbers and constants, and perhaps of a row's cells and time.
class NumberWalk : public TermWalk {
 public:
  struct Row {
    double time = 0;
    /// The arguments are terms that name columns.
    std::function<double(const Term&)> number;
    std::function<std::string_view(const Term&)> text;
    bool lazy = true;  ///< Cells that cannot change a condition are not read.
  };

  explicit NumberWalk(const ModelSyntax& syntax) : TermWalk(syntax.source), syntax_(syntax) {}

  double number(const Term& term, const Row* row = nullptr);
  /// A number that must be whole, and lie within the limit of an array's size.
  int whole(const Term& term);
  /// The constants whose values have been used.
  const std::set<int>& constants() const { return constants_; }

 private:
  std::optional<Expr> special(const Term& term) override;
  bool is_lazy() const override { return row_ != nullptr && row_->lazy; }
  Expr defined(const Term& name);
  std::optional<Expr> text_comparison(const Term& term);

  const ModelSyntax& syntax_;
  const Row* row_ = nullptr;
  std::map<int, Expr> known_, known_in_row_;
  std::set<int> constants_;
};

}  // namespace costate::detail::modelfile
