// All that one thread of the host needs to do any job for some members of a batch.
#pragma once

#include "sensitivity/common/pullback.hpp"
#include "sensitivity/forward/jacobian.hpp"
#include "src/engine/host/loss_pass.hpp"
#include "src/engine/job.hpp"

namespace costate::detail {

class Worker {
 public:
  Worker(const Model& model, const BatchData& batch, const Loss& loss, const Options& options)
      : prepared(model, batch, loss, options) {}

  /// The result for those members alone, without the penalty. The workspace must have the parameters.
  std::shared_ptr<ResultData> run(const Request& request, const LoadedBatch& loaded, MemberRange members);

  /// The two halves of a pullback. Between them the worker holds the tape, and must do nothing else.
  void record(const Request& request, const LoadedBatch& loaded, MemberRange members);
  std::shared_ptr<ResultData> pull(const Buffer& cotangents);

  /// Adds the penalty to a loss and its gradient. The workspace must have the parameters.
  void add_penalty(const Request& request, ResultData& record);

  PreparedModel prepared;
  Jacobians jacobians{prepared};

 private:
  std::shared_ptr<ResultData> differentiate(const Request& request, const LoadedBatch& loaded,
                                            MemberRange members);
  LossPass& loss_pass(bool differentiates);
  std::shared_ptr<ResultData> score();

  // Each is made when it is first needed.
  std::optional<Pullback> pullback_;
  std::array<std::optional<LossPass>, 2> losses_;
  std::vector<double> cotangents_;  // Of all rows.
};

}  // namespace costate::detail
