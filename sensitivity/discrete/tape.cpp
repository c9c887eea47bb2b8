#include "sensitivity/discrete/tape.hpp"
#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {
namespace {

Signature keeping(Signature signature, const ActivationLayout& layout) {
  signature.keeps = &layout;
  return signature;
}

}  // namespace

Tape::Tape(PreparedModel& prepared, const Equations& equations, const ActivationLayout& layout)
    : ForwardPass(prepared, equations),
      rows_(prepared.system.rows),
      context_rows_(prepared.system.context_rows),
      kept_(layout, prepared.options.activation_bytes),
      keeping_(*prepared.system.graph, keeping(equations.rhs, layout), prepared.workspace) {}

void Tape::forget() {
  ForwardPass::forget();
  entries_.clear();
  pending_.clear();
  kept_.clear();
  memory_.clear();
  committed_ = {};
}

std::size_t Tape::recorded_bytes() const {
  return ForwardPass::recorded_bytes() + memory_.used() + kept_.bytes_on_host() +
         2 * entries_.size() * sizeof(Entry);
}

void Tape::evaluate(const Stage& stage) {
  const SavedActivations kept = kept_.take(stage.lanes);
  stage_ = stage;
  (kept != nullptr ? keeping_ : rhs())
      .run(stage.lanes, {stage.t, stage.y, stage.context}, {stage.dydt}, kept, [this, kept] {
        if (stage_.index != Stage::trial) remember(stage_, kept);
        meanwhile(stage_);
      });
  if (stage.index == Stage::trial) kept_.give_back(kept);
}

void Tape::remember(const Stage& stage, SavedActivations kept) {
  const std::size_t lanes = stage.lanes;
  pending_.push_back({memory_.copy(stage.t, lanes), memory_.copy(stage.y, rows_ * lanes), kept});
}

void Tape::restarted(const char* marked) { commit(marked, nullptr); }

void Tape::stepped(const Round& round) {
  ForwardPass::stepped(round);
  if (std::any_of(round.accepted, round.accepted + round.lanes, std::identity()))
    return commit(round.accepted, &round);
  kept_.give_back(pending_[0].kept);
  memory_.rewind(committed_);
  pending_.clear();
}

void Tape::commit(const char* marked, const Round* round) {
  const std::size_t lanes = stage_.lanes;
  const double* t = memory_.copy(round != nullptr ? round->t : stage_.t, lanes);
  const auto or_start = [&](const double* Round::*times) {
    return round != nullptr ? memory_.copy(round->*times, lanes) : t;
  };
  entries_.push_back(
      {stage_.lanes, memory_.copy(stage_.jobs, lanes), memory_.copy(stage_.context, context_rows_ * lanes),
       memory_.copy(marked, lanes), round != nullptr ? memory_.copy(round->arriving, lanes) : nullptr, t,
       or_start(&Round::t_next), or_start(&Round::t_end), round != nullptr ? round->method : nullptr,
       task_.log->items.size(), memory_.copy(pending_.data(), pending_.size()), stage_.index});
  committed_ = memory_.mark();
  pending_.clear();
}

}  // namespace costate::detail
