// After Nocedal and Wright, Numerical Optimization: algorithms 7.4 (the direction), 3.5 and 3.6 (the search).
// Entries that a bound holds are left out of the direction and the curvature, and the line bends at the
// bounds.
#include <algorithm>
#include <deque>

#include "src/base/fail.hpp"
#include "src/model/vectors.hpp"
#include "src/train/optimisers/minimiser.hpp"

namespace costate::detail {
namespace {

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

  void learn(Parameters step, Parameters change) {
    Pair pair{std::move(step), std::move(change)};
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

  void exchange(Archive& archive, const Parameters& like) {
    int count = static_cast<int>(pairs_.size());
    archive.exchange("lbfgs.pairs", count);
    archive.exchange("lbfgs.scale", scale_);
    pairs_.resize(count);
    for (int i = 0; i < count; ++i) {
      archive.exchange(fmt::format("lbfgs.{}.step", i), pairs_[i].step, like);
      archive.exchange(fmt::format("lbfgs.{}.change", i), pairs_[i].change, like);
      archive.exchange(fmt::format("lbfgs.{}.product", i), pairs_[i].product);
    }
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

/// Looks for a point that meets the strong Wolfe conditions.
class LineSearch {
 public:
  LineSearch(const Point& from, Parameters direction, const Bounds& bounds)
      : from_(from),
        direction_(std::move(direction)),
        bounds_(bounds),
        origin_{0, from.loss, Vectors::dot(from.gradient, direction_)},
        low_(origin_),
        over_(!(origin_.slope < 0 && std::isfinite(origin_.slope))) {}

  bool over() const { return over_; }
  /// The lowest point that was found, if any is lower than the first.
  std::optional<Point> best;

  Parameters next() {
    step_ = high_ ? between(low_, *high_) : trials_ == 0 ? 1 : 3 * low_.step;
    Parameters unknowns = from_.unknowns;
    Vectors::combine(step_, direction_, 1, unknowns);
    bent_ = bounds_.project(unknowns);
    return unknowns;
  }

  void take(Point trial) {
    constexpr int most_trials = 20;
    constexpr double decrease = 1e-4, flatness = 0.9;
    over_ = ++trials_ == most_trials;
    const Sample sample{step_, trial.loss, trial.ok() ? Vectors::dot(trial.gradient, direction_) : NAN};
    const double promised = bent_ ? Vectors::dot(from_.gradient, difference(trial.unknowns, from_.unknowns))
                                  : step_ * origin_.slope;
    if (sample.loss > origin_.loss + decrease * promised || sample.loss >= low_.loss) {
      high_ = sample;
      return;
    }
    best = std::move(trial);
    over_ = over_ || bent_ || std::abs(sample.slope) <= -flatness * origin_.slope;
    if (sample.slope * (high_ ? high_->step - low_.step : 1) >= 0) high_ = low_;
    low_ = sample;
  }

 private:
  const Point& from_;
  Parameters direction_;
  const Bounds& bounds_;
  Sample origin_, low_;
  std::optional<Sample> high_;
  double step_ = 0;
  int trials_ = 0;
  bool over_, bent_ = false;
};

class LbfgsMinimiser : public Minimiser {
 public:
  LbfgsMinimiser(int history, const Bounds& bounds) : bounds_(bounds), curvature_(history) {}

  std::optional<Parameters> propose() override {
    if (!search_) begin_search();
    if (search_->over() && !curvature_.empty()) {
      curvature_.forget();
      begin_search();
    }
    if (search_->over()) return std::nullopt;
    return search_->next();
  }

  bool judge(Point trial) override {
    search_->take(std::move(trial));
    if (!search_->over() || !search_->best) return false;
    Point next = std::move(*search_->best);
    search_.reset();
    curvature_.learn(difference(next.unknowns, point.unknowns),
                     free_part(difference(next.gradient, point.gradient)));
    point = std::move(next);
    return true;
  }

  void exchange(Archive& archive) override { curvature_.exchange(archive, point.unknowns); }

 private:
  Parameters free_part(Parameters vector) const {
    bounds_.clear_held(point.unknowns, point.gradient, vector);
    return vector;
  }

  void begin_search() {
    search_.emplace(point, free_part(curvature_.direction(free_part(point.gradient))), bounds_);
  }

  const Bounds& bounds_;
  Curvature curvature_;
  std::optional<LineSearch> search_;
};

}  // namespace

std::unique_ptr<Minimiser> make_lbfgs(const Lbfgs& settings, const Bounds& bounds) {
  if (settings.history < 1) fail("Lbfgs: the history is {}; it must be at least 1", settings.history);
  return std::make_unique<LbfgsMinimiser>(settings.history, bounds);
}

}  // namespace costate::detail
