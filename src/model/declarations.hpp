// The data behind the public Model: its expression graph, and its symbols and events as the user declared
// them. A System is made from these before anything is solved.
#pragma once

#include <costate/model.hpp>
#include <map>
#include <optional>

#include "src/graph/graph.hpp"
#include "src/model/vectors.hpp"

namespace costate::detail {

struct Declarations {
  struct State {
    std::string name;
    Expr symbol, initial;
    std::optional<Expr> derivative;
    std::optional<Expr> rate{};  ///< The symbol for its derivative, if one was asked for.
    bool is_algebraic = false;
  };
  struct Equation {
    std::string name;  ///< For messages, such as "equation 2".
    Expr residual;     ///< The right side less the left.
  };
  struct Datum {
    std::string name;
    Expr symbol;
  };
  struct Feature {
    std::string name;
    Expr symbol;
    std::optional<double> dropout{};  ///< The rate, if it is a mask.
    bool is_noise = false;
  };
  /// A part of a block, as a weight file holds it. A plain parameter is one tensor with no name.
  struct Tensor {
    std::string name;
    std::vector<std::size_t> shape;
    bool is_fixed = false;  ///< Training leaves it alone.
  };
  struct Parameter {
    std::string name;
    int symbol = 0;  ///< Node::symbol of its leaves.
    Precision precision = Precision::f64;
    Place place = host;
    std::shared_ptr<const std::vector<double>> values;
    double scale = 0;
    bool frozen = false;
    std::vector<Tensor> tensors{};
    std::string layers{};                    ///< Of a network, as Blueprint::description has them.
    std::optional<InputRange> trained_in{};  ///< If the declared values are trained weights.
  };

  struct Input {
    std::string name;
    Expr symbol;
    Interpolation interpolation;
    Series series;
    std::optional<Expr> values{};  ///< In place of the series' own.
    std::optional<Expr> rate{};    ///< The symbol for its derivative, if one was asked for.
  };
  struct Event {
    Expr symbol;
    std::vector<Assignment> assignments{};
    std::optional<Surface> crossing{};  ///< None for a timed event.
    bool stops = false;
    std::vector<double> times{};
    std::optional<Expr> moving_times{};  ///< In place of those.
  };

  /// What a model has whose loss stands for its derivative in a direction; see src/system/second_order.hpp.
  struct Direction {
    std::vector<Expr> leaves, tangents;  ///< Of the parameters that are not frozen, and their frozen twins.
    /// For each routine, the one from a point and a direction to its tangent.
    std::map<const Routine*, std::shared_ptr<const Routine>> calls;
  };

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  Expr time = graph->input();
  std::vector<State> states;
  std::vector<Equation> equations;
  std::vector<Datum> data;
  std::vector<Feature> features;
  std::vector<Parameter> parameters;
  std::vector<Input> inputs;
  std::vector<Event> events;
  std::map<Place, Device> placement;  ///< For networks, and for GPUs that `transfer` has replaced.
  bool all_double = false;            ///< Float networks run in double, as a reference.
  std::optional<Direction> direction;

  static const Declarations& of(const Model& model);
  static Declarations& edit(Model& model) { return model.edit(); }

  /// The type that a node of this graph has when the model runs.
  Type resolved(Type type) const;
  std::shared_ptr<const Layout> layout() const;

  /// The derivatives that are given, and the residuals of the other equations.
  std::vector<Expr> dynamics() const;

  /// Throws unless the symbol is a state.
  State& state_of(std::string_view where, const Expr& symbol);
  void check_new_name(const std::string& name) const;
  /// Throws if `expr` belongs to another model.
  void check_own(std::string_view where, const Expr& expr) const;
  /// Checks and adds a block, and returns its symbol.
  int add_parameter(Parameter parameter);
  /// Null if `leaf` is no leaf of one.
  const Parameter* parameter_of(const Node& leaf) const;
  /// Null if the node is none.
  const Feature* feature_of(Id id) const;
  const Datum* datum_of(Id id) const;
  /// The data that an event's assignments use.
  std::vector<Datum> data_of(const Event& event) const;
  /// Whether it is fixed for each member's solve: it uses no time, state, input or data.
  bool is_static(const Expr& expr) const;
};

/// A copy of the model with its float networks in double.
inline Model in_double(Model model) {
  Declarations::edit(model).all_double = true;
  return model;
}

/// Throws unless it has so many finite values for each time, and the times increase.
void check_series(std::string_view what, const Series& series, std::size_t entries = 1);

/// The size of a change that matters, for an entry of a block.
inline double size_of(const Declarations::Parameter& block, double value) {
  return block.place < 0 ? 1 : block.scale > 0 ? block.scale : value != 0 ? std::abs(value) : 1;
}

}  // namespace costate::detail
