#include "sensitivity/device/reversal.hpp"

namespace costate::detail {

fused::Function pullback_of(const System& system, const std::vector<Expr>& values, bool from_frame) {
  const std::vector<Expr> bar = system.like_state();
  fused::Function function;
  function.reads({&system.time, 1});
  if (from_frame) function.in_frame();
  function.reads(system.state);
  if (from_frame) function.in_frame();
  function.reads(system.context).reads(bar).writes(vjp(values, system.state, bar));
  function.gradients = system.parameter_cotangents(values, bar, system.computed_weights);
  return function;
}

void send_moves(GpuSpace& space, const GpuTape::Entry& entry, const std::vector<Outcome>& outcomes) {
  for (std::size_t lane = 0; lane < outcomes.size(); ++lane) {
    on_gpu::Move& move = space.moves[lane] = entry.moves[lane];
    move.counts = move.counts && outcomes[lane].ok();
  }
  space.send(entry.frame);
}

}  // namespace costate::detail
