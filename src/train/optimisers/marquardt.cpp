// Levenberg-Marquardt: each step solves (J'J + damping D) step = -J'r. D is the largest diagonal of J'J so
// far (More, 1978), and the damping follows the ratio of actual to promised gain (Nielsen, 1999).
#include <algorithm>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/model/vectors.hpp"
#include "src/train/optimisers/minimiser.hpp"

namespace costate::detail {
namespace {

class MarquardtMinimiser : public Minimiser {
 public:
  MarquardtMinimiser(const LevenbergMarquardt& settings, const Bounds& bounds, Linearise linearise)
      : bounds_(bounds),
        linearise_(std::move(linearise)),
        tolerance_(settings.tolerance),
        damping_(settings.damping) {}

  std::optional<Parameters> propose() override {
    if (!equations_ && !begin_iteration()) return std::nullopt;
    for (; damping_ < 1e30; damp_more()) {
      std::vector<double> diagonal = scales_;
      for (double& entry : diagonal) entry *= damping_;
      const std::vector<double> step = equations_->step(diagonal, free_);
      if (step.empty()) continue;
      if (equations_->gain(step) <= tolerance_ * equations_->squares) return std::nullopt;

      Parameters next = point.unknowns, taken = point.unknowns;
      Vectors::combine(1, taken.set(step), 1, next);
      bounds_.project(next);
      taken = next;
      Vectors::combine(-1, point.unknowns, 1, taken);
      promised_ = equations_->gain(taken.values());
      if (promised_ > 0) return next;
    }
    return std::nullopt;
  }

  bool judge(Point trial) override {
    const double ratio = (point.loss - trial.loss) / promised_;
    if (!(ratio > 1e-4)) {
      damp_more();
      return false;
    }
    damping_ = std::max(damping_ * std::max(1 / 3.0, 1 - std::pow(2 * ratio - 1, 3)), 1e-15);
    point = std::move(trial);
    equations_.reset();
    return true;
  }

  void exchange(Archive& archive) override {
    archive.exchange("marquardt.damping", damping_);
    archive.exchange("marquardt.scales", scales_);
  }

 private:
  bool begin_iteration() {
    equations_ = linearise_(point.unknowns);
    if (!equations_) return false;
    growth_ = 2;
    std::vector<double> diagonal = equations_->diagonal();
    // A network's weights share one scale. With one each, a weight of no effect as yet would leap.
    for (const Block& block : point.unknowns.blocks()) {
      const std::span own(diagonal.data() + block.offset, block.size);
      if (block.is_network)
        std::ranges::fill(own,
                          std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(own.size()));
    }
    scales_.resize(diagonal.size());
    std::ranges::transform(scales_, diagonal, scales_.begin(), std::ranges::max);

    Parameters gradient = point.unknowns, free = point.unknowns;
    bounds_.clear_held(point.unknowns, gradient.set(equations_->slopes),
                       free.set(std::vector(free.size(), 1.0)));
    free_ = free.values();
    return true;
  }

  void damp_more() {
    damping_ *= growth_;
    growth_ *= 2;
  }

  const Bounds& bounds_;
  Linearise linearise_;
  double tolerance_, damping_, growth_ = 2, promised_ = 0;
  std::vector<double> scales_, free_;
  std::optional<NormalEquations> equations_;
};

}  // namespace

std::unique_ptr<Minimiser> make_marquardt(const LevenbergMarquardt& settings, const Bounds& bounds,
                                          Linearise linearise) {
  if (!(settings.damping > 0 && settings.damping < 1e30))
    fail("LevenbergMarquardt: the damping is {}; it must be positive and below 1e30", settings.damping);
  if (!(settings.tolerance >= 0))
    fail("LevenbergMarquardt: the tolerance is {}; it must not be negative", settings.tolerance);
  return std::make_unique<MarquardtMinimiser>(settings, bounds, std::move(linearise));
}

}  // namespace costate::detail
