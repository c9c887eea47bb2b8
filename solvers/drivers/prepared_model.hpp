// A model that is ready to be solved on the host, with its parameters and its latest run. It has all that a
// plain solve needs, and the sensitivity modes build on it. One thread uses it at a time.
#pragma once

#include "solvers/drivers/compilation_plan.hpp"
#include "solvers/drivers/device/home.hpp"
#include "solvers/drivers/device/hosted_pass.hpp"
#include "solvers/drivers/host/forward_pass.hpp"
#include "solvers/linear/newton_matrix.hpp"
#include "solvers/output/result_data.hpp"

namespace costate::detail {

/// A batch whose values lie on the host, with its timed events.
struct LoadedBatch {
  std::shared_ptr<const BatchData> batch;
  std::shared_ptr<const EventSchedule> schedule;
};

/// Neighbouring members of a batch.
struct MemberRange {
  std::size_t first, count;
};

/// One solve of some members of a batch. They and their outputs are counted from the first of them. Matrices
/// have a row for each row of the system and a column for each member.
struct Run {
  std::shared_ptr<const BatchData> batch;
  std::shared_ptr<const EventSchedule> schedule;
  std::size_t first_member = 0;
  std::vector<Timeline> timelines;
  std::vector<double> starts, ends, given, context, initial;
  std::vector<double>
      sizes;  ///< The values of ParameterSizes::leaves, once PreparedModel::find_sizes has run.
  /// The whole state at each observation. Beyond a stop it is that at the stop.
  std::vector<double> outputs;
  std::vector<double> end_slopes;  ///< If the end of the span may move. Zero after a stop.
  std::vector<Outcome> outcomes;
  Method stiff_method = Method::esdirk;    ///< That of the members that have proved stiff.
  std::shared_ptr<Trajectory> trajectory;  ///< Null unless it is wanted.

  int members() const { return static_cast<int>(timelines.size()); }
  std::size_t observations() const {
    return timelines.empty() ? 0 : timelines.back().first + timelines.back().count;
  }
  /// The task of solving all members, from `start`.
  ForwardPass::Task task(const double* start, int rows) {
    return {.outputs = {timelines, rows, outputs.data()},
            .initial = start,
            .context = context.data(),
            .outcomes = outcomes.data(),
            .schedule = schedule.get(),
            .first_member = first_member,
            .sizes = sizes.data(),
            .member_count = timelines.size(),
            .end_slopes = end_slopes.empty() ? nullptr : end_slopes.data(),
            .trajectory = trajectory.get()};
  }
};

struct PreparedModel {
  PreparedModel(const Model& model, const BatchData& batch, const Loss& loss, const Options& options);

  /// Made when an implicit method first needs it. Only one solve at a time may be using it.
  NewtonMatrix& newton() {
    return matrix ? *matrix : matrix.emplace(StageEquations::of_residual(system, workspace), options);
  }
  /// The same for the system as an ODE, with the rates of the algebraic states in place of their constraints.
  NewtonMatrix& newton_of_rates();
  /// The equations of a solve with no tangents.
  ForwardPass::Equations equations() const;
  /// The system's stepping, for a state with these tolerances.
  Stepping stepping(std::vector<double> atol) const;
  /// A function of time, state and context.
  Signature function(std::vector<Expr> outputs) const {
    return {.inputs = {{system.time}, system.state, system.context}, .outputs = {std::move(outputs)}};
  }

  /// Checks the inputs of a solve, and takes the parameters. `where` is the public call, for messages.
  LoadedBatch load(std::string_view where, const Parameters& parameters,
                   const std::shared_ptr<const BatchData>& batch);

  /// Starts a run that has none of its matrices.
  void begin_timelines(const LoadedBatch& loaded, MemberRange range, bool dense);
  /// Starts a run, and finds its initial states. The workspace must have the parameters.
  void begin(const LoadedBatch& loaded, MemberRange range, bool dense, bool moves_end = false);

  /// Both, for all members.
  void begin(std::string_view where, const Parameters& parameters,
             const std::shared_ptr<const BatchData>& batch, bool dense, bool moves_end = false) {
    begin(load(where, parameters, batch), {0, batch->count}, dense, moves_end);
  }

  /// A solve that is `plain` goes with no derivative.
  void solve(bool plain = false);

  void find_sizes();
  /// The run's context, followed by its sizes.
  std::vector<double> context_with_sizes(std::span<const double> factors);
  /// ParameterSizes::of_rows for each member.
  std::vector<double> row_sizes();
  /// The right-hand side of each member at the start of its span.
  std::vector<double> start_slopes();
  /// A record of the run's outcomes.
  std::shared_ptr<ResultData> report() const;
  /// The same, with its states.
  std::shared_ptr<ResultData> solution() const;
  /// Says in a record which method and linear solver its outcomes came from.
  void describe_method(ResultData& record) const;

  std::size_t written_rows() const { return writes_all_rows ? system.first_own_row : system.symbols->states; }

  std::vector<int> differentiated_rows() const { return system.differentiated_rows(options.by_initial); }

  Options options;
  System system;
  Workspace workspace;
  std::optional<NewtonMatrix> matrix, matrix_of_rates;
  const CompilationPlan compilation;
  const bool calls_routines;  ///< Of the user's, which may expect one thread and might not repeat themselves.
  /// It has no network and no code of the user's, and its method can go on from a checkpoint as if there were
  /// none.
  const bool is_cheap_to_repeat = system.weights.empty() && !calls_routines && !options.preconditioner &&
                                  system.stepping.is_runge_kutta();
  EventPlanner planner;
  Program initial, sizes, sizes_of_rows;
  ForwardPass pass;
  std::optional<GpuHome> gpu;  ///< Once a job has had its states there.
  HostedGpuPass gpu_pass{*this, equations()};
  bool passes_run_on_gpu = false;  ///< For the current job, in forward mode.
  Run run;
  Sensitivity sensitivity = Sensitivity::discrete;  ///< For the current run; never automatic.
  bool writes_all_rows =
      false;  ///< Results have all rows that are stepped, also beyond a stop; not just the states.
};

}  // namespace costate::detail
