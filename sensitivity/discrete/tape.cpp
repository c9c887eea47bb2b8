#include "sensitivity/discrete/tape.hpp"
#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {
namespace {

Signature keeping(Signature signature, const ActivationLayout& layout) {
  signature.keeps = &layout;
  return hot(std::move(signature));
}

}  // namespace

Tape::Tape(PreparedModel& prepared, const Equations& equations, const Signature& pullback,
           const ActivationLayout& layout)
    : ForwardPass(prepared, equations),
      rows_(prepared.system.rows),
      context_rows_(prepared.system.context_rows),
      pullback_(pullback),
      layout_(layout),
      kept_(layout, prepared.options.activation_bytes),
      keeping_(*prepared.system.graph, keeping(equations.rhs, layout), prepared.workspace) {}

void Tape::forget() {
  ForwardPass::forget();
  entries_.clear();
  pending_.clear();
  saved_ = {};
  kept_.clear();
  memory_.clear();
  committed_ = {};
}

std::size_t Tape::recorded_bytes() const {
  return ForwardPass::recorded_bytes() + memory_.used() + kept_.bytes_on_host() +
         2 * entries_.size() * sizeof(Entry);
}

std::unique_ptr<CompiledStep> Tape::compile_step(const Tableau& method) {
  SavedValues saved{rows_};
  for (const Id id : layout_.nodes()) saved.activations.push_back(prepared_.system.graph->expr(id));
  std::unique_ptr<CompiledStep> step =
      CompiledStep::make(rhs().signature(), method, saved, prepared_.workspace);
  std::unique_ptr<CompiledReverseStep>& reverse = reverse_steps_[side_by_side()];
  if (step)
    reverse = CompiledReverseStep::make(pullback_, prepared_.system.rhs, method, saved, step->reads_time(),
                                        prepared_.workspace);
  return reverse ? std::move(step) : nullptr;
}

double* Tape::room_to_save(const CompiledStep& step, const Lanes& lanes, int stages) {
  const int earlier = saved_[0] != nullptr ? stage_.index : 0;
  stage_ = {stages, lanes.count, nullptr, nullptr, nullptr, lanes.context.data(), nullptr};
  auto* room =
      memory_.take<double>(static_cast<std::size_t>(stages - earlier) * step.saved_rows() * lanes.count);
  saved_[earlier > 0 ? 1 : 0] = room;
  return room;
}

const double* Tape::state_at(const Entry& entry, int stage) const {
  if (entry.evaluations != nullptr) return entry.evaluations[stage - 1].y;
  const std::size_t row = (stage - 1) * compiled_->saved_rows() + (compiled_->reads_time() ? 1 : 0);
  return entry.saved[0] + row * entry.lanes;
}

void Tape::evaluate(const Stage& stage) {
  // Beside a compiled step, evaluations are too few to repay a program that keeps their activations.
  const SavedActivations kept = compiled_ != nullptr ? nullptr : kept_.take(stage.lanes);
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

void Tape::solved(const Stage& stage) {
  stage_ = stage;
  remember(stage, nullptr);
}

void Tape::restarted(const char* marked) {
  Move* moves = commit(nullptr);
  for (int lane = 0; lane < stage_.lanes; ++lane) {
    const double t = stage_.t[lane];
    moves[lane] = {stage_.jobs[lane], marked[lane] != 0, false, t, t, t};
  }
}

void Tape::stepped(const Round& round) {
  ForwardPass::stepped(round);
  if (std::none_of(round.accepted, round.accepted + round.lanes, std::identity())) {
    if (!pending_.empty()) kept_.give_back(pending_[0].kept);
    memory_.rewind(committed_);
    pending_.clear();
    saved_ = {};
    return;
  }
  Move* moves = commit(round.method);
  for (int lane = 0; lane < round.lanes; ++lane) {
    moves[lane] = {round.jobs[lane], round.accepted[lane] != 0, round.arriving[lane] != 0,
                   round.t[lane],    round.t_next[lane],        round.t_end[lane]};
  }
}

Tape::Move* Tape::commit(const Tableau* method) {
  const std::size_t lanes = stage_.lanes;
  Move* moves = memory_.take<Move>(lanes);
  entries_.push_back({stage_.lanes, stage_.index, moves,
                      context_rows_ > 0 ? memory_.copy(stage_.context, context_rows_ * lanes) : nullptr,
                      method, task_.log->items.size(),
                      pending_.empty() ? nullptr : memory_.copy(pending_.data(), pending_.size()), saved_});
  committed_ = memory_.mark();
  pending_.clear();
  saved_ = {};
  return moves;
}

}  // namespace costate::detail
