#include <cmath>
#include <costate/objective.hpp>

#include "src/base/fail.hpp"
#include "src/engine/engine.hpp"
#include "src/engine/error_estimate.hpp"
#include "src/engine/placement.hpp"
#include "src/model/declarations.hpp"
#include "src/model/draws.hpp"
#include "src/train/archive.hpp"
#include "src/train/distributed/rank_sync.hpp"
#include "src/train/distributed/share.hpp"
#include "src/train/objective/curvature.hpp"
#include "src/train/objective/objective_use.hpp"

namespace costate {

using detail::BatchData;
using detail::Engine;
using detail::Job;
using detail::ResultData;
using detail::Results;

namespace {

/// The public call that asks for a job, for messages.
std::string_view call_of(Job job) { return job == Job::gradient ? "evaluate" : "value"; }

Evaluation finish(const std::shared_ptr<ResultData>& record) {
  auto evaluation = Results::make<Evaluation>(record);
  if (evaluation.ok() && !std::isfinite(record->loss))
    record->fault = "the terms of the loss are finite, but their sum overflows";
  return evaluation;
}

}  // namespace

double Evaluation::loss() const { return ok() ? record().loss : HUGE_VAL; }

struct Objective::State {
  static State& of(const std::unique_ptr<State>& state) {
    if (!state) detail::fail("the objective has been moved from");
    return *state;
  }

  void prepare(const Batch& given);
  void prepare_share(const Batch& given);
  Evaluation run(Job job, const Parameters& parameters);
  Evaluation over_ranks(Job job, const Parameters& parameters);
  /// `run`, with the estimate of Options::check.
  Evaluation run_checked(Job job, const Parameters& parameters);
  detail::Curvature& curvature_of(const Objective& objective) {
    if (!curvature) curvature = std::make_unique<detail::Curvature>(objective);
    return *curvature;
  }

  Model model;
  Batch batch;
  Loss loss;
  Options options;
  Ranks ranks;
  std::optional<detail::Placement> placement{};
  /// With several ranks it checks the whole batch and finds the penalty, and `own` does the solves.
  std::unique_ptr<Engine> engine{};
  std::optional<Objective> own{};
  std::optional<Objective> tighter{};
  std::unique_ptr<detail::Curvature> curvature{};
  std::uintptr_t user = 0;
};

void Objective::State::prepare(const Batch& given) {
  const BatchData& members = *BatchData::of(given);
  const std::size_t share = (members.count + ranks.size - 1) / ranks.size;
  const bool serves = engine && engine->prepared().system.serves(members);
  std::optional<detail::Placement> placed;
  if (!serves || placement->members != share) placed.emplace(model, loss, options, share);
  std::unique_ptr<Engine> fresh;
  if (placed && (!serves || !placed->agrees_with(*placement)))
    fresh = std::make_unique<Engine>(placed->model, members, loss, placed->options);
  (fresh ? fresh : engine)->prepared().system.check(members);
  std::string reason = placed ? placed->reason : "";
  if (ranks.size > 1) prepare_share(given);

  // Nothing can fail from here on.
  if (fresh) curvature.reset();
  if (fresh) engine = std::move(fresh);
  if (placed) {
    engine->device_reason = std::move(reason);
    placement = std::move(placed);
  }
  batch = given;
}

void Objective::State::prepare_share(const Batch& given) {
  const detail::Share share(ranks, given.members());
  if (share.count == 0) return;
  if (own) return own->set_batch(share.of(model, given));
  Loss of_members = loss;
  of_members.penalty = 0;
  Options unchecked = options;
  unchecked.check = false;
  own.emplace(model, share.of(model, given), of_members, unchecked);
}

Evaluation Objective::State::run(Job job, const Parameters& parameters) {
  if (ranks.size > 1) return over_ranks(job, parameters);
  return finish(engine->run({job, call_of(job), parameters, BatchData::of(batch)}));
}

Evaluation Objective::State::run_checked(Job job, const Parameters& parameters) {
  const detail::ObjectCall call(user, "Objective");
  Evaluation result = run(job, parameters);
  if (!options.check) return result;
  if (tighter) {
    tighter->set_batch(batch);
  } else {
    tighter.emplace(detail::in_double(model), batch, loss, detail::much_tighter(options), ranks);
  }
  detail::attach(result,
                 detail::estimate_gradient(result, tighter->state_->run(job, parameters), parameters));
  return result;
}

Evaluation Objective::State::over_ranks(Job job, const Parameters& parameters) {
  const std::string_view where = call_of(job);
  const bool with_gradient = job == Job::gradient;
  const auto record = std::make_shared<ResultData>();
  std::optional<detail::Contribution> contribution;
  detail::together(ranks, where, "their parameters, which must be the same to the last bit", [&] {
    engine->prepared().workspace.load(where, parameters);
    record->batch = BatchData::of(batch);
    record->symbols = engine->prepared().system.symbols;
    record->skips_failed = options.skip_failed;
    record->has_gradient = with_gradient;
    record->by_initial = with_gradient && options.by_initial;
    record->choices = {.method = options.method, .note = "this rank has no members"};
    contribution.emplace(ranks, *record, parameters);
    if (detail::Share(ranks, batch.members()).count > 0)
      contribution->add_members(with_gradient ? own->evaluate(parameters) : own->value(parameters));
    if (ranks.rank == 0) {
      ResultData penalty;
      penalty.has_gradient = with_gradient;
      if (with_gradient) penalty.gradient = detail::Vectors::zeros_like(parameters);
      engine->add_penalty({job, where, parameters, record->batch}, penalty);
      contribution->add_penalty(penalty);
    }
    return detail::Digest().add(parameters.values()).text();
  });
  contribution->join();
  return finish(record);
}

Objective::Objective(const Model& model, const Batch& batch, const Loss& loss, Options options, Ranks ranks) {
  if (ranks.rank < 0 || ranks.rank >= ranks.size)
    detail::fail("Objective: there is no rank {} among {}", ranks.rank, ranks.size);
  if (ranks.size > 1 && !ranks.sum) detail::fail("Objective: {} ranks need a Ranks::sum", ranks.size);
  state_ = std::make_unique<State>(State{model, batch, loss, std::move(options), std::move(ranks)});
  set_batch(batch);
}

Objective::Objective(const Model& model, const Batch& batch, const Expr& observed, Options options,
                     Ranks ranks)
    : Objective(model, batch, Loss{.observed = observed}, std::move(options), std::move(ranks)) {}

Objective::Objective(Objective&&) noexcept = default;
Objective& Objective::operator=(Objective&&) noexcept = default;
Objective::~Objective() = default;

void Objective::set_batch(const Batch& batch) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Objective");
  const Batch whole = detail::with_noise(state.model, batch, state.options.seed);
  if (state.ranks.size == 1) return state.prepare(whole);
  const Batch former = state.batch;
  const bool has_former = state.engine != nullptr;
  try {
    detail::together(state.ranks, "Objective", "their batches; give each rank the whole batch", [&] {
      state.prepare(whole);
      return detail::digest_of(whole);
    });
  } catch (...) {
    // The fault may be another rank's alone.
    if (has_former) state.prepare(former);
    throw;
  }
}

Evaluation Objective::evaluate(const Parameters& parameters) {
  return State::of(state_).run_checked(Job::gradient, parameters);
}

Evaluation Objective::value(const Parameters& parameters) {
  return State::of(state_).run_checked(Job::loss, parameters);
}

Gradient Objective::hessian_product(const Parameters& parameters, const Parameters& direction) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Objective");
  return state.curvature_of(*this).product(parameters, state.batch, direction);
}

ParameterMatrix Objective::hessian(const Parameters& parameters) {
  State& state = State::of(state_);
  const detail::ObjectCall call(state.user, "Objective");
  std::string failure;
  std::optional<ParameterMatrix> hessian =
      state.curvature_of(*this).hessian(parameters, state.batch, failure);
  if (!hessian) detail::fail("there is no Hessian: {}", failure);
  return *std::move(hessian);
}

detail::ObjectiveUse::ObjectiveUse(Objective& objective)
    : call_(Objective::State::of(objective.state_).user, "Objective", true) {}

const Model& Objective::model() const& { return State::of(state_).placement->model; }
const Batch& Objective::batch() const& { return State::of(state_).batch; }
const Loss& Objective::loss() const& { return State::of(state_).loss; }
const Options& Objective::options() const& { return State::of(state_).placement->options; }
const Ranks& Objective::ranks() const& { return State::of(state_).ranks; }

}  // namespace costate
