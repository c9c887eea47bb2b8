#include "src/engine/state_choice.hpp"

#include <fmt/core.h>

#include "src/backend/cuda/function_text.hpp"

namespace costate::detail {
namespace {

/// The entries of all members' states from which a GPU gains more than its launches cost. Without
/// Options::compile it must also repay its kernels in one solve.
constexpr std::size_t least_entries = 512, least_entries_once = 1 << 16;

/// Its tensor cores have the products of fused programs.
constexpr int least_architecture = 80;

std::string obstacle_on(Device device, const PreparedModel& prepared) {
  const System& system = prepared.system;
  if (prepared.calls_routines) return obstacle_to_text(*system.graph);
  if (!system.stepping.is_runge_kutta()) return fmt::format("{} runs only there", name(system.stepping.kind));
  if (system.has_constraints()) return "constraints are solved only there";
  for (Id id = 0; id < system.graph->size(); ++id) {
    if (is_implicit((*system.graph)[id].op)) return "solve and root run only there";
  }
  for (const Device other : system.devices) {
    if (!other.is_cpu() && other != device) return fmt::format("the model also uses {}", other.name());
  }
  return system.rows == 0 ? "there are none" : "";
}

}  // namespace

StateChoice choose_states(const PreparedModel& prepared, Job job, std::size_t members) {
  const Options& options = prepared.options;
  Device device = options.states;
  if (device.is_automatic()) {
    device = options.ensemble.devices.empty() ? prepared.system.devices.back() : options.ensemble.devices[0];
    if (device.is_cpu() ||
        members * prepared.system.live_rows < (options.compile ? least_entries : least_entries_once) ||
        (prepared.system.stepping.is_implicit() && !gains_from_implicit_steps(prepared, members)) ||
        gpu_driver().limits_of(device.index()).architecture < least_architecture)
      return {};
  }
  if (device.is_cpu() || members == 0) return {};
  std::string obstacle = obstacle_on(device, prepared);
  if (obstacle.empty())
    return {device, "",
            job == Job::jacobian || (has_gradient(job) && options.sensitivity == Sensitivity::forward)};
  return {Device::cpu(), options.states.is_automatic() ? "" : std::move(obstacle)};
}

}  // namespace costate::detail
