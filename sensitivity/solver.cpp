#include <cmath>
#include <costate/solver.hpp>

#include "sensitivity/prepared.hpp"
#include "src/device/fail.hpp"

namespace costate {

using detail::fail;
using detail::Members;
using detail::Results;

struct Solver::State {
  /// Readies the solver for a batch. Whatever was recorded is lost.
  detail::Prepared& serve(const Members& batch) {
    recorded = nullptr;
    if (!prepared || !prepared->simulator.system.serves(batch))
      prepared = std::make_unique<detail::Prepared>(model, batch, Loss{}, options);
    return *prepared;
  }

  detail::Prepared& solve(std::string_view where, const Parameters& parameters, const Batch& batch,
                          bool differentiates) {
    detail::Simulator& simulator = serve(*Members::of(batch)).simulator;
    simulator.begin(where, parameters, Members::of(batch), options.dense);
    if (differentiates) simulator.switches.check(*simulator.run.batch, simulator.run.context.data());
    simulator.solve();
    return *prepared;
  }

  static State& of(const std::unique_ptr<State>& state) {
    if (!state) fail("the solver has been moved from");
    return *state;
  }

  Model model;
  Options options;
  std::unique_ptr<detail::Prepared> prepared{};
  std::shared_ptr<const detail::Record> recorded{};
  std::vector<double> cotangents{};
};

Solver::Solver(const Model& model, Options options)
    : state_(std::make_unique<State>(State{model, std::move(options)})) {
  state_->serve({});
}

Solver::Solver(Solver&&) noexcept = default;
Solver& Solver::operator=(Solver&&) noexcept = default;
Solver::~Solver() = default;

Solution Solver::solve(const Parameters& parameters, const Batch& batch) {
  return Results::make<Solution>(
      State::of(state_).solve("solve", parameters, batch, false).simulator.solution());
}

Solution Solver::record(const Parameters& parameters, const Batch& batch) {
  State& state = State::of(state_);
  detail::Prepared& prepared = state.serve(*Members::of(batch));
  prepared.pullback().forward("record", parameters, Members::of(batch));
  state.recorded = prepared.simulator.solution();
  return Results::make<Solution>(state.recorded);
}

Gradient Solver::pullback(const Solution& recorded, std::span<const double> cotangents) {
  State& state = State::of(state_);
  if (!state.recorded || Results::record(recorded) != state.recorded) {
    fail(
        "pullback: the solution is not from this solver's last call of record, or a later solve has "
        "overwritten that run");
  }
  if (cotangents.size() != recorded.states().size()) {
    fail("pullback: {} cotangents were given for {} outputs ({} times of {} states)", cotangents.size(),
         recorded.states().size(), state.recorded->batch->observations(), recorded.state_size());
  }
  const detail::Simulator& simulator = state.prepared->simulator;
  const std::size_t states = recorded.state_size(), rows = simulator.system.rows;
  state.cotangents.assign(simulator.run.outputs.size(), 0);
  for (int member = 0; member < simulator.run.members(); ++member) {
    const detail::Timeline& line = simulator.run.timelines[member];
    if (!simulator.run.outcomes[member].ok()) continue;  // Its cotangents come from NaN states.
    for (std::size_t i = line.first * states; i < (line.first + line.count) * states; ++i) {
      if (!std::isfinite(cotangents[i]))
        fail("pullback: cotangent {} is {}, but must be finite", i, cotangents[i]);
      state.cotangents[i / states * rows + i % states] = cotangents[i];
    }
  }
  return Results::make<Gradient>(
      state.prepared->pullback().backward([&](detail::Record&) { return state.cotangents.data(); }));
}

Jacobian Solver::jacobian(const Parameters& parameters, const Batch& batch) {
  return State::of(state_).solve("jacobian", parameters, batch, true).jacobians.whole();
}

Jacobian Solver::jvp(const Parameters& parameters, const Batch& batch, const Direction& direction) {
  return State::of(state_).solve("jvp", parameters, batch, true).jacobians.along(direction);
}

Solution solve(const Model& model, const Parameters& parameters, const Batch& batch, Options options) {
  return Solver(model, std::move(options)).solve(parameters, batch);
}

Solution solve(const Model& model, const Batch& batch, Options options) {
  return solve(model, model.parameters(), batch, std::move(options));
}

}  // namespace costate
