#pragma once

#include "solvers/flow.hpp"
#include "solvers/record.hpp"
#include "solvers/switches.hpp"

namespace costate::detail {

/// One solve of a batch. Matrices have a row for each row of the system and a column for each member.
struct Run {
  std::shared_ptr<const Members> batch;
  std::vector<Timeline> timelines;
  std::vector<double> given, context, initial;
  std::vector<double> outputs;  ///< The whole state at each observation.
  std::vector<Outcome> outcomes;
  std::shared_ptr<Trajectory> trajectory;  ///< Null unless it is wanted.

  int members() const { return static_cast<int>(timelines.size()); }
  /// The task of solving all members, from `start`.
  Flow::Task task(const double* start, int rows) {
    return {timelines, start, context.data(), 0, rows, outputs.data(), outcomes.data(), trajectory.get()};
  }
};

/// A prepared system with its parameters and its latest run: all that a plain solve needs, and what the
/// sensitivity modes build on.
struct Simulator {
  Simulator(const Model& model, const Members& batch, const Loss& loss, const Options& options);

  /// Takes the inputs and finds the initial states. `where` is the public call, for messages.
  void begin(std::string_view where, const Parameters& parameters, std::shared_ptr<const Members> batch,
             bool dense);
  void solve() { flow.run(run.task(run.initial.data(), system.rows)); }

  /// The right-hand side of each member at the start of its span, or at the end.
  std::vector<double> slopes(bool at_end);
  /// A record of the run's outcomes.
  std::shared_ptr<Record> report() const;
  /// The same, with its states.
  std::shared_ptr<Record> solution() const;

  /// Derivatives are taken by the rows of Run::given from this one on.
  int first_differentiated_row() const {
    return options.by_initial ? 0 : std::max(system.symbols->states, system.integral_row + 1);
  }
  /// The system's stepping, for a state with these tolerances.
  Stepping stepping(std::vector<double> atol) const;

  Options options;
  System system;
  Workspace workspace;
  Switches switches;
  Program initial;
  Flow flow;
  Run run;
  std::string note;  ///< For Choices.
};

}  // namespace costate::detail
