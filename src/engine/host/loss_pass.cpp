#include "src/engine/host/loss_pass.hpp"

#include <cmath>
#include <numeric>

#include "sensitivity/common/pullback.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {
namespace {

Signature term_signature(const PreparedModel& prepared, const Expr& term, bool differentiates) {
  const System& system = prepared.system;
  const std::vector<Expr> value{term}, one{typed_like(1, term)}, time{system.time};
  Signature signature{.inputs = {ObservationLanes::leaves(system)}, .outputs = {value}};
  if (!differentiates) return signature;
  signature.outputs.push_back(vjp(value, system.state, one));
  if (prepared.options.by_initial) signature.outputs.push_back(vjp(value, time, one));
  signature.gradients = system.parameter_cotangents(value, one);
  return signature;
}

Signature penalty_signature(const PreparedModel& prepared, bool differentiates) {
  Signature signature = term_signature(prepared, prepared.system.penalty, differentiates);
  signature.inputs.clear();
  signature.outputs.resize(1);
  return signature;
}

}  // namespace

LossPass::LossPass(PreparedModel& prepared, bool differentiates)
    : prepared_(prepared),
      differentiates_(differentiates),
      observed_(*prepared.system.graph, term_signature(prepared, prepared.system.observed, differentiates),
                prepared.workspace),
      penalty_(*prepared.system.graph, penalty_signature(prepared, differentiates), prepared.workspace) {}

const double* LossPass::run(ResultData& record) {
  const Run& run = prepared_.run;
  if (differentiates_) cotangents_.assign(run.outputs.size(), 0);
  observed_.discard_gradient();
  record.loss = 0;

  pending_.clear();
  const std::size_t most = most_lanes(prepared_.system.rows);
  for (int member = 0; member < run.members(); ++member) {
    list_observations(prepared_, member, record.outcomes[member], pending_);
    std::span<const Observation> rest = pending_;
    for (; rest.size() >= most; rest = rest.subspan(most)) add_observations(rest.first(most), record);
    pending_.erase(pending_.begin(), pending_.end() - std::ssize(rest));
  }
  if (!pending_.empty()) add_observations(pending_, record);
  observed_.finish_gradient();
  return cotangents_.data();
}

void LossPass::add_penalty(ResultData& record) {
  double penalty = 0;
  penalty_.discard_gradient();
  penalty_.run(1, {}, {&penalty});
  penalty_.finish_gradient();
  record.loss += penalty;
  if (!std::isfinite(penalty)) record.fault = "the penalty is not finite";
}

void LossPass::add_observations(std::span<const Observation> observations, ResultData& record) {
  const Run& run = prepared_.run;
  const std::size_t lanes = observations.size(), rows = prepared_.system.rows;
  for (auto* row : {&values_, &t_bar_}) row->resize(lanes);
  state_bar_.resize(rows * lanes);
  observed_.run(static_cast<int>(lanes), {lanes_.load(prepared_, observations)},
                {values_.data(), state_bar_.data(), t_bar_.data()});

  const double sum = std::accumulate(values_.begin(), values_.end(), 0.0);
  for (std::size_t lane = 0; !std::isfinite(sum) && lane < lanes; ++lane) {
    const Observation& at = observations[lane];
    if (!std::isfinite(values_[lane]))
      merge(record.outcomes[at.member], {.status = Status::not_finite, .time = at.time}, Pass::loss);
  }
  record.loss += sum;
  if (!differentiates_) return;

  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t lane = 0; lane < lanes; ++lane)
      cotangents_[observations[lane].index * rows + row] = state_bar_[row * lanes + lane];
  }
  for (std::size_t lane = 0; record.by_initial && lane < lanes; ++lane) {
    const Observation& at = observations[lane];
    if (at.kind[mark_stopped]) continue;
    if (double* end = moving_end(run.timelines[at.member], at.time, record.by_span[at.member]))
      *end += t_bar_[lane];
  }
}

}  // namespace costate::detail
