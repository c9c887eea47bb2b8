// The adjoint of members whose states lie on a GPU: the solve with its tape, and all of the way back but the
// steps.
#pragma once

#include "sensitivity/common/checkpoints.hpp"
#include "sensitivity/common/jump_adjoint.hpp"
#include "sensitivity/device/reversal.hpp"

namespace costate::detail {

class GpuAdjoint {
 public:
  GpuAdjoint(PreparedModel& prepared, GpuSpace& space, GpuMembers& members);

  /// Solves the members' run, and records within so many bytes.
  void forward(std::size_t tape_bytes);
  /// `cotangents` lies on the GPU, like the outputs. It adds to the record's derivatives and to the space's
  /// gradient; jumps add to the prepared model's. It may end with a GpuHome::refusal.
  void backward(const double* cotangents, ResultData& record);

  bool has_probe() const { return probe_ != nullptr; }
  GpuPass& pass() { return pass_; }

 private:
  ForwardPass::Equations equations();
  void reverse(const GpuTape::Entry& entry, std::vector<Outcome>& outcomes);
  void undo_jumps(const GpuTape::Entry& entry, const std::vector<Outcome>& outcomes);
  void through_initial();
  void through_computed_weights();
  void through_span(ResultData& record);

  PreparedModel& prepared_;
  const System& system_;
  GpuSpace& space_;
  GpuMembers& members_;
  const bool interpolates_;
  fused::Function pullback_;
  fused::Program *probe_sizes_ = nullptr, *probe_ = nullptr;  // They give its tangent at the start.
  double *given_tangent_, *initial_tangent_, *end_slopes_;
  GpuPass pass_;
  fused::Program& initial_;
  fused::Program* computed_weights_ = nullptr;
  double* sums_ = nullptr;  // What that reads.
  Checkpoints<GpuPass> checkpoints_{pass_};
  std::optional<JumpAdjoint> jumps_;
  Channel faults_;
  on_gpu::ReverseArrays arrays_{};
  std::unique_ptr<GpuReversal> reversal_;
  std::vector<double> costate_;  // On the host, at jumps.
};

}  // namespace costate::detail
