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

/// The host's work on so few rows costs less than the launches that would replace it, as long as the network
/// is one launch; see "The GPU" in docs/internals/architecture.md.
constexpr int most_hybrid_rows = 4, hybrid_lanes_of_a_processor = 8;

/// A kernel takes a time in proportion to the model's operations, until the GPU is full. Stage by stage, the
/// host's control takes one in proportion to the members. They meet at about one operation for each member.
constexpr std::size_t least_kernel_members = 512;

bool gains_from_states_on(Device device, const PreparedModel& prepared, std::size_t members) {
  const System& system = prepared.system;
  if (members * system.live_rows < (prepared.options.compile ? least_entries : least_entries_once))
    return false;
  require_present(device);  // A forked child has lost it.
  const Limits limits = gpu_driver().limits_of(device.index());
  const bool is_hybrid = system.live_rows <= most_hybrid_rows && prepared.options.ensemble.devices.empty() &&
                         members <= static_cast<std::size_t>(hybrid_lanes_of_a_processor) * limits.processors;
  return !is_hybrid && (!system.stepping.is_implicit() || gains_from_implicit_steps(prepared, members)) &&
         limits.architecture >= least_architecture;
}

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

bool suits_one_kernel(const PreparedModel& prepared, Job job, std::size_t members) {
  const Options& options = prepared.options;
  const System& system = prepared.system;
  const bool is_open = options.compile && options.states.is_automatic() && options.gpu_bytes == 0 &&
                       options.ensemble.devices.empty() && options.ensemble.precision == Precision::f64;
  const std::size_t spilling =
      system.stepping.first_method() == Method::dop853 ? 4 : 1;  // Its stages leave the registers.
  return is_open && members >= least_kernel_members && system.devices.size() == 2 && job != Job::jacobian &&
         obstacle_to_ensemble(options).empty() && !prepared.calls_routines &&
         members >= spilling * effort_of(*system.graph, system.rhs).operations;
}

StateChoice choose_states(const PreparedModel& prepared, Job job, std::size_t members) {
  const Options& options = prepared.options;
  Device device = options.states;
  if (device.is_automatic()) {
    device = options.ensemble.devices.empty() ? prepared.system.devices.back() : options.ensemble.devices[0];
    if (device.is_cpu() || !gains_from_states_on(device, prepared, members)) return {};
  }
  if (device.is_cpu() || members == 0) return {};
  std::string obstacle = obstacle_on(device, prepared);
  if (obstacle.empty())
    return {device, "",
            job == Job::jacobian || (has_gradient(job) && options.sensitivity == Sensitivity::forward)};
  return {Device::cpu(), options.states.is_automatic() ? "" : std::move(obstacle)};
}

}  // namespace costate::detail
