#pragma once

#include "src/engine/engine.hpp"
#include "src/train/objective/loss_pass.hpp"

namespace costate::detail {

/// A prepared model and its loss. Each job is KernelJob::loss or KernelJob::gradient.
class PreparedLoss : public Engine {
 public:
  using Engine::Engine;

  std::shared_ptr<ResultData> by_kernel(KernelJob job, const Parameters& parameters, const Batch& batch);
  std::shared_ptr<ResultData> by_stages(KernelJob job, const Parameters& parameters, const Batch& batch);
  /// For a record that has the members' terms alone: the penalty is no member's. The workspace must hold the
  /// parameters.
  void add_penalty(ResultData& record, const Parameters& parameters);

 private:
  LossPass value_{prepared, false}, gradient_{prepared, true};
};

/// The public call that asks for a job, for messages.
inline std::string_view call_of(KernelJob job) { return job == KernelJob::gradient ? "evaluate" : "value"; }

}  // namespace costate::detail
