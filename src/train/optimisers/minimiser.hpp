// An optimiser at work. It proposes points and judges them, and its caller evaluates them: so one loop serves
// all optimisers, and many can share one ensemble.
#pragma once

#include <cmath>
#include <costate/optimisers.hpp>
#include <optional>

#include "src/train/archive.hpp"
#include "src/train/optimisers/bounds.hpp"
#include "src/train/optimisers/normal_equations.hpp"

namespace costate::detail {

struct Point {
  Parameters unknowns;
  double loss = HUGE_VAL;
  Parameters gradient{};
  std::string failure{};

  bool ok() const { return failure.empty(); }
};

class Minimiser {
 public:
  virtual ~Minimiser() = default;

  /// The unknowns to try next, or nothing if it can go no further.
  virtual std::optional<Parameters> propose() = 0;
  /// Takes in what was proposed. True if that ends an iteration, and `point` has moved.
  virtual bool judge(Point trial) = 0;
  /// Between iterations, all that it remembers besides `point`.
  virtual void exchange(Archive& archive) = 0;

  /// Where it stands. The caller gives the first.
  Point point;
};

/// Nothing where the derivatives cannot be had.
using Linearise = std::function<std::optional<NormalEquations>(const Parameters& unknowns)>;

/// The Hessian at a point times a direction, or nothing where that cannot be had.
using Multiply = std::function<std::optional<Parameters>(const Point& point, const Parameters& direction)>;

// These throw at a bad setting. They keep a reference to the bounds.
std::unique_ptr<Minimiser> make_adam(const Adam& settings, const Bounds& bounds, int iterations);
std::unique_ptr<Minimiser> make_lbfgs(const Lbfgs& settings, const Bounds& bounds);
/// Its points need no gradient.
std::unique_ptr<Minimiser> make_marquardt(const LevenbergMarquardt& settings, const Bounds& bounds,
                                          Linearise linearise);

std::unique_ptr<Minimiser> make_newton(const Newton& settings, const Bounds& bounds, Multiply multiply);

inline std::unique_ptr<Minimiser> make_minimiser(const Optimiser& optimiser, const Bounds& bounds,
                                                 int iterations, Linearise linearise, Multiply multiply) {
  if (const auto* adam = std::get_if<Adam>(&optimiser)) return make_adam(*adam, bounds, iterations);
  if (const auto* lbfgs = std::get_if<Lbfgs>(&optimiser)) return make_lbfgs(*lbfgs, bounds);
  if (const auto* newton = std::get_if<Newton>(&optimiser))
    return make_newton(*newton, bounds, std::move(multiply));
  return make_marquardt(std::get<LevenbergMarquardt>(optimiser), bounds, std::move(linearise));
}

}  // namespace costate::detail
