// The evaluations of the right-hand side in a step of lanes on a GPU, and the arrays that they work on.
#pragma once

#include "solvers/drivers/device/kernels/step.hpp"
#include "solvers/drivers/device/tape.hpp"
#include "solvers/drivers/host/forward_pass.hpp"

namespace costate::detail {

/// The matrices on the GPU that a pass reads. They stay where they are.
struct GpuInputs {
  const double *initial, *context;
  const double* sizes;  ///< The values of ParameterSizes::leaves.
  const double *initial_tangent = nullptr, *seed_context = nullptr;
};

class GpuStages {
 public:
  /// The equations have at most one tangent. With a `pullback`, each stage has a slot of its own and keeps
  /// there what that can use.
  GpuStages(GpuSpace& space, const ForwardPass::Equations& equations, const GpuInputs& inputs,
            const fused::Function* pullback);

  /// Turns to the space's lanes, and gives them their initial states.
  void start();

  // These work on the space's moves, and send them.
  /// Leaves the slope in the place of stage 1.
  void evaluate(const on_gpu::StagePoint& point);
  /// All stages up to the last. Gives the findings of MeasureErrors.
  std::span<const on_gpu::Findings> take_step();
  /// The stages that serve only the interpolant. Gives the findings of CheckExtraStages.
  std::span<const on_gpu::Findings> take_extra_stages();

  /// The planes whose norms choose the first step, and whose first stage must be finite.
  int measured_planes() const { return probes_ ? 1 : arrays.planes; }
  const std::vector<fused::Binding>& kept() const { return rhs_.kept(); }
  /// The arguments of a program that reads a slot's times and states, and then these matrices.
  fused::Arguments from_slot(int slot, std::vector<const void*> matrices) const;

 private:
  void enqueue(const on_gpu::StagePoint& point, int slot, double* tangent, int stage);
  void enqueue(int first, int last);

  GpuSpace& space_;
  const GpuInputs inputs_;
  const bool probes_, records_;
  fused::Program& rhs_;
  double* tangent_ = nullptr;  // Of any stage but the last.
  GpuSpace::Recordings steps_, extra_stages_;

 public:
  on_gpu::Arrays arrays;
  GpuTape tape;
};

}  // namespace costate::detail
