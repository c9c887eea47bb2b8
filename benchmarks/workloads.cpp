// The workloads of docs/performance.md, through the public interface.
#include <cmath>
#include <costate/costate.hpp>
#include <optional>

#include "measure.hpp"

namespace bench {
namespace {

namespace cs = costate;

struct Problem {
  cs::Model model;
  cs::Batch batch;
  cs::Expr loss;
  cs::Parameters parameters;
  double tolerance;
  std::vector<Check> (*checks)(const cs::Evaluation&);
};

std::string describe(const cs::Options& options) {
  std::string start =
      "costate, " + std::string(name(options.method)) + ", " + std::string(name(options.sensitivity));
  if (options.sensitivity == cs::Sensitivity::forward) return start;
  return start + (options.probe ? " adjoint" : " adjoint, no probe");
}

void measure_gradient(const std::string& workload, const Problem& problem,
                      const std::vector<cs::Options>& configurations) {
  for (cs::Options options : configurations) {
    options.rtol = problem.tolerance;
    options.atol = problem.tolerance;
    std::optional<cs::Objective> objective;
    cs::Evaluation result;
    const auto call = [&] {
      if (!objective) objective.emplace(problem.model, problem.batch, problem.loss, options);
      result = objective->evaluate(problem.parameters);
    };
    measure(workload, describe(options), call, [&] {
      std::vector<Check> checks = problem.checks(result);
      const cs::Stats stats = result.stats();
      checks.push_back({"steps",
                        {static_cast<double>(stats.steps + stats.rejected_steps) /
                         static_cast<double>(result.members())}});
      return checks;
    });
  }
}

std::vector<Check> ude_checks(const cs::Evaluation& result) {
  double squares = 0, probe = 0;
  std::uint64_t i = 0;
  for (const double entry : result.parameters().values()) {
    squares += entry * entry;
    probe += entry * (2 * uniform(i++, 9) - 1);
  }
  return {{"loss", {result.loss()}}, {"gradient_norm", {std::sqrt(squares)}}, {"gradient_probe", {probe}}};
}

Problem control_ude(int width, std::size_t members, cs::Device device) {
  const std::vector<int> widths{2, width, width, 1};
  const cs::Precision precision = device.is_cpu() ? cs::Precision::f64 : cs::Precision::f32;
  cs::Model model;
  const auto x = model.state("x", 1.1), y = model.state("y", 1.1);
  const auto net =
      model.network("net", cs::mlp(widths, cs::Activation::tanh, {.precision = precision}), device);
  const auto a = model.parameter("a", -0.5), b = model.parameter("b", 0.5);
  model.derivative(x, net({x, y}));
  model.derivative(y, a * y + b * x);

  std::vector<double> weights;
  for (std::size_t layer = 1; layer < widths.size(); ++layer) {
    const int in = widths[layer - 1], out = widths[layer];
    for (int i = 0; i < in * out; ++i)
      weights.push_back(std::sqrt(6.0 / (in + out)) * (2 * uniform(i, layer) - 1));
    weights.resize(weights.size() + out);
  }
  cs::Batch batch(members, cs::linspace(0, 25, 26));
  for (std::uint64_t state = 0; members > 1 && state < 2; ++state) {
    std::vector<double> starts(members);
    for (std::size_t m = 0; m < members; ++m) starts[m] = 0.6 + uniform(2 * m + state, 7);
    batch.set(state == 0 ? x : y, starts);
  }
  return {model,
          batch,
          square(y - 1) / static_cast<double>(members),
          model.parameters().set("net", weights),
          device.is_cpu() ? 1e-8 : 1e-5,
          ude_checks};
}

Problem lotka_volterra() {
  cs::Model model;
  const auto x = model.state("x", 1), y = model.state("y", 1);
  const auto p0 = model.parameter("p0", 1.5), p1 = model.parameter("p1", 1);
  const auto p2 = model.parameter("p2", 3), p3 = model.parameter("p3", 1);
  model.derivative(x, (p0 - p1 * y) * x);
  model.derivative(y, (p3 * x - p2) * y);
  return {model,
          cs::linspace(1, 10, 10),
          0.5 * (square(x) + square(y)),
          model.parameters(),
          1e-8,
          [](const cs::Evaluation& result) {
            return std::vector<Check>{{"mean_gradient", result.parameters().values()}};
          }};
}

std::vector<cs::Options> adjoints(std::initializer_list<cs::Method> methods, bool with_forward = false) {
  std::vector<cs::Options> all;
  for (const cs::Method method : methods) {
    all.push_back({.method = method});
    all.push_back({.method = method, .probe = false});
    all.push_back({.method = method, .sensitivity = cs::Sensitivity::interpolating});
    if (with_forward) all.push_back({.method = method, .sensitivity = cs::Sensitivity::forward});
  }
  return all;
}

}  // namespace

std::vector<Workload> workloads() {
  using enum cs::Method;
  using Name = const std::string&;
  return {
      {"hybrid-wide",
       [](Name name) {
         measure_gradient(name, control_ude(2048, 1, cs::Device::cuda()), adjoints({tsit5}));
       }},
      {"hybrid-batch",
       [](Name name) {
         measure_gradient(name, control_ude(512, 1024, cs::Device::cuda()), adjoints({tsit5}));
       }},
      {"ude-cpu",
       [](Name name) {
         measure_gradient(name, control_ude(16, 1, cs::Device::cpu()), adjoints({tsit5, dop853}));
       }},
      {"lv-cpu",
       [](Name name) {
         measure_gradient(name, lotka_volterra(), adjoints({tsit5, dop853}, true));
       }},
  };
}

}  // namespace bench
