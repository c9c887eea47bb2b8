// Newton's method in a trust region. Each step minimises the quadratic model over a Krylov space of the
// Hessian and the gradient, as in Gould, Lucidi, Roma and Toint (1999). The space grows by one product at a
// time until the step is good enough, and serves again after a rejected step. With few unknowns it is soon
// the whole space.
#include <Eigen/Eigenvalues>

#include "src/base/fail.hpp"
#include "src/train/optimisers/minimiser.hpp"

namespace costate::detail {
namespace {

using Vector = Eigen::VectorXd;
using Matrix = Eigen::MatrixXd;

constexpr Eigen::Index most_products = 100;  // In one iteration.
/// The model's gradient after a step, over that before it: as a rule, and before the search is ended.
constexpr double rough = 1e-3, thorough = 1e-8;

Vector vector_of(const Parameters& parameters) {
  const std::vector<double> values = parameters.values();
  return Eigen::Map<const Vector>(values.data(), std::ssize(values));
}

Parameters parameters_of(const Vector& values, Parameters like) {
  return std::move(like).set(std::span(values.data(), values.size()));
}

/// The minimum of g' y + y' H y / 2 within a radius. It solves (H + shift I) y = -g for some shift.
struct SmallStep {
  SmallStep(const Matrix& hessian, const Vector& gradient, double radius) {
    const Eigen::SelfAdjointEigenSolver<Matrix> modes(hessian);
    const Eigen::ArrayXd slopes = modes.eigenvectors().transpose() * gradient;
    const double lowest = std::min(modes.eigenvalues()[0], 0.0);
    const Eigen::ArrayXd curvatures = modes.eigenvalues().array() - lowest;
    const auto along_modes = [&](double more) -> Vector { return -slopes / (curvatures + more); };
    // The length falls as the shift grows, which may have any order of magnitude.
    double high = gradient.norm() / radius, low = 1e-30 * high;
    for (int i = 0; i < 50; ++i) {
      const double middle = std::sqrt(low) * std::sqrt(high);
      (along_modes(middle).norm() > radius ? low : high) = middle;
    }
    y = modes.eigenvectors() * along_modes(high);
    gain = -(gradient.dot(y) + y.dot(hessian * y) / 2);
  }

  Vector y;
  double gain;
};

/// Its vectors are those of the unknowns over their sizes.
class NewtonMinimiser : public Minimiser {
 public:
  NewtonMinimiser(const Newton& settings, const Bounds& bounds, Multiply multiply)
      : bounds_(bounds),
        multiply_(std::move(multiply)),
        tolerance_(settings.tolerance),
        radius_(settings.radius) {}

  std::optional<Parameters> propose() override {
    if (scales_.size() == 0) begin_iteration();
    const double least_gain = tolerance_ * std::abs(point.loss);
    while (radius_ > 1e-14) {
      std::optional<SmallStep> step = find_step(rough);
      if (step && step->gain <= least_gain) step = find_step(thorough);
      if (!step || step->gain <= least_gain) return std::nullopt;
      const Vector change = scales_.cwiseProduct(basis_ * step->y), start = vector_of(point.unknowns);
      Parameters next = parameters_of(start + change, point.unknowns);
      length_ = step->y.norm();
      promised_ = step->gain;
      if (!bounds_.project(next)) return next;

      if (hold_pressed(change)) continue;
      const Vector taken = (vector_of(next) - start).cwiseQuotient(scales_.cwiseMax(1e-300));
      const std::optional<Vector> product = times_hessian(taken);
      if (!product) return std::nullopt;
      promised_ = -taken.dot(gradient_ + *product / 2);
      if (promised_ > 0) return next;
      radius_ = length_ / 2;
    }
    return std::nullopt;
  }

  bool judge(Point trial) override {
    const double ratio = (point.loss - trial.loss) / promised_;
    if (!(ratio > 0.25)) radius_ = length_ / 4;
    if (ratio > 0.75) radius_ = std::max(radius_, 2 * length_);
    if (!(ratio > 1e-4)) return false;
    point = std::move(trial);
    scales_.resize(0);
    return true;
  }

  void exchange(Archive& archive) override {
    archive.exchange("newton.radius", radius_);
    archive.exchange("newton.sizes", sizes_);
  }

 private:
  void begin_iteration() {
    // A value's size is the largest that it has had. Weights, logarithms and what began at zero have at
    // least 1.
    const std::vector<double> values = point.unknowns.values();
    sizes_.resize(values.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      sizes_[i] = sizes_[i] == 0 && values[i] == 0 ? 1 : std::max(sizes_[i], std::abs(values[i]));
    const std::vector<Block>& blocks = point.unknowns.blocks();
    const auto set_to_one = [&](const Block& block) {
      std::fill_n(sizes_.data() + block.offset, block.size, 1);
    };
    for (const Block& block : blocks) {
      if (block.is_network) set_to_one(block);
    }
    for (const Bounds::Range& range : bounds_.ranges()) {
      if (range.given.log) set_to_one(blocks[range.block]);
    }
    scales_ = Eigen::Map<const Vector>(sizes_.data(), std::ssize(sizes_));
    if (!hold_pressed(-vector_of(point.gradient))) begin_space();
  }

  /// Holds the unknowns that lie on a bound which a move presses against. True if there are such, and the
  /// space has begun anew.
  bool hold_pressed(const Vector& move) {
    Parameters free = parameters_of(Vector::Ones(move.size()), point.unknowns);
    bounds_.clear_held(point.unknowns, parameters_of(-move, point.unknowns), free);
    const Vector scales = scales_.cwiseProduct(vector_of(free));
    const bool holds_more = scales != scales_;
    scales_ = scales;
    if (holds_more) begin_space();
    return holds_more;
  }

  void begin_space() {
    gradient_ = scales_.cwiseProduct(vector_of(point.gradient));
    for (Matrix* matrix : {&basis_, &products_}) matrix->resize(scales_.size(), 0);
  }

  std::optional<Vector> times_hessian(const Vector& direction) const {
    const std::optional<Parameters> product =
        multiply_(point, parameters_of(scales_.cwiseProduct(direction), point.unknowns));
    return product ? std::optional<Vector>(scales_.cwiseProduct(vector_of(*product))) : std::nullopt;
  }

  /// Nothing if a product fails, or if the gradient is zero.
  std::optional<SmallStep> find_step(double accuracy) {
    for (std::optional<SmallStep> step;;) {
      Vector residual = gradient_;
      if (basis_.cols() > 0) {
        const Matrix small = basis_.transpose() * products_;
        step.emplace((small + small.transpose()) / 2, basis_.transpose() * gradient_, radius_);
        residual += products_ * step->y;
      }
      for (int pass = 0; pass < 2; ++pass) residual -= basis_ * (basis_.transpose() * residual);
      const Eigen::Index count = basis_.cols();
      if (count == std::min(most_products, basis_.rows()) || !(residual.norm() > accuracy * gradient_.norm()))
        return step;
      const std::optional<Vector> product = times_hessian(residual.normalized());
      if (!product) return std::nullopt;
      for (Matrix* matrix : {&basis_, &products_}) matrix->conservativeResize(Eigen::NoChange, count + 1);
      basis_.col(count) = residual.normalized();
      products_.col(count) = *product;
    }
  }

  const Bounds& bounds_;
  Multiply multiply_;
  double tolerance_, radius_, length_ = 0, promised_ = 0;
  std::vector<double> sizes_;
  Vector scales_;  // The sizes, with zero for what is held. Empty between iterations.
  Vector gradient_;
  Matrix basis_, products_;  // Orthonormal columns, and the Hessian times them.
};

}  // namespace

std::unique_ptr<Minimiser> make_newton(const Newton& settings, const Bounds& bounds, Multiply multiply) {
  if (!(settings.radius > 1e-14 && std::isfinite(settings.radius)))
    fail("Newton: the radius is {}; it must be finite and above 1e-14", settings.radius);
  if (!(settings.tolerance >= 0))
    fail("Newton: the tolerance is {}; it must not be negative", settings.tolerance);
  return std::make_unique<NewtonMinimiser>(settings, bounds, std::move(multiply));
}

}  // namespace costate::detail
