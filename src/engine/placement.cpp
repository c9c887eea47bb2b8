#include "src/engine/placement.hpp"

#include <algorithm>

#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/engine/ensemble/equations.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

/// With fewer, a GPU's threads are too few to make up for each being slower than a core.
constexpr std::size_t least_members_on_gpu = 256;

/// More parameters than these are too many for a network to be compiled into a solve on the CPU.
constexpr std::size_t most_inlined_on_cpu = 2048;

/// What one evaluation of the equations does in one place, for all members together.
struct Work {
  double round_trips = 0, crossing_bytes = 0;
  double weight_bytes = 0;
  double multiply_adds = 0;  ///< One in float counts as half.
  double entries = 0;        ///< Of the results of all other operations.
};

/// The cost model: estimates of one stage's microseconds, fitted to the widths of costate-sweep.
struct Estimate {
  /// With `compiles`, the CPU would run solver and network as one kernel.
  Estimate(const Work& work, std::size_t members, bool compiles) {
    struct Rates {  // In one microsecond.
      double weight_bytes, multiply_adds, entries;
    };
    constexpr Rates core{2.2e4, 4.2e3, 4e2}, card{2e6, 5e6, 1e5};
    constexpr double bus_bytes = 1e4, compiled_share = 0.47, interpreted_solver_for_a_member = 0.04;
    const double round_trip = members <= 4 ? 25 : 42;
    const auto time = [&](Rates rates) {
      return std::max(work.weight_bytes / rates.weight_bytes, work.multiply_adds / rates.multiply_adds) +
             work.entries / rates.entries;
    };
    cpu = time(core);
    gpu = time(card) + std::max(work.round_trips, 1.0) * round_trip + work.crossing_bytes / bus_bytes;
    if (!compiles) return;
    cpu *= compiled_share;
    gpu += static_cast<double>(members) * interpreted_solver_for_a_member;
  }

  double cpu = 0, gpu = 0;
};

/// The nodes that are computed for all members together. Events are left out: they take one at a time.
std::vector<Id> batched_nodes(const Declarations& model, const Loss& loss) {
  std::vector<Expr> roots = joined({loss.integral, loss.observed}, model.dynamics());
  for (const Declarations::State& state : model.states) roots.push_back(state.initial);
  std::erase_if(roots, [&](const Expr& root) { return graph_of(root) != model.graph.get(); });
  return model.graph->reachable(ids_of(roots));
}

Work work_at(Place place, const Graph& graph, const std::vector<Id>& nodes, double members) {
  const auto bytes = [](const Node& node) { return 1.0 * node.size() * bytes_of(node.type.precision); };
  Work work;
  for (const Id id : nodes) {
    const Node& node = graph[id];
    const bool leaves = node.op == Op::transfer && graph[node.operands[0]].type.place == place;
    if (!node.per_lane || node.op == Op::reshape || (node.type.place != place && !leaves)) continue;
    if (node.op == Op::transfer) {
      work.round_trips += leaves ? 1 : 0;
      work.crossing_bytes += members * bytes(node);
    } else if (is_product(node.op)) {
      const double share = node.type.precision == Precision::f32 ? 0.5 : 1;
      work.multiply_adds += members * share * static_cast<double>(multiplications(graph, node));
      for (const Id factor : node.operands)
        work.weight_bytes += bytes(graph[factor]) * (graph[factor].per_lane ? 0 : 1);
    } else {
      work.entries += members * node.size();
    }
  }
  return work;
}

std::string name_of(Place place, const Declarations& model) {
  const auto network = std::ranges::find(model.parameters, place, &Declarations::Parameter::place);
  return place < 0 && network != model.parameters.end() ? fmt::format("network '{}'", network->name)
                                                        : "the work written for " + device_of(place).name();
}

struct Choice {
  Device device;
  std::string because;
};

Choice on_gpu_if_present(std::string because) {
  Driver& driver = gpu_driver();
  std::optional<int> chosen;
  std::string none = "there is no GPU";
  for (int index = 0; index < driver.count(); ++index) {
    if (const std::string objection = gpu_objection(index); !objection.empty()) {
      none = fmt::format("cuda:{} is not usable: {}", index, objection);
    } else if (!chosen || (driver.limits_of(*chosen).has_watchdog && !driver.limits_of(index).has_watchdog)) {
      chosen = index;
    }
  }
  return chosen ? Choice{Device::cuda(*chosen), std::move(because)} : Choice{Device::cpu(), none};
}

std::string counted(std::size_t members) {
  return fmt::format("{} member{}", members, members == 1 ? "" : "s");
}

Choice choose_for_ensemble(std::size_t members) {
  if (members >= least_members_on_gpu) return on_gpu_if_present("it has " + counted(members));
  return {Device::cpu(),
          fmt::format("it has {}, and a GPU needs {}", counted(members), least_members_on_gpu)};
}

Choice choose_for(const Work& work, std::size_t members, bool compiles) {
  const Estimate estimate(work, members, compiles);
  std::string because =
      fmt::format("with {} a stage should take about {:.0f} microseconds on the CPU and {:.0f} on a GPU",
                  counted(members), estimate.cpu, estimate.gpu);
  return estimate.gpu < estimate.cpu ? on_gpu_if_present(std::move(because)) : Choice{Device::cpu(), because};
}

}  // namespace

Placement::Placement(Model declared, const Loss& loss, Options given, std::size_t members)
    : model(std::move(declared)), options(std::move(given)), members(members) {
  const std::size_t count = std::max<std::size_t>(members, 1);
  const auto record = [&](const std::string& what, const Choice& choice) {
    reason += fmt::format("{}Device::automatic() put {} on {}, because {}.", reason.empty() ? "" : " ", what,
                          choice.device.name(), choice.because);
    return chosen.emplace_back(choice.device);
  };

  std::vector<Device>& ensemble = options.ensemble.devices;
  if (std::ranges::any_of(ensemble, &Device::is_automatic)) {
    if (ensemble.size() > 1)
      fail("Ensemble::devices takes Device::automatic() alone, or the devices by name");
    ensemble[0] = record("the ensemble", choose_for_ensemble(count));
  }

  // An ensemble has small networks inside its solves, and takes their weights from the host.
  const auto is_small = [&] {
    return Declarations::of(model).layout()->size <=
           (is_on_gpus(options.ensemble) ? most_kernel_parameters : most_inlined_on_cpu);
  };
  const auto is_open = [&](const auto& entry) {
    return entry.second.is_automatic() ||
           (is_on_cpu(options.ensemble) && !entry.second.is_cpu() && is_small());
  };
  if (std::ranges::none_of(Declarations::of(model).placement, is_open)) return;
  const bool fits = is_small(), inlined = fits && !ensemble.empty();
  Declarations& own = Declarations::edit(model);
  const std::vector<Id> nodes = batched_nodes(own, loss);
  for (auto& [place, device] : own.placement) {
    if (!device.is_automatic() && !(inlined && is_on_cpu(options.ensemble))) continue;
    device = inlined ? Device::cpu()
                     : record(name_of(place, own),
                              choose_for(work_at(place, *own.graph, nodes, static_cast<double>(count)), count,
                                         fits && options.compile));
  }
}

}  // namespace costate::detail
