#include "sensitivity/tape.hpp"

namespace costate::detail {
namespace {

Signature keeping(Signature signature, const KeptLayout& layout) {
  signature.keeps = &layout;
  return signature;
}

}  // namespace

Tape::Tape(const Graph& graph, const Signature& rhs, Stepping stepping, Workspace& workspace, int rows,
           const KeptLayout& layout, std::size_t budget)
    : Flow(graph, rhs, std::move(stepping), workspace),
      rows_(rows),
      context_rows_(rows_of(rhs.inputs[2])),
      kept_(layout, budget),
      keeping_(graph, keeping(rhs, layout), workspace) {}

void Tape::record(const Task& task) {
  entries_.clear();
  pending_.clear();
  kept_.clear();
  memory_.clear();
  committed_ = {};
  run(task);
}

void Tape::evaluate(const Stage& stage) {
  const Kept kept = kept_.take(stage.lanes);
  stage_ = stage;
  (kept != nullptr ? keeping_ : rhs())
      .run(stage.lanes, {stage.t, stage.y, stage.context}, {stage.dydt}, kept, [this, kept] {
        const std::size_t lanes = stage_.lanes;
        if (stage_.index != Stage::trial)
          pending_.push_back({memory_.copy(stage_.t, lanes), memory_.copy(stage_.y, rows_ * lanes), kept});
        sample_some();
      });
  if (stage.index == Stage::trial) kept_.give_back(kept);
}

void Tape::restarted(const char* marked) { commit(marked, stage_.t, stage_.t); }

void Tape::stepped(const Round& round) {
  Flow::stepped(round);
  if (std::any_of(round.accepted, round.accepted + round.lanes, std::identity()))
    return commit(round.accepted, round.t, round.t_next);
  kept_.give_back(pending_[0].kept);
  memory_.rewind(committed_);
  pending_.clear();
}

void Tape::commit(const char* marked, const double* t, const double* t_next) {
  const std::size_t lanes = stage_.lanes;
  entries_.push_back({stage_.lanes, memory_.copy(stage_.jobs, lanes),
                      memory_.copy(stage_.context, context_rows_ * lanes), memory_.copy(marked, lanes),
                      memory_.copy(t, lanes), memory_.copy(t_next, lanes),
                      memory_.copy(pending_.data(), pending_.size()), stage_.index});
  committed_ = memory_.mark();
  pending_.clear();
}

}  // namespace costate::detail
