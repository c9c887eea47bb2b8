// A model that is ready for any job, on batches that set the same symbols. This is the one place that chooses
// the back end. An ensemble on GPUs runs as a kernel there if it fits one, and so does a large batch of a
// small model on a GPU. All else is stepped by the host, with its states there or on a GPU.
#pragma once

#include "src/engine/device/runner.hpp"
#include "src/engine/ensemble/kernels.hpp"
#include "src/engine/host/host_runner.hpp"
#include "src/engine/sensitivity_choice.hpp"
#include "src/engine/state_choice.hpp"

namespace costate::detail {

class Engine {
 public:
  /// The model's devices must be definite; see Placement. Throws if the options contradict each other.
  Engine(const Model& model, const BatchData& batch, const Loss& loss, const Options& options);

  std::shared_ptr<ResultData> run(const Request& request);

  /// Solves for a later pullback. If all members fit one tape, the engine holds that until its next call.
  std::shared_ptr<ResultData> record(const Request& request);
  bool holds_tape() const { return holds_tape_; }
  /// Goes back through that tape. Null if a GPU has found that it cannot, and the pullback must be `run`.
  std::shared_ptr<ResultData> pull(const Buffer& cotangents);

  /// One column of a Jacobian.
  Jacobian jvp(const Request& request, const Direction& direction);

  /// For a result that lacks only the penalty.
  void add_penalty(const Request& request, ResultData& record) { worker_.add_penalty(request, record); }

  /// Chooses the sensitivity and the back end of a job. True for a GPU's kernel.
  bool plan(Job job, const BatchData& batch);

  bool has_states_on_gpu() const { return states_.has_own_back_end(); }

  PreparedModel& prepared() { return worker_.prepared; }

  /// With the matrices of the latest plain solve, which was this request's, wherever it had its states.
  PreparedModel& solved(const Request& request);

  std::string device_reason;  ///< For Choices.

 private:
  bool has_kernel(Job job);
  bool has_unasked_kernel(Job job);
  void place_states(StateChoice choice);
  /// Has the GPU's runner do the job, if that is the plan. Null if it is left to the host.
  template <class Call>
  std::shared_ptr<ResultData> with_states_on_gpu(const Request& request, const Call& call);
  /// Completes the record's Choices.
  std::shared_ptr<ResultData> described(std::shared_ptr<ResultData> record) const;

  Worker worker_;
  HostRunner host_;
  GpuKernels gpus_{worker_.prepared};
  std::optional<GpuRunner> gpu_states_;
  StateChoice states_;
  SensitivityChoice choice_{worker_.prepared};
  std::string refusal_;  // Why the latest job of an ensemble did not run on its GPUs.
  bool holds_tape_ = false;
  bool is_one_kernel_ = false;  // The latest job ran as an ensemble, though the options name none.
};

}  // namespace costate::detail
