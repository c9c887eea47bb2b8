#include "src/engine/host/worker.hpp"

#include <cmath>
#include <costate/error.hpp>

#include "src/device/transfer.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {

std::shared_ptr<ResultData> Worker::run(const Request& request, const LoadedBatch& loaded,
                                        MemberRange members) {
  if (has_gradient(request.job)) {
    try {
      return differentiate(request, loaded, members);
    } catch (const OutOfMemory&) {
      // Kept activations may have taken what the rest needs. They can be recomputed instead.
      if (prepared.sensitivity != Sensitivity::discrete || prepared.options.activation_bytes == 0) throw;
      prepared.options.activation_bytes = 0;
      pullback_.reset();
      return differentiate(request, loaded, members);
    }
  }
  prepared.begin(loaded, members, prepared.options.dense_output && request.job != Job::loss);
  if (request.job == Job::jacobian) return jacobians.all_directions();
  prepared.solve(true);
  return request.job == Job::solve ? prepared.solution() : score();
}

std::shared_ptr<ResultData> Worker::differentiate(const Request& request, const LoadedBatch& loaded,
                                                  MemberRange members) {
  record(request, loaded, members);
  if (request.job == Job::pullback) return pull(*request.cotangents);
  return pullback_->backward([&](ResultData& record) { return loss_pass(true).run(record); });
}

void Worker::record(const Request& request, const LoadedBatch& loaded, MemberRange members) {
  if (!pullback_) pullback_.emplace(prepared);
  pullback_->forward(loaded, members, request.parameters);
}

std::shared_ptr<ResultData> Worker::pull(const Buffer& cotangents) {
  const Run& run = prepared.run;
  const std::size_t rows = prepared.system.rows, states = prepared.system.symbols->states;
  const std::size_t first_given = run.batch->first_observation(run.first_member) * states;
  std::vector<double> own(run.observations() * states);
  copy(numbers(cotangents).part(first_given, own.size()), numbers(own));
  const double* given = own.data();
  cotangents_.assign(run.outputs.size(), 0);
  for (std::size_t first = 0; first < cotangents_.size(); first += rows, given += states)
    std::copy_n(given, states, &cotangents_[first]);
  return pullback_->backward([&](ResultData& /*record*/) { return cotangents_.data(); });
}

LossPass& Worker::loss_pass(bool differentiates) {
  std::optional<LossPass>& pass = losses_[differentiates ? 1 : 0];
  return pass ? *pass : pass.emplace(prepared, differentiates);
}

std::shared_ptr<ResultData> Worker::score() {
  std::shared_ptr<ResultData> record = prepared.report();
  record->skips_failed = prepared.options.skip_failed;
  loss_pass(false).run(*record);
  if (record->skips_failed && !std::isfinite(record->loss))
    loss_pass(false).run(*record);  // Without those it failed.
  return record;
}

void Worker::add_penalty(const Request& request, ResultData& record) {
  if (is_zero(prepared.system.penalty)) return;
  Workspace& workspace = prepared.workspace;
  if (record.has_gradient) Vectors::zero(workspace.gradient());
  loss_pass(record.has_gradient).add_penalty(record);
  workspace.wait();
  if (record.gradient.size() == 0) return;
  Parameters sum = Vectors::placed(request.where, workspace.gradient(), Vectors::layout(request.parameters));
  Vectors::combine(1, record.gradient, 1, sum);
  record.set_gradient(std::move(sum));
}

}  // namespace costate::detail
