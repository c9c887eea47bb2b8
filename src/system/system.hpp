// The solvers work on a System, not on the user's Model. It joins a model, a loss and the symbols that a
// batch sets into one ODE, whose state has further rows for integrals, inputs and members' own parameters.
#pragma once

#include <costate/loss.hpp>
#include <costate/model.hpp>

#include "src/graph/derivatives.hpp"
#include "src/model/batch_data.hpp"
#include "src/system/accuracy/feature_equations.hpp"
#include "src/system/accuracy/parameter_sizes.hpp"
#include "src/system/accuracy/scale_equations.hpp"
#include "src/system/events/event_equations.hpp"
#include "src/system/stepping.hpp"

namespace costate::detail {

/// Where a model's symbols lie among the rows of a system. Results keep it, to be asked by symbol.
struct Symbols {
  enum class Kind : unsigned char { state, own_parameter, own_constant, data };
  struct Entry {
    std::string name;
    Expr symbol;  ///< In the model's graph.
    Kind kind;
    int row;
    int column = -1;         ///< The batch's column that gives its values.
    std::size_t offset = 0;  ///< Of a parameter, in the flat vector.
  };

  /// Null if there is none.
  const Entry* find(const Expr& symbol) const;
  /// One state's entries, out of state vectors that follow one another. Throws if it is no state.
  std::vector<double> pick(std::string_view where, const Expr& state, std::span<const double> vectors) const;

  std::vector<Entry> entries;
  std::vector<Expr> events;              ///< The model's symbol for each number in a cue. A switch has none.
  std::vector<std::string> constrained;  ///< The states that have algebraic entries.
  int states = 0;                        ///< The rows of the model's own states, which come first.
  bool times_move = false;               ///< As in EventEquations.
};

/// A model in the form that is solved, in a graph of its own with every value on its real device.
///
/// Its rows are
///
///   live      the model's states, hidden ones that a mass matrix needs, then the integral loss;
///   watching  the integrals of guards, which make the steps resolve them;
///   still     what only jumps change: inputs' coefficients, assigned parameters, the sides of switches;
///   own       the parameters of which each member has its own.
///
/// The last two have a zero derivative, so every mode finds their gradient as that of a state.
struct System {
  struct Trainable {
    Expr leaf;
    double scale;  ///< The user's, or zero.
    bool in_network;
  };

  /// What a network is applied to: `inputs` values for each use.
  struct NetworkInput {
    std::string network;
    Expr value;
    int inputs;
  };

  /// Of the batch, only the symbols that it sets matter.
  System(const Model& model, const BatchData& batch, const Loss& loss, const Options& options);

  /// Whether the batch sets the same symbols as the one this was made for.
  bool serves(const BatchData& batch) const;
  /// Throws unless the batch has the right number of values for each symbol.
  void check(const BatchData& batch) const;
  /// The rows of the given state by which derivatives are taken.
  std::vector<int> differentiated_rows(bool by_initial) const;
  /// The trainable leaves that these depend on.
  std::vector<Trainable> trainable_in(std::span<const Expr> exprs) const;
  /// The cotangents of those leaves, given the cotangents of `exprs`. The nodes `cuts` count as such leaves.
  std::vector<ParameterCotangent> parameter_cotangents(std::span<const Expr> exprs,
                                                       std::span<const Expr> cotangents,
                                                       std::span<const Expr> cuts = {}) const;
  bool has_constraints() const { return !stepping.algebraic_rows.empty(); }
  /// Whether the right-hand side has a root or a power of a state.
  bool has_roots() const;
  /// New inputs, shaped like the state.
  std::vector<Expr> like_state() const;

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  Expr time = graph->input();
  std::vector<Expr> state, context, data;  ///< Leaves. The context is the members' own constants.
  std::vector<Expr> rhs;
  /// What an implicit stage solves: the same, but with constraints in the algebraic rows; see
  /// constraints.hpp.
  std::vector<Expr> residual;
  /// The initial state, with `time` at the start. Here the `state` leaves stand for what the batch and the
  /// event schedule give, or zero.
  std::vector<Expr> initial;
  /// The loss at one output, and the leaves that say what kind it is; see Mark.
  Expr observed;
  std::vector<Expr> marks;
  bool observes = false;         ///< There is a Loss::observed.
  Expr observed_entries, final;  ///< Loss::observed before it is summed, and Loss::final.
  Expr penalty;
  int integral_row = -1;
  int coupled_rows = 0;  ///< The first rows, which are those of Newton's matrix.
  int live_rows = 0, first_own_row = 0, rows = 0, context_rows = 0, data_rows = 0;
  EventEquations events;
  FeatureEquations features;
  ScaleEquations scales;
  ParameterSizes sizes;

  std::vector<Trainable> trainable;
  std::vector<Expr> weights;                 ///< The leaves of all networks, frozen ones too.
  std::vector<Expr> computed_weights;        ///< See computed_weights.hpp.
  std::vector<NetworkInput> network_inputs;  ///< In the equations and the loss, as at an output.
  std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>();
  std::vector<Expr> columns, schedules;
  std::string
      unset_feature;  ///< One that is used. A Solver is first prepared with no batch, so `check` refuses it.
  std::vector<Device> devices;
  Stepping stepping;
};

}  // namespace costate::detail
