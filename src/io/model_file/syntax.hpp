// A model file's statements, as trees.
#pragma once

#include <costate/events.hpp>
#include <costate/layers.hpp>
#include <optional>

#include "src/io/model_file/source.hpp"

namespace costate::detail::modelfile {

/// What a term is computed from, as bits.
enum Uses : unsigned {
  uses_cell = 1,
  uses_time = 2,
  uses_state = 4,      ///< Or an input.
  uses_parameter = 8,  ///< Or a network, or an external call.
  uses_constant = 16,
  uses_array = 32,
};

struct Term {
  enum Kind {
    number,
    text,
    name,
    call,
    list,
    index,    ///< The array, then a number or a range for each axis.
    range,    ///< Its two ends.
    omitted,  ///< An end of a range.
    rate,     ///< The derivative of a name.
    root,     ///< The residual, then the guess. Its spelling is the name of the unknown.
    unknown,  ///< That of a root around it. Its value is where that root begins.
    minus,
    negation,
    chain,  ///< Operands of one precedence, taken from the left. A long sum is thus not deep.
  };
  struct Operator {
    std::string sign;
    std::size_t at;
  };

  Kind kind = number;
  std::size_t begin = 0, end = 0;
  int nesting = 0;  ///< The brackets, signs and powers around it.
  double value = 0;
  std::string spelling{};
  std::vector<Term> parts{};
  std::vector<Operator> operators{};

  // Set by resolve_names.
  int definition = -1;  ///< Of a name or a call, unless it is built in.
  unsigned uses = 0;
};

/// A layer of a `sequence`, such as conv(8, 3, padding = 1, periodic).
struct LayerLine {
  struct Argument {
    std::string name;  ///< Empty if it is known by its place.
    std::size_t at;
    std::optional<Term> value;  ///< None for a flag.
  };

  std::string name;
  std::size_t at = 0;
  std::vector<Argument> arguments{};
  std::vector<LayerLine> layers{};  ///< Of a residual.
};

struct Definition {
  enum Kind { state, parameter, constant, input, observable, let, column, network, external };
  Kind kind = let;
  std::string name{};
  std::size_t at = 0;
  /// An array's extents, an mlp's widths, a sequence's input, or an external call's inputs and outputs.
  std::vector<Term> sizes{};
  std::optional<Term> value{};
  std::vector<Term> bounds{};
  bool log = false;
  bool is_algebraic = false;  ///< Of a state.
  Interpolation interpolation = Interpolation::held;
  Activation activation = Activation::tanh;
  std::vector<LayerLine> layers{};  ///< Of a sequence.
  NetworkOptions options{.last_layer_scale = 0.1};

  /// A `const` that is computed from others becomes a `let`.
  bool is_computed() const { return kind == let || kind == observable; }
};

struct Equality {
  Term target, value;
};

struct EventLine {
  enum Kind { timed, crossing, rows };
  Kind kind = timed;
  std::size_t at = 0;
  std::vector<Term> heads{};  ///< The times; or a crossing's value and level.
  int direction = 0;
  std::optional<Term> condition{};
  std::vector<Equality> assignments{};  ///< None for a stop.
};

struct MatchLine {
  std::size_t at = 0;
  Term measured{}, mean{}, sigma{};
  std::optional<Term> condition{};
};

struct StartLine {
  std::size_t at = 0;
  std::optional<Term> time{};  ///< None for `first`.
  bool backward = false, steady = false;
};

struct ModelSyntax {
  ModelSource source;
  std::vector<Definition> definitions{};
  std::vector<Equality> derivatives{};
  std::vector<Equality> equations{};  ///< Constraints, and those with derivatives inside a term.
  std::vector<EventLine> events{};
  std::vector<MatchLine> matches{};
  std::vector<Term> penalties{}, integrals{};
  std::optional<StartLine> start{};

  std::string excerpt(const Term& term) const { return source.excerpt(term.begin, term.end); }
};

ModelSyntax parse_model(ModelSource source);
/// A source that is one expression.
Term parse_term(const ModelSource& source);

/// Ties each name to its definition. Refuses unknown and repeated names, circles, and chains past the limit.
void resolve_names(ModelSyntax& syntax);

}  // namespace costate::detail::modelfile
