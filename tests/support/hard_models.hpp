// Small models on which a solver that sees only its stages, or assumes units, goes wrong with no sign of it.
// The expected values come from closed forms, or from quadrature to 30 digits.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace costate::test {

struct HardPath {
  std::string name, model;
  std::string shown;  ///< A state or an observable.
  std::vector<double> times, values;
};

struct HardGradient {
  std::string name, model, table;
  double loss;
  std::map<std::string, double> gradient;
  bool logarithmic = false;
};

const std::vector<HardPath>& hard_paths();
const std::vector<HardGradient>& hard_gradients();

}  // namespace costate::test
