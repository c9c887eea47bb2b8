// What each workload of docs/reference/performance.md runs and prints.
#include "workloads.hpp"

#include <cstring>

#include "from_c.hpp"
#include "runs.hpp"
#include "step_control.hpp"
#include "stiff.hpp"

namespace bench {
namespace {

using Name = const std::string&;
using Configurations = std::vector<cs::Options>;
using enum cs::Method;
using enum cs::Precision;
constexpr cs::Sensitivity forward = cs::Sensitivity::forward, interpolating = cs::Sensitivity::interpolating,
                          discrete = cs::Sensitivity::discrete;

/// For each method, the discrete adjoint with and without the probe, and then the other modes.
Configurations modes(std::initializer_list<cs::Method> methods,
                     std::initializer_list<cs::Sensitivity> others) {
  Configurations all;
  for (const cs::Method method : methods) {
    all.push_back({.method = method, .sensitivity = discrete});
    all.push_back({.method = method, .sensitivity = discrete, .probe = false});
    for (const cs::Sensitivity other : others) all.push_back({.method = method, .sensitivity = other});
  }
  return all;
}

Configurations and_interpreter(Configurations all) {
  all.push_back({.method = tsit5, .sensitivity = discrete, .compile = false});
  return all;
}

Configurations hybrid_modes(int threads) {
  Configurations all = modes({tsit5}, {interpolating});
  all.push_back({.method = tsit5, .sensitivity = discrete, .resident = false, .states = cs::Device::cpu()});
  if (threads == 1) return all;
  for (const bool probe : {true, false})
    all.push_back({.method = tsit5,
                   .sensitivity = discrete,
                   .probe = probe,
                   .threads = threads,
                   .states = cs::Device::cpu()});
  return all;
}

void gradients(Name workload, GradientProblem problem, const Configurations& configurations) {
  problem.tolerance = tolerance_of(workload, problem.tolerance);
  for (const cs::Options& options : configurations) {
    const auto [timing, result] = time_gradient(problem, options);
    std::vector<Figure> figures = problem.checks(result);
    figures.push_back(steps(result));
    report(workload, describe(problem, options, result), timing, figures);
  }
}

void lorenz_solves(Name workload, Problem problem, const Configurations& configurations) {
  problem.tolerance = tolerance_of(workload, problem.tolerance);
  for (const cs::Options& options : configurations) {
    const auto [timing, result] = time_solve(problem, options);
    std::vector<Figure> figures = lorenz_checks(result);
    figures.push_back(steps(result));
    report(workload, describe(problem, options, result), timing, figures);
  }
}

/// Of the two batches, only the larger is packed into vectors.
void cpu_batches(Name workload) {
  const cs::Options options{.method = tsit5, .sensitivity = discrete, .probe = false};
  for (const std::size_t members : {15, 1024}) {
    const std::string name = workload + " of " + std::to_string(members);
    gradients(name + ", control", control_ude(16, members), {options});
    gradients(name + ", Lotka-Volterra", lotka_volterra(members), {options});
    lorenz_solves(name + ", Lorenz", lorenz(members, {}), {options});
  }
}

std::vector<Figure> scaling_figures(const Run<cs::Solution>& run) {
  const std::size_t members = run.result.members();
  std::vector<Figure> figures = lorenz_checks(run.result);
  figures.push_back({"members", members});
  figures.push_back({"nanoseconds_per_member", 1e9 * run.timing.seconds / static_cast<double>(members)});
  figures.push_back({"chunks", run.result.choices().chunks});
  return figures;
}

bool same_bits(const std::vector<double>& a, const std::vector<double>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(double)) == 0;
}

void lorenz_scaling(Name workload) {
  constexpr std::size_t most = 1 << 24;
  Target target = Target::gpu(f64);
  std::vector<double> unbudgeted;
  for (std::size_t members = 1 << 18; members <= most; members *= 4) {
    const Problem problem = lorenz(members, target);
    const Run<cs::Solution> run = time_solve(problem, {});
    report(workload, describe(problem, {}, run.result), run.timing, scaling_figures(run));
    if (members == most) unbudgeted = run.result.buffer().values();
  }

  target.ensemble.max_bytes = 256 << 20;
  const Problem problem = lorenz(most, target);
  const Run<cs::Solution> run = time_solve(problem, {});
  std::vector<Figure> figures = scaling_figures(run);
  figures.push_back({"same_states", same_bits(run.result.buffer().values(), unbudgeted)});
  report(workload, describe(problem, {}, run.result) + ", 256 MB", run.timing, figures);
}

void prepare(Name workload) {
  const auto line = [&](const char* what, const GradientProblem& problem) {
    const auto [timing, result] = time_preparation(problem, {});
    report(workload, describe(problem, {}, result) + ", " + what, timing, problem.checks(result));
  };
  line("control on the CPU", control_ude(16));
  line("Lotka-Volterra on the CPU", lotka_volterra());
  if (cs::devices().size() == 1) return;
  const cs::Buffer starts_cuda(1, f64, cs::Device::cuda());
  line("control on a GPU", control_ude(16, 1024, Target::gpu(f32)));
  line("Lotka-Volterra on a GPU", lotka_volterra(1024, Target::gpu(f64)));
}

}  // namespace

std::vector<Workload> workloads() {
  return {
      {"hybrid-wide", [](Name name) { gradients(name, hybrid_ude(2048, 1), hybrid_modes(1)); }},
      {"hybrid-batch", [](Name name) { gradients(name, hybrid_ude(512, 1024), hybrid_modes(4)); }},
      {"ude-ensemble",
       [](Name name) {
         gradients(name, control_ude(16, 1 << 16, Target::gpu(f32)), modes({tsit5, dop853}, {}));
       }},
      {"lv-ensemble",
       [](Name name) {
         gradients(name, lotka_volterra(1 << 18, Target::gpu(f64)), modes({tsit5, dop853}, {forward}));
       }},
      {"lorenz-adaptive",
       [](Name name) {
         lorenz_solves(name, lorenz(1 << 20, Target::gpu(f64)), {{.method = tsit5}, {.method = dop853}});
       }},
      {"lorenz-fixed",
       [](Name name) {
         lorenz_solves(name, lorenz(1 << 20, Target::gpu(f32)), {{.method = tsit5, .fixed_step = 1e-3}});
       }},
      {"ude-cpu",
       [](Name name) {
         gradients(name, control_ude(16), and_interpreter(modes({tsit5, dop853}, {interpolating})));
       }},
      {"lv-cpu",
       [](Name name) {
         gradients(name, lotka_volterra(), and_interpreter(modes({tsit5, dop853}, {interpolating, forward})));
       }},
      {"cpu-batch", cpu_batches},
      {"pollu", stiff_gradients},
      {"brusselator", stiff_gradients},
      {"lorenz-scaling", lorenz_scaling},
      {"prepare", prepare},
      {"from-c", calls_from_c},
      {"step-control", step_control},
  };
}

}  // namespace bench
