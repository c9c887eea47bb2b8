// The evaluations of the right-hand side in a step of lanes on a GPU, and the arrays that they work on.
#pragma once

#include "solvers/drivers/device/kernels/implicit.hpp"
#include "solvers/drivers/device/kernels/pieces.hpp"
#include "solvers/drivers/device/kernels/step.hpp"
#include "solvers/drivers/device/linear_solver.hpp"
#include "solvers/drivers/device/tape.hpp"

namespace costate::detail {

/// What is stepped: the states with at most one tangent, or a costate.
struct GpuEquations {
  /// Its matrices are time and state, which lie in the frame, the context and the rates. Then come the
  /// tangent or the stored solution, the seeds' context, and the tangent's rates.
  fused::Function rhs;
  Stepping stepping;
  const double *context, *seed_context;
  bool keeps_stages = false;  ///< Each has a slot of its own, with what `rhs` keeps.
  bool keeps_pieces = false;  ///< A frame has room for the Pieces of a step.
  on_gpu::Pieces solution{};  ///< For a costate, which goes back along it.
};

class GpuStages {
 public:
  using Found = std::span<const on_gpu::Findings>;

  GpuStages(GpuSpace& space, GpuEquations equations);

  /// Turns to the space's lanes.
  void start();

  // These work on the space's moves, and send them.
  /// Leaves the slope in the place of stage 1.
  void evaluate(const on_gpu::StagePoint& point);
  /// All explicit stages up to the last. Gives the findings of MeasureErrors.
  Found take_step();
  /// The stages that serve only the interpolant. Gives the findings of CheckExtraStages.
  Found take_extra_stages();

  // The same, for implicit stages.
  void factorise();
  void begin_stage(int stage);
  /// One round of Newton's iteration. Gives the findings of CorrectStage.
  Found correct_stage();
  Found measure_errors();
  const GpuLinearSolver& solver() const { return solver_.value(); }

  /// The planes whose norms choose the first step, and whose first stage must be finite.
  int measured_planes() const { return equations_.stepping.probes ? 1 : arrays.planes; }
  const std::vector<fused::Binding>& kept() const { return rhs_.kept(); }
  /// The arguments of a program that reads a slot's times and states, and then these matrices.
  fused::Arguments from_slot(int slot, std::vector<const void*> matrices) const;

 private:
  int slot_of(int stage) const;
  double* tangent_of(int stage) const {
    return stage == space_.method.last && arrays.planes > 1 ? arrays.tangent_next : extra_;
  }
  bool is_costate() const { return equations_.solution.numbers != nullptr; }
  on_gpu::StagePoint point_of(int stage) const;
  void enqueue_state(const on_gpu::StagePoint& point, int slot, double* tangent);
  void enqueue_rates(int slot, const double* tangent, double* rates);
  void enqueue(int first, int last);
  void enqueue_errors();

  GpuSpace& space_;
  const GpuEquations equations_;
  fused::Program& rhs_;
  double* extra_ = nullptr;  // The tangent of any stage but the last, or the stored solution at a stage.
  std::optional<GpuLinearSolver> solver_;
  on_gpu::ImplicitStage implicit_{};
  GpuSpace::Recordings steps_, extra_stages_;

 public:
  on_gpu::Arrays arrays;
  GpuTape tape;
};

}  // namespace costate::detail
