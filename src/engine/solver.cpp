#include <algorithm>
#include <cmath>
#include <costate/solver.hpp>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/engine/engine.hpp"
#include "src/engine/error_estimate.hpp"
#include "src/engine/network_inputs.hpp"
#include "src/engine/placement.hpp"
#include "src/model/declarations.hpp"
#include "src/model/draws.hpp"

namespace costate {

using detail::BatchData;
using detail::Engine;
using detail::fail;
using detail::Job;
using detail::Recording;
using detail::ResultData;
using detail::Results;

namespace detail {

/// What a pullback needs beyond its solution. With this it can solve again, should it have no tape.
struct Recording {
  std::weak_ptr<const void> solver;
  Parameters parameters;
  Solution tight{};  ///< For Options::check.
  bool has_been_pulled = false;
};

}  // namespace detail

namespace {

/// Tapes may be large, so a solver holds no more. Older recordings lose theirs.
constexpr std::size_t most_tapes = 8;

/// Checks the caller's cotangents against what has happened to each member.
std::shared_ptr<const Buffer> checked_cotangents(const ResultData& recorded, const Buffer& whole,
                                                 const Options& options) {
  const BatchData& batch = *recorded.batch;
  const std::size_t states = recorded.symbols->states;
  if (whole.size() != batch.observations() * states) {
    fail("pullback: {} cotangents were given for {} outputs ({} times of {} states)", whole.size(),
         batch.observations() * states, batch.observations(), states);
  }
  const detail::Totals totals = recorded.totals();
  if (whole.size() == 0 || (totals.failed + totals.stopped == 0 &&
                            std::isfinite(detail::OnDevice(whole.device())->largest(detail::numbers(whole)))))
    return std::make_shared<Buffer>(whole);
  const std::vector<double> given = whole.values();
  auto buffer = std::make_shared<Buffer>(given.size());
  auto* cotangents = static_cast<double*>(buffer->data());
  for (std::size_t member = 0; member < batch.count; ++member) {
    const Outcome outcome =
        totals.failed + totals.stopped > 0 ? recorded.fetched().outcomes[member] : Outcome{};
    const detail::Timeline line = batch.timeline(member);
    for (int slot = 0; slot < line.count; ++slot) {
      const bool beyond = outcome.ok() && line.is_beyond_stop(slot, outcome);
      if (beyond && options.skip_beyond_stop) continue;
      for (std::size_t i = (line.first + slot) * states, end = i + states; i < end; ++i) {
        if (beyond && given[i] != 0) {
          fail(
              "pullback: cotangent {} is {}, but an event stopped member {} at t = {}, before that output; "
              "give 0 or set Options::skip_beyond_stop",
              i, given[i], member, outcome.time);
        }
        if (outcome.ok() && !std::isfinite(given[i]))
          fail("pullback: cotangent {} is {}, but must be finite", i, given[i]);
        // A failed member's come from NaN states. NaN makes sure that it fails again if it is solved again.
        cotangents[i] = outcome.ok() ? given[i] : NAN;
      }
    }
  }
  return buffer;
}

}  // namespace

struct Solver::State {
  /// An engine, and the recording whose tape it holds.
  struct Slot {
    std::unique_ptr<Engine> engine{};
    std::optional<detail::Placement> placement{};
    std::weak_ptr<Recording> recording{};

    /// A tape that has served its pullback is seldom needed again.
    bool is_free() const {
      const std::shared_ptr<Recording> held = recording.lock();
      return !held || held->has_been_pulled;
    }
  };

  std::shared_ptr<const BatchData> members_of(const Batch& batch) const {
    return BatchData::of(detail::with_noise(model, batch, options.seed));
  }

  /// Readies a free engine for a batch. That becomes the last of the slots.
  Engine& serve(const BatchData& batch) {
    auto free = std::find_if(slots.rbegin(), slots.rend(), std::mem_fn(&Slot::is_free));
    if (free != slots.rend() || slots.size() == most_tapes) {
      const auto chosen = free != slots.rend() ? std::prev(free.base()) : slots.begin();
      std::rotate(chosen, chosen + 1, slots.end());
    } else {
      slots.emplace_back();
    }
    auto& [engine, placement, recording] = slots.back();
    recording.reset();
    const bool serves = engine && engine->prepared().system.serves(batch);
    if (serves && placement->members == batch.count) return *engine;
    detail::Placement placed(model, {}, options, batch.count);
    if (!serves || !placed.agrees_with(*placement))
      engine = std::make_unique<Engine>(placed.model, batch, Loss{}, placed.options);
    engine->device_reason = placed.reason;
    placement = std::move(placed);
    return *engine;
  }

  std::shared_ptr<ResultData> pull(const ResultData& recorded, std::shared_ptr<const Buffer> cotangents) {
    for (Slot& slot : slots) {
      if (slot.recording.lock() != recorded.recording) continue;
      if (std::shared_ptr<ResultData> record = slot.engine->pull(*cotangents)) return record;
      slot.recording.reset();
    }
    return serve(*recorded.batch)
        .run({Job::pullback, "pullback", recorded.recording->parameters, recorded.batch,
              std::move(cotangents)});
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
  std::vector<Slot> slots{};  ///< In the order of their last use.
  std::shared_ptr<const void> identity = std::make_shared<char>();
  std::optional<Solver> tighter{};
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
  const std::shared_ptr<const BatchData> members = state.members_of(batch);
  auto solution =
      Results::make<Solution>(state.serve(*members).run({Job::solve, "solve", parameters, members}));
  if (state.options.check)
    detail::attach(solution, detail::estimate_values(solution, state.tight().solve(parameters, batch),
                                                     solution.state_size()));
  return solution;
}

Solution Solver::record(const Parameters& parameters, const Batch& batch) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  const std::shared_ptr<const BatchData> members = state.members_of(batch);
  Engine& engine = state.serve(*members);
  const std::shared_ptr<ResultData> record = engine.record({Job::solve, "record", parameters, members});
  record->recording = std::make_shared<Recording>(Recording{state.identity, parameters});
  if (engine.holds_tape()) state.slots.back().recording = record->recording;
  auto solution = Results::make<Solution>(record);
  if (!state.options.check) return solution;
  record->recording->tight = state.tight().record(parameters, batch);
  detail::attach(solution,
                 detail::estimate_values(solution, record->recording->tight, solution.state_size()));
  return solution;
}

Gradient Solver::pullback(const Solution& recorded, std::span<const double> cotangents) {
  return pull_back(recorded, Buffer(cotangents));
}

Gradient Solver::pull_back(const Solution& recorded, const Buffer& cotangents) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  const std::shared_ptr<const ResultData>& record = Results::record(recorded);
  if (!record || !record->recording || record->recording->solver.lock() != state.identity)
    fail("pullback: the solution is not from this solver's record");
  Recording& recording = *record->recording;
  auto gradient =
      Results::make<Gradient>(state.pull(*record, checked_cotangents(*record, cotangents, state.options)));
  recording.has_been_pulled = true;
  if (!state.options.check) return gradient;
  // Where the two solves end differently, the cotangents do not fit the second.
  const bool fits = std::isfinite(recorded.error_estimate()->values);
  ErrorEstimate estimate{HUGE_VAL, HUGE_VAL};
  if (fits)
    estimate = detail::estimate_gradient(gradient, state.tight().pullback(recording.tight, cotangents),
                                         recording.parameters);
  detail::attach(gradient, {recorded.error_estimate()->values, estimate.derivatives});
  return gradient;
}

Jacobian Solver::jacobian(const Parameters& parameters, const Batch& batch) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  const std::shared_ptr<const BatchData> members = state.members_of(batch);
  Engine& engine = state.serve(*members);
  Jacobian result =
      detail::jacobian_of(engine.prepared(), engine.run({Job::jacobian, "jacobian", parameters, members}));
  if (state.options.check)
    detail::attach(result.solution,
                   detail::estimate_jacobian(result, state.tight().jacobian(parameters, batch)));
  return result;
}

Jacobian Solver::jvp(const Parameters& parameters, const Batch& batch, const Direction& direction) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Solver");
  const std::shared_ptr<const BatchData> members = state.members_of(batch);
  Jacobian result = state.serve(*members).jvp({Job::jacobian, "jvp", parameters, members}, direction);
  if (state.options.check)
    detail::attach(result.solution,
                   detail::estimate_jacobian(result, state.tight().jvp(parameters, batch, direction)));
  return result;
}

Solution solve(const Model& model, const Parameters& parameters, const Batch& batch, Options options) {
  const detail::DefaultArithmetic arithmetic;
  options.compile = false;  // One solve would not repay it.
  const bool is_ensemble = !options.ensemble.devices.empty();
  Solver solver(model, std::move(options));
  Solution solution = solver.solve(parameters, batch);
  if (!is_ensemble && !detail::Vectors::ranges(parameters).empty()) {
    const std::shared_ptr<const BatchData> members = detail::Results::record(solution)->batch;
    Engine& engine = *solver.state_->slots.back().engine;
    detail::note_extrapolations(engine.solved({Job::solve, "solve", parameters, members}), parameters,
                                *Results::record(solution));
  }
  return solution;
}

Solution solve(const Model& model, const Batch& batch, Options options) {
  return solve(model, model.parameters(), batch, std::move(options));
}

}  // namespace costate
