// Solves with Newton's rough matrix for all lanes on a GPU, by BiCGStab with an incomplete LU. The host only
// learns when all have ended.
#pragma once

#include "solvers/drivers/device/kernels/bicgstab.hpp"
#include "solvers/drivers/device/space.hpp"

namespace costate::detail {

class GpuLinearSolver {
 public:
  /// Its vectors are laid out `like` those states. The space's home must have its pattern.
  GpuLinearSolver(GpuSpace& space, const on_gpu::Arrays& like, const double* context, bool transposed);

  /// Takes J at these times and states, and factorises for the steps of the moves that have been sent, times
  /// `sign`.
  void factor(const double* times, const double* states, double sign);
  /// For the lanes that count, makes `arrays.x` about M^-1 `arrays.r`, in units of `arrays.weights`. Where
  /// that fails, x is not finite.
  void solve();
  /// Whether that has happened to a lane since the last factorisation.
  bool has_failed(std::size_t lane) const { return has_failed_[lane]; }

  on_gpu::KrylovArrays arrays{};

 private:
  void enqueue_sums(on_gpu::Phase phase);
  void enqueue_iteration();

  GpuSpace& space_;
  const NewtonPattern& pattern_;
  const double* context_;
  fused::Program& product_;
  const int* colours_;
  std::vector<on_gpu::Level> levels_;
  Channel flags_;
  std::vector<bool> has_failed_;
  GpuSpace::Recordings iteration_;
};

}  // namespace costate::detail
