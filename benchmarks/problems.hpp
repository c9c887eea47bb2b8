// The problems of docs/reference/performance.md, through the public interface.
#pragma once

#include <costate/costate.hpp>

#include "measure.hpp"

namespace bench {

namespace cs = costate;

/// Where the members' inputs lie, and whether they run as an ensemble. By default, in double on the host.
struct Target {
  cs::Ensemble ensemble{};

  static Target gpu(cs::Precision precision) {
    return {{.devices = {cs::Device::cuda()}, .precision = precision}};
  }
  cs::Buffer buffer(const std::vector<double>& values) const;
};

struct Problem {
  cs::Model model;
  cs::Parameters parameters;
  cs::Batch batch;
  double tolerance;
  Target target;
  bool is_hybrid = false;  ///< The others are meant for a compiled kernel.

  /// `options` with this problem's tolerance and ensemble.
  cs::Options completed(cs::Options options) const;
};

struct GradientProblem : Problem {
  cs::Expr loss;
  std::function<std::vector<Figure>(const cs::Evaluation&)> checks;
};

/// With the network in double on the CPU, or in the precision of an ensemble.
GradientProblem control_ude(int width, std::size_t members = 1, const Target& target = {});
/// With the solver on the CPU, and the network in float on a GPU.
GradientProblem hybrid_ude(int width, std::size_t members);
GradientProblem lotka_volterra(std::size_t members = 1, const Target& target = {});
Problem lorenz(std::size_t members, const Target& target);

std::vector<Figure> lorenz_checks(const cs::Solution& solution);

}  // namespace bench
