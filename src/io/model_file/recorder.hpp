// Records a model file's terms in a model's graph.
#pragma once

#include <costate/model_file.hpp>

#include "src/graph/size_limit.hpp"
#include "src/io/model_file/terms.hpp"

namespace costate::detail::modelfile {

/// A part of a line about rows that is computed from each row's cells, and reaches the graph as data.
struct RowValue {
  const Term* term;
  Expr data;
};

/// Entries of an array, and the shape that they have together.
struct Selection {
  std::vector<int> entries;
  Shape shape;
};

/// A network, and where the file calls it.
struct CalledNet : ModelFile::Net {
  struct Call {
    Expr input, output;
    /// For each entry of a vector input, as the file writes it: "hare", "Y[3]". Empty for a matrix.
    std::vector<std::string> labels;
  };
  std::vector<Call> calls{};  ///< Without those that use a row's cells.
};

class Recorder : public TermWalk {
 public:
  Recorder(const ModelSyntax& syntax, Model& model, NumberWalk& numbers)
      : TermWalk(syntax.source), syntax_(syntax), model_(model), numbers_(numbers) {}

  /// By definition. The caller adds all that is declared before it asks for a term that uses it.
  std::map<int, Expr> values;
  std::map<int, CalledNet> networks;
  std::map<int, External> externals;

  /// The value of a `let` or an `observe`.
  Expr computed(int index);
  /// Until the next call, terms may use cells, and their data are added to `row_values`. Null forbids them.
  void use_rows(std::vector<RowValue>* row_values);

  /// The derivative of the state or the input that a term names.
  Expr rate(const Term& name);
  bool is_in_equation = false;                         ///< Only there has a state's derivative a meaning.
  std::map<int, std::vector<Expr>> entries_of_inputs;  ///< Each is an input of the model.

  /// Has the library record something whose size the file does not show, within what is left of the limit.
  template <class Action>
  auto within_limit(std::size_t at, const Action& action) {
    const SizeLimit limit(limits::entries - entries_, past_the_limit());
    auto result = source().locate(at, action);
    entries_ = limits::entries - limit.left();
    return result;
  }
  Shape shape_of(const Definition& definition);
  /// `value` repeated to a shape if it is a scalar; any other must have that shape.
  Expr fitted(std::size_t at, const Expr& value, Shape shape, std::string_view what);
  Selection selection(const Term& index, Shape array);
  /// A plain number as a part of the graph.
  Expr recorded(const Expr& value) const;
  Expr joined(std::size_t at, std::vector<Expr> parts);
  void make_room(std::size_t at, double rows, double columns) override;

 private:
  std::optional<Expr> special(const Term& term) override;
  Expr named(const Term& name);
  Expr root(const Term& term);
  Expr row_value(const Term& term);
  Expr list(const Term& term);
  // These three are in array_functions.cpp.
  Expr array_function(const Term& call);
  Expr with_numbers(const Term& call, const Expr& a);
  std::vector<int> indices_of(const Term& list);
  Expr declared_call(const Term& call);
  std::vector<Expr> values_of(const std::vector<Term>& terms);
  std::vector<int> span_of(const Term& subscript, int extent);
  void spend(std::size_t at, double entries);
  static std::string past_the_limit();

  const ModelSyntax& syntax_;
  Model& model_;
  NumberWalk& numbers_;
  std::vector<RowValue>* row_values_ = nullptr;
  std::map<int, Expr> values_in_row_;
  std::map<std::size_t, Expr> unknowns_;  // By where their roots begin.
  int data_count_ = 0, noise_count_ = 0;
  double entries_ = 0;
};

}  // namespace costate::detail::modelfile
