#include "src/train/objective/prepared_loss.hpp"

#include <cmath>

#include "src/graph/build.hpp"

namespace costate::detail {

std::shared_ptr<ResultData> PreparedLoss::by_kernel(KernelJob job, const Parameters& parameters,
                                                    const Batch& batch) {
  std::shared_ptr<ResultData> record = kernels.run(job, call_of(job), parameters, BatchData::of(batch));
  add_penalty(*record, parameters);
  return record;
}

std::shared_ptr<ResultData> PreparedLoss::by_stages(KernelJob job, const Parameters& parameters,
                                                    const Batch& batch) {
  if (job == KernelJob::gradient) {
    pullback().forward(call_of(job), parameters, BatchData::of(batch));
    return pullback().backward([&](ResultData& record) { return gradient_.run(record); });
  }
  prepared.begin(call_of(job), parameters, BatchData::of(batch), false);
  prepared.solve();
  std::shared_ptr<ResultData> record = prepared.report();
  record->skips_failed = prepared.options.skip_failed;
  value_.run(*record);
  if (record->skips_failed && !std::isfinite(record->loss)) value_.run(*record);  // Without those it failed.
  return record;
}

void PreparedLoss::add_penalty(ResultData& record, const Parameters& parameters) {
  if (is_zero(prepared.system.penalty)) return;
  const std::string_view where = call_of(record.has_gradient ? KernelJob::gradient : KernelJob::loss);
  Workspace& workspace = prepared.workspace;
  if (record.has_gradient) Vectors::zero(workspace.gradient());
  (record.has_gradient ? gradient_ : value_).add_penalty(record);
  workspace.wait();
  if (record.gradient.size() == 0) return;
  Parameters sum = Vectors::placed(where, workspace.gradient(), Vectors::layout(parameters));
  Vectors::combine(1, record.gradient, 1, sum);
  record.set_gradient(std::move(sum));
}

}  // namespace costate::detail
