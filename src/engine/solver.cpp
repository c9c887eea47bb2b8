#include <cmath>
#include <costate/solver.hpp>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/engine/engine.hpp"
#include "src/engine/error_estimate.hpp"
#include "src/engine/network_inputs.hpp"
#include "src/engine/placement.hpp"
#include "src/model/declarations.hpp"

namespace costate {

using detail::BatchData;
using detail::fail;
using detail::KernelJob;
using detail::Results;

struct Solver::State {
  /// Readies the solver for a batch. Whatever was recorded is lost.
  detail::Engine& serve(const BatchData& batch) {
    recorded = nullptr;
    const bool serves = engine && engine->prepared.system.serves(batch);
    if (serves && placement->members == batch.count) return *engine;
    detail::Placement placed(model, {}, options, batch.count);
    if (!serves || !placed.agrees_with(*placement))
      engine = std::make_unique<detail::Engine>(placed.model, batch, Loss{}, placed.options);
    engine->prepared.device_reason = placed.reason;
    placement = std::move(placed);
    return *engine;
  }

  detail::Engine& solve(std::string_view where, const Parameters& parameters, const Batch& batch,
                        bool moves_end = false) {
    detail::PreparedModel& prepared = serve(*BatchData::of(batch)).prepared;
    prepared.begin(where, parameters, BatchData::of(batch), options.dense_output, moves_end);
    prepared.solve();
    return *engine;
  }

  /// Checks the caller's, and spreads them over `rows` rows for each output.
  void take_cotangents(std::span<const double> given, std::size_t rows) {
    const BatchData& batch = *recorded->batch;
    const std::size_t states = recorded->symbols->states;
    const detail::Totals totals = recorded->totals();
    cotangents.assign(batch.observations() * rows, 0);
    for (std::size_t member = 0; member < batch.count; ++member) {
      const Outcome outcome =
          totals.failed + totals.stopped > 0 ? recorded->fetched().outcomes[member] : Outcome{};
      const detail::Timeline line = batch.timeline(member);
      for (int slot = 0; slot < line.count; ++slot) {
        const bool beyond = outcome.ok() && line.is_beyond_stop(slot, outcome);
        for (std::size_t row = 0, i = (line.first + slot) * states;
             row < states && !(beyond && options.skip_beyond_stop); ++row, ++i) {
          if (beyond && given[i] != 0) {
            fail(
                "pullback: cotangent {} is {}, but an event stopped member {} at t = {}, before that output; "
                "give 0 or set Options::skip_beyond_stop",
                i, given[i], member, outcome.time);
          }
          if (outcome.ok() && !std::isfinite(given[i]))
            fail("pullback: cotangent {} is {}, but must be finite", i, given[i]);
          // A failed member's come from NaN states. NaN makes sure that it fails in a kernel's pullback too.
          cotangents[(line.first + slot) * rows + row] = outcome.ok() ? given[i] : NAN;
        }
      }
    }
  }

  Solution plain(const Parameters& parameters, const Batch& batch) {
    detail::Kernels& kernels = serve(*BatchData::of(batch)).kernels;
    if (kernels.serves(KernelJob::solve, batch.members()))
      return Results::make<Solution>(
          kernels.run(KernelJob::solve, "solve", parameters, BatchData::of(batch)));
    return Results::make<Solution>(solve("solve", parameters, batch).prepared.solution());
  }

  Gradient pull(std::span<const double> given) {
    const bool compiled = recorded->choices.backend == Backend::kernel;
    take_cotangents(given, compiled ? recorded->symbols->states : engine->prepared.system.rows);
    if (compiled) {
      return Results::make<Gradient>(engine->kernels.run(KernelJob::pullback, "pullback", parameters,
                                                         recorded->batch,
                                                         std::make_shared<Buffer>(cotangents)));
    }
    return Results::make<Gradient>(
        engine->pullback().backward([&](detail::ResultData&) { return cotangents.data(); }));
  }

  Jacobian whole(const Parameters& parameters, const Batch& batch) {
    detail::Kernels& kernels = serve(*BatchData::of(batch)).kernels;
    if (kernels.serves(KernelJob::jacobian, batch.members()))
      return kernels.jacobian("jacobian", parameters, BatchData::of(batch));
    return solve("jacobian", parameters, batch).jacobians.whole();
  }

  Jacobian along(const Parameters& parameters, const Batch& batch, const Direction& direction) {
    detail::Engine& served = serve(*BatchData::of(batch));
    const bool moves_end = direction.start != 0 || direction.end != 0;
    if (!options.by_initial && (!direction.initial.empty() || moves_end)) {
      served.prepared.note = options.ensemble.devices.empty()
                                 ? ""
                                 : "solved stage by stage, because a kernel moves the initial states and "
                                   "the span only with Options::by_initial";
    } else if (served.kernels.serves(KernelJob::jacobian, batch.members())) {
      return detail::times_direction(served.kernels.jacobian("jvp", parameters, BatchData::of(batch)),
                                     parameters, direction);
    }
    return solve("jvp", parameters, batch, moves_end).jacobians.along(direction);
  }

  /// For Options::check.
  Solver& tight() {
    return tighter ? *tighter : tighter.emplace(detail::in_double(model), detail::much_tighter(options));
  }

  static State& of(const std::unique_ptr<State>& state) {
    if (!state) fail("the solver has been moved from");
    return *state;
  }

  Model model;
  Options options;
  std::optional<detail::Placement> placement{};
  std::unique_ptr<detail::Engine> engine{};
  std::shared_ptr<const detail::ResultData> recorded{};
  Parameters parameters{};  ///< Of the recorded run, if a kernel's pullback or the check needs them.
  std::vector<double> cotangents{};
  std::optional<Solver> tighter{};
  Solution tightly_recorded{};
  std::uintptr_t user = 0;
};

Solver::Solver(const Model& model, Options options)
    : state_(std::make_unique<State>(State{model, std::move(options)})) {
  const detail::DefaultArithmetic arithmetic;
  state_->serve({});
}

Solver::Solver(Solver&&) noexcept = default;
Solver& Solver::operator=(Solver&&) noexcept = default;
Solver::~Solver() = default;

Solution Solver::solve(const Parameters& parameters, const Batch& batch) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  Solution solution = state.plain(parameters, batch);
  if (state.options.check)
    detail::attach(solution, detail::estimate_values(solution, state.tight().solve(parameters, batch),
                                                     solution.state_size()));
  return solution;
}

Solution Solver::record(const Parameters& parameters, const Batch& batch) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  const std::shared_ptr<const BatchData> members = BatchData::of(batch);
  detail::Engine& engine = state.serve(*members);
  engine.choice.choose(KernelJob::pullback, *members);
  if (engine.kernels.serves(KernelJob::pullback, batch.members()) &&
      engine.kernels.serves(KernelJob::solve, batch.members())) {
    state.parameters = parameters;
    state.recorded = engine.kernels.run(KernelJob::solve, "record", parameters, members);
  } else {
    engine.pullback().forward("record", parameters, members);
    state.recorded = engine.prepared.solution();
  }
  auto solution = Results::make<Solution>(state.recorded);
  if (!state.options.check) return solution;
  state.parameters = parameters;
  state.tightly_recorded = state.tight().record(parameters, batch);
  detail::attach(solution, detail::estimate_values(solution, state.tightly_recorded, solution.state_size()));
  return solution;
}

Gradient Solver::pullback(const Solution& recorded, std::span<const double> cotangents) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  if (!state.recorded || Results::record(recorded) != state.recorded) {
    fail(
        "pullback: the solution is not from this solver's last call of record, or a later solve has "
        "overwritten that run");
  }
  const BatchData& members = *state.recorded->batch;
  const std::size_t states = recorded.state_size();
  if (cotangents.size() != members.observations() * states) {
    fail("pullback: {} cotangents were given for {} outputs ({} times of {} states)", cotangents.size(),
         members.observations() * states, members.observations(), states);
  }
  Gradient gradient = state.pull(cotangents);
  if (!state.options.check) return gradient;
  // Where the two solves end differently, the cotangents do not fit the second.
  const bool fits = std::isfinite(recorded.error_estimate()->values);
  ErrorEstimate estimate{HUGE_VAL, HUGE_VAL};
  if (fits)
    estimate = detail::estimate_gradient(gradient, state.tight().pullback(state.tightly_recorded, cotangents),
                                         state.parameters);
  detail::attach(gradient, {recorded.error_estimate()->values, estimate.derivatives});
  return gradient;
}

Jacobian Solver::jacobian(const Parameters& parameters, const Batch& batch) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  Jacobian result = state.whole(parameters, batch);
  if (state.options.check)
    detail::attach(result.solution,
                   detail::estimate_jacobian(result, state.tight().jacobian(parameters, batch)));
  return result;
}

Jacobian Solver::jvp(const Parameters& parameters, const Batch& batch, const Direction& direction) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  Jacobian result = state.along(parameters, batch, direction);
  if (state.options.check)
    detail::attach(result.solution,
                   detail::estimate_jacobian(result, state.tight().jvp(parameters, batch, direction)));
  return result;
}

Solution solve(const Model& model, const Parameters& parameters, const Batch& batch, Options options) {
  const detail::DefaultArithmetic arithmetic;
  options.compile = false;  // One solve would not repay it.
  Solver solver(model, std::move(options));
  Solution solution = solver.solve(parameters, batch);
  if (solution.choices().backend == Backend::interpreter)
    detail::note_extrapolations(solver.state_->engine->prepared, parameters, *Results::record(solution));
  return solution;
}

Solution solve(const Model& model, const Batch& batch, Options options) {
  return solve(model, model.parameters(), batch, std::move(options));
}

}  // namespace costate
