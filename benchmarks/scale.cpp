// costate-scale NAME [DEVICE] measures time and memory on large problems, and prints a JSON line for each
// run. The exit status is 1 if a gradient is wrong or a budget is exceeded.
#include "tests/support/scale.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "problems.hpp"
#include "tests/support/dosing.hpp"

namespace bench {
namespace {

using enum cs::Method;
using cs::Sensitivity::discrete, cs::Sensitivity::interpolating;

/// A figure of /proc/self/status.
double megabytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kilobytes = 0; word == key + ":" && status >> kilobytes) return kilobytes / 1024;
  }
  throw std::runtime_error("/proc/self/status has no " + key);
}

/// Runs in a process of its own, so that its peak memory owes nothing to earlier runs.
bool alone(const std::function<bool()>& run) {
  const pid_t child = fork();
  if (child == 0) _exit(run() ? 0 : 1);  // An exception ends the child through main.
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

std::string describe(const cs::Options& options, const cs::Result& result) {
  const cs::Choices& choices = result.choices();
  return "costate, " + std::string(name(options.method)) + ", " +
         std::string(name(choices.sensitivity.value())) +
         (choices.backend == cs::Backend::kernel ? "" : ", interpreted");
}

bool long_run(cs::Options options) {
  constexpr std::size_t budget = 64;  // Megabytes.
  const bool is_cvodes = options.method == bdf || options.method == adams;
  options.rtol = is_cvodes ? 1e-12 : 1e-10;
  options.atol = options.rtol;
  const double before = megabytes("VmRSS");
  const cs::test::LongRun problem(1000000, options);
  cs::Evaluation result, whole;
  const double seconds = cpu_seconds_of([&] { result = problem.evaluate(budget << 20); });
  const double growth = megabytes("VmHWM") - before;
  const double whole_seconds = cpu_seconds_of([&] { whole = problem.evaluate(options.tape_bytes); });

  const std::vector<double> gradient = result.by_parameters().values();
  const double difference = cs::test::relative_error(gradient, whole.by_parameters().values());
  const double error = cs::test::relative_error(gradient, problem.exact_gradient());
  report("memory", describe(options, result), {seconds, seconds},
         {{"steps", result.stats().steps},
          {"megabytes", growth},
          {"unbudgeted_megabytes", megabytes("VmHWM") - before},
          {"unbudgeted_seconds", whole_seconds},
          {"difference", difference},
          {"error", error}});
  return growth <= budget && difference <= (is_cvodes ? 1e-5 : 1e-12) && error <= 1e-4;
}

bool memory() {
  bool ok = true;
  for (const cs::Options& options : {cs::Options{.method = tsit5, .sensitivity = discrete},
                                     {.method = tsit5, .sensitivity = discrete, .compile = false},
                                     {.method = tsit5, .sensitivity = interpolating},
                                     {.method = bdf, .sensitivity = interpolating},
                                     {.method = adams, .sensitivity = interpolating}}) {
    ok &= alone([&] { return long_run(options); });
  }
  return ok;
}

/// The time and the memory include building the model and preparing it.
bool reaction_diffusion(int cells, cs::Options options, cs::Device device) {
  options.rtol = 1e-8;
  options.atol = 1e-8;
  if (options.method != bdf) options.fixed_step = 0.05;
  if (options.method != tsit5) options.linear_solver = cs::LinearSolver::sparse;
  const double before = megabytes("VmRSS");
  std::optional<cs::test::ReactionDiffusion> problem;
  cs::Evaluation result;
  const double first = cpu_seconds_of([&] {
    result = problem.emplace(cells, options.method == tsit5 ? 1 : 300, device, options).evaluate();
  });
  const double growth = megabytes("VmHWM") - before;
  const double warm = cpu_seconds_of([&] { result = problem->evaluate(); });
  const double error = problem->error_of(result);
  report("cells", describe(options, result), {warm, first},
         {{"cells", static_cast<std::size_t>(cells)},
          {"steps", result.stats().steps},
          {"backward_steps", result.outcome().derivative_stats.steps},
          {"megabytes", growth},
          {"error", error}});
  return error <= 1e-4;
}

bool cells(cs::Device device) {
  bool ok = true;
  for (const cs::Method method : {tsit5, esdirk, bdf}) {
    for (const int count : {10000, 30000, 100000})
      ok &= alone([&] { return reaction_diffusion(count, {.method = method}, device); });
  }
  return ok;
}

bool dosing(cs::test::Dosing::Kind kind, int count) {
  const double before = megabytes("VmRSS");
  const cs::test::Dosing problem(kind, count);
  cs::Objective objective = problem.objective({});
  cs::Evaluation result;
  const auto call = [&] { result = objective.evaluate(problem.parameters()); };
  const double first = cpu_seconds_of(call), warm = cpu_seconds_of(call), error = problem.error_of(result);
  report(std::string(cs::test::Dosing::name(kind)), describe(objective.options(), result), {warm, first},
         {{"jumps", static_cast<std::size_t>(count)},
          {"megabytes", megabytes("VmHWM") - before},
          {"error", error}});
  return error <= 1e-4;
}

bool jumps() {
  bool ok = true;
  for (const cs::test::Dosing::Kind kind : cs::test::Dosing::kinds)
    for (const int count : {10000, 100000}) ok &= alone([&] { return dosing(kind, count); });
  return ok;
}

bool robertson(cs::Device device) {
  const cs::test::RobertsonMembers problem(COSTATE_REFERENCES "robertson.json", 1 << 16);
  cs::Evaluation sample, result;
  const double seconds = seconds_of([&] { sample = problem.sample(256); });
  report("robertson", "costate, bdf, the sample", {seconds, seconds}, {{"members", sample.members()}});
  bool ok = true;
  for (const cs::Method method : {cs::Method::automatic, esdirk}) {
    cs::Objective objective = problem.objective(method, device);
    const auto call = [&] {
      result = objective.evaluate(objective.model().parameters());
      if (!result.ok()) throw std::runtime_error(result.failure());
    };
    const double first = seconds_of(call), warm = first < 20 ? seconds_of(call) : first;
    const double error = problem.worst_error(result, sample);
    report("robertson", describe(objective.options(), result), {warm, first},
           {{"members", result.members()},
            {"steps", result.stats().steps / result.members()},
            {"error", error}});
    ok &= error <= 1e-5;
  }
  return ok;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const std::string name = argc > 1 ? argv[1] : "";
  if (name == "memory" || name == "jumps" ? argc > 2 : (name != "cells" && name != "robertson") || argc > 3) {
    std::cerr << "usage: costate-scale memory | jumps | cells [DEVICE] | robertson [DEVICE]\n";
    return 2;
  }
  const costate::Device device = costate::Device::parse(argc > 2 ? argv[2] : "cpu");
  const bool ok = name == "memory"  ? bench::memory()
                  : name == "jumps" ? bench::jumps()
                  : name == "cells" ? bench::cells(device)
                                    : bench::robertson(device);
  return ok ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "costate-scale: " << error.what() << '\n';
  return 1;
}
