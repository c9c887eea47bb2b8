// The part in which the two adjoints on a GPU differ: how the costate goes back through the steps of the
// tape.
#pragma once

#include "solvers/drivers/device/kernels/reverse.hpp"
#include "solvers/drivers/device/members.hpp"

namespace costate::detail {

class GpuReversal {
 public:
  /// All of it outlives the reversal.
  struct Context {
    PreparedModel& prepared;
    GpuSpace& space;
    GpuMembers& members;
    GpuPass& pass;
    on_gpu::ReverseArrays& arrays;  ///< They have the costate.
  };

  virtual ~GpuReversal() = default;

  virtual void after_solve() {}
  virtual void begin(const std::vector<Outcome>& outcomes) = 0;
  /// Goes back through a step or a restart, for the members that have not failed. If it finds that the host
  /// must do the job, it sets GpuHome::refusal.
  virtual void reverse(const GpuTape::Entry& entry, std::vector<Outcome>& outcomes) = 0;
  /// Adds to the space's gradient.
  virtual void finish(std::vector<Outcome>& outcomes) = 0;
};

/// Of `values`, as functions of time, state and context. Then it reads the cotangent, and writes that of the
/// state.
fused::Function pullback_of(const System& system, const std::vector<Expr>& values, bool from_frame);

/// Makes an entry's moves the current ones. Members that have failed do not count.
void send_moves(GpuSpace& space, const GpuTape::Entry& entry, const std::vector<Outcome>& outcomes);

/// The pass must record its stages. `pullback` is that of the right-hand side, from the frame.
std::unique_ptr<GpuReversal> discrete_reversal(const GpuReversal::Context& context, fused::Function pullback);
/// The pass must record its pieces.
std::unique_ptr<GpuReversal> interpolating_reversal(const GpuReversal::Context& context);

}  // namespace costate::detail
