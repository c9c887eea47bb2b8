// The constants are fitted to costate-sweep and to published models of cell signalling; see
// docs/guide/choosing.md.
#include "src/engine/sensitivity_choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "src/backend/cuda/function_text.hpp"
#include "src/backend/llvm/lane_layout.hpp"
#include "src/graph/lookup.hpp"

namespace costate::detail {
namespace {

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::size_t observations_each(const BatchData& batch) {
  return batch.count == 0 ? 0 : (batch.observations() + batch.count - 1) / batch.count;
}

}  // namespace

Costs::Costs(const PreparedModel& prepared)
    : system_(prepared.system),
      directions_(prepared.differentiated_rows().size()),
      operations_(static_cast<double>(effort_of(*system_.graph, system_.rhs).operations)),
      number_bytes_(static_cast<int>(bytes_of(prepared.options.ensemble.precision))),
      is_compiled_(prepared.compilation.is_whole),
      probes_(prepared.options.probe && prepared.options.fixed_step == 0) {
  for (const System::Trainable& parameter : system_.trainable) directions_ += parameter.leaf.size();
  is_abrupt_ = system_.has_roots() || !system_.events.guards.empty();
  tangents_fill_arrays_ = std::ranges::any_of(lookups_in(system_.events.jump), [&](const Expr& lookup) {
    const Expr array = operand(lookup, 0);
    return node_of(array).op != Op::parameter && !system_.trainable_in({&array, 1}).empty();
  });
  const Graph& graph = *system_.graph;
  const std::optional<std::size_t> alone = LaneLayout::of(false, 1).cost_of(system_.rhs),
                                   by_entries = LaneLayout::of(true, 1).cost_of(system_.rhs);
  if (alone && by_entries) unpacked_ = static_cast<double>(*by_entries + 1) / static_cast<double>(*alone + 1);
  keeps_values_ = std::ranges::any_of(graph.reachable(ids_of(system_.rhs)), [&](Id id) {
    return graph[id].per_lane && (is_product(graph[id].op) || is_opaque(graph[id].op));
  });
}

double Costs::of(std::optional<Sensitivity> mode, bool on_gpus, const BatchData& batch) const {
  const Stepping& stepping = system_.stepping;
  // The number of steps can only be guessed.
  const double steps = 3 * std::pow(std::max(stepping.rtol, std::ranges::min(stepping.atol)), -0.2);
  const double observations = static_cast<double>(observations_each(batch)) / steps;
  const double solve = on_gpus ? 0.2 : 1, outputs = 0.03 * observations;
  if (!mode) return solve * (1 + outputs);

  if (mode == Sensitivity::interpolating) {  // The backward solve restarts at each observation.
    const double restarts = observations * (stepping.is_multistep() ? 8 : 1);
    // Its work for each step weighs more beside a small model.
    const double passes =
        (is_compiled_ ? 2.3 : 2.9) * (1 + 24.0 / (24 + system_.rows)) * (keeps_values_ ? 2 : 1);
    // With constraints it goes back along the rates of the algebraic states, whose Jacobian is dense. And it
    // is about a digit less accurate than the discrete adjoint, which would take 1.6 times the steps to win
    // back.
    const double handicap = is_abrupt_ || system_.has_constraints() ? 4 : stepping.is_runge_kutta() ? 1.6 : 1;
    return handicap * passes * (1 + restarts);
  }
  if (mode == Sensitivity::forward && tangents_fill_arrays_) return HUGE_VAL;
  const double passes = on_gpus        ? in_gpu_kernel(*mode)
                        : is_compiled_ ? compiled(*mode, batch)
                                       : interpreted(*mode, batch);
  return solve * (mode == Sensitivity::forward ? passes + outputs * static_cast<double>(1 + directions_)
                                               : passes + 3 * outputs);
}

double Costs::in_gpu_kernel(Sensitivity mode) const {
  // The stages of a wider state spill out of the registers.
  const auto with_tangents = [&](std::size_t tangents) {
    const double copies = 1 + static_cast<double>(tangents),
                 bytes = copies * system_.first_own_row * number_bytes_;
    return copies * std::pow(std::max(bytes / 96, 1.0), 1.4);
  };
  const double passes =
      mode == Sensitivity::forward ? with_tangents(directions_) : 2.7 * with_tangents(probes_ ? 1 : 0);
  return passes / with_tangents(0);
}

double Costs::compiled(Sensitivity mode, const BatchData& batch) const {
  if (mode == Sensitivity::discrete) return probes_ ? 3 : 1.8;
  const auto directions = static_cast<double>(directions_);
  if (directions <= 1) return 1 + 0.9 * directions;
  if (!unpacked_) return 1 + 1.9 * directions;
  const double solves = system_.stepping.is_implicit() ? 0.3 * directions : 0;
  if (batch.count > 1) return 1.4 + 0.8 * directions + solves;
  // One member's directions share a vector. In a long function they spill from the registers.
  return 1.8 + 0.35 * *unpacked_ * std::ceil(directions / 8) + 0.12 * directions * (1 + operations_ / 200) +
         solves;
}

double Costs::interpreted(Sensitivity mode, const BatchData& batch) const {
  // The share of a stage that is arithmetic, and so grows with the lanes. The rest is dispatch, or a round
  // trip.
  const bool gpu = system_.devices.size() > 1;
  const double lanes = system_.stepping.is_runge_kutta() ? static_cast<double>(batch.count) : 1;
  const double work = lanes * (10.0 * system_.rows + operations_ / (gpu ? 200 : 1));
  const double busy = work / (work + (gpu ? 2e4 : 100));
  if (mode == Sensitivity::forward)
    return directions_ <= 1 ? 1.8 + busy : 1.8 + static_cast<double>(directions_) * (0.05 + 3 * busy);
  return (2.6 + 1.4 * busy) * (probes_ ? 1 : 0.6);
}

void SensitivityChoice::choose(Job job, const BatchData& batch, const std::function<bool()>& has_kernel) {
  const Options& options = prepared_.options;
  if (options.sensitivity != Sensitivity::automatic) {
    prepared_.sensitivity = options.sensitivity;
    return;
  }
  const std::tuple wanted{job, batch.count, observations_each(batch)};
  if (chosen_for_ == wanted) return void(prepared_.sensitivity = chosen_);
  chosen_for_.reset();
  if (!costs_) costs_.emplace(prepared_);

  const bool on_gpus = is_on_gpus(options.ensemble);
  std::vector<Candidate> ranked{{Sensitivity::forward, on_gpus}};
  if (prepared_.system.stepping.is_runge_kutta()) ranked.push_back({Sensitivity::discrete, on_gpus});
  if (options.ensemble.devices.empty()) ranked.push_back({Sensitivity::interpolating, false});
  // Only trying tells whether a mode has a kernel. The best is tried, which is the one that would be compiled
  // anyway, and if it has none it is ranked again.
  for (;;) {
    for (Candidate& candidate : ranked) candidate.cost = costs_->of(candidate.mode, candidate.on_gpus, batch);
    std::ranges::stable_sort(ranked, {}, &Candidate::cost);
    prepared_.sensitivity = ranked[0].mode;
    if (!ranked[0].on_gpus || has_kernel()) break;
    ranked[0].on_gpus = false;
  }
  reason_ = explain(ranked[0], batch);
  chosen_ = ranked[0].mode;
  chosen_for_ = wanted;
}

std::string SensitivityChoice::explain(const Candidate& best, const BatchData& batch) const {
  const System& system = prepared_.system;
  const std::vector<Device>& ensemble = prepared_.options.ensemble.devices;
  const Device device = best.on_gpus ? ensemble[0] : system.devices.back();
  return fmt::format(
      "Sensitivity::automatic chose {}, which should be fastest for {} with {}, {} and {}, {} on {}{}.",
      name(best.mode), counted(batch.count, "member"), counted(system.symbols->states, "state"),
      counted(costs_->directions(), prepared_.options.by_initial ? "unknown" : "parameter"),
      counted(observations_each(batch), "observation"),
      best.on_gpus                     ? "as a kernel"
      : prepared_.compilation.is_whole ? "compiled"
                                       : "stage by stage",
      device.name(),
      prepared_.options.method == Method::automatic
          ? ""
          : fmt::format(" with {}", name(prepared_.options.method)));
}

}  // namespace costate::detail
