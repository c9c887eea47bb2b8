// After Nocedal and Wright, Numerical Optimization: algorithms 7.4 (the direction), 3.5 and 3.6 (the search).
#include <algorithm>
#include <cmath>
#include <costate/train.hpp>
#include <deque>
#include <optional>

#include "src/device/fail.hpp"
#include "src/graph/vectors.hpp"
#include "src/train/training.hpp"

namespace costate {
namespace {

using detail::Vectors;

struct Point {
  Parameters unknowns;
  detail::Trial trial;

  const Parameters& gradient() const { return trial.gradient(); }
};

Parameters difference(Parameters a, const Parameters& b) {
  Vectors::combine(-1, b, 1, a);
  return a;
}

/// An estimate of the inverse Hessian from the latest steps.
class Curvature {
 public:
  explicit Curvature(int history) : history_(history) {}

  bool empty() const { return pairs_.empty(); }
  void forget() { pairs_.clear(); }

  void learn(const Point& from, const Point& to) {
    Pair pair{difference(to.unknowns, from.unknowns), difference(to.gradient(), from.gradient())};
    pair.product = Vectors::dot(pair.step, pair.change);
    const double scale = pair.product / Vectors::dot(pair.change, pair.change);
    if (!(scale > 0 && std::isfinite(scale))) return;
    scale_ = scale;
    if (std::ssize(pairs_) == history_) pairs_.pop_front();
    pairs_.push_back(std::move(pair));
  }

  /// With nothing learnt, steepest descent that moves no parameter by more than 0.1.
  Parameters direction(Parameters gradient) {
    for (auto pair = pairs_.rbegin(); pair != pairs_.rend(); ++pair) {
      pair->alpha = Vectors::dot(pair->step, gradient) / pair->product;
      Vectors::combine(-pair->alpha, pair->change, 1, gradient);
    }
    Vectors::combine(empty() ? -0.1 / std::max(Vectors::largest(gradient), 1e-30) : -scale_, gradient, 0,
                     gradient);
    for (const Pair& pair : pairs_) {
      Vectors::combine(-pair.alpha - Vectors::dot(pair.change, gradient) / pair.product, pair.step, 1,
                       gradient);
    }
    return gradient;
  }

 private:
  struct Pair {
    Parameters step, change;
    double product = 0, alpha = 0;
  };

  int history_;
  std::deque<Pair> pairs_;
  double scale_ = 1;
};

/// The loss along the line. It is infinite where the solve fails, which shortens the step.
struct Sample {
  double step, loss, slope;
};

/// The minimum of the cubic through two samples, kept well between them.
double between(const Sample& a, const Sample& b) {
  const double width = b.step - a.step;
  const double d1 = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double d2 = std::copysign(std::sqrt(d1 * d1 - a.slope * b.slope), width);
  const double fraction = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2);
  return a.step + width * (std::isfinite(fraction) ? std::clamp(fraction, 0.1, 0.9) : 0.3);
}

/// A point that meets the strong Wolfe conditions, or failing that the lowest that was found, if any is
/// lower.
std::optional<Point> search(detail::Training& training, const Point& from, const Parameters& direction) {
  constexpr int most_trials = 20;
  constexpr double decrease = 1e-4, flatness = 0.9;
  const Sample origin{0, from.trial.loss(), Vectors::dot(from.gradient(), direction)};
  std::optional<Point> best;
  if (!(origin.slope < 0 && std::isfinite(origin.slope))) return best;
  Sample low = origin;
  std::optional<Sample> high;
  for (int attempt = 0; attempt < most_trials; ++attempt) {
    const double step = high ? between(low, *high) : attempt == 0 ? 1 : 3 * low.step;
    Point point{from.unknowns, {}};
    Vectors::combine(step, direction, 1, point.unknowns);
    Sample sample{step, HUGE_VAL, NAN};
    if (std::isfinite(Vectors::largest(point.unknowns))) {
      point.trial = training.evaluate(point.unknowns);
      if (point.trial.ok()) sample = {step, point.trial.loss(), Vectors::dot(point.gradient(), direction)};
    }
    if (sample.loss > origin.loss + decrease * step * origin.slope || sample.loss >= low.loss) {
      high = sample;
      continue;
    }
    best = std::move(point);
    if (std::abs(sample.slope) <= -flatness * origin.slope) break;
    if (sample.slope * (high ? high->step - low.step : 1) >= 0) high = low;
    low = sample;
  }
  return best;
}

}  // namespace

Fit train(Objective& objective, const Lbfgs& optimiser, const TrainOptions& options) {
  if (optimiser.history < 1)
    detail::fail("Lbfgs: the history is {}; it must be at least 1", optimiser.history);
  detail::Training training(objective, options, "L-BFGS");
  Point point{training.start(), training.evaluate(training.start())};
  if (!point.trial.ok()) return training.finish(Stop::failed);
  Curvature curvature(optimiser.history);
  while (training.advance(point.unknowns, point.trial.loss())) {
    std::optional<Point> next = search(training, point, curvature.direction(point.gradient()));
    if (!next && !curvature.empty()) {
      curvature.forget();
      next = search(training, point, curvature.direction(point.gradient()));
    }
    if (!next) return training.finish(training.last_solve_failed() ? Stop::failed : Stop::converged);
    curvature.learn(point, *next);
    point = std::move(*next);
  }
  return training.finish();
}

}  // namespace costate
