#include "tests/support/dosing.hpp"

#include <cmath>
#include <numeric>

namespace costate::test {
namespace {

constexpr double lag = 0.1;
const std::vector<double> declared{1, 2, -3, 1}, direction{0.5, -1, 0, 2};

/// Of the share of the span that has passed.
double value_of(const std::vector<double>& polynomial, double share) {
  return std::accumulate(polynomial.rbegin(), polynomial.rend(), 0.0,
                         [&](double sum, double coefficient) { return sum * share + coefficient; });
}

}  // namespace

std::string_view Dosing::name(Kind kind) {
  return std::array{"doses", "lag", "times", "held", "linear", "cubic"}.at(static_cast<std::size_t>(kind));
}

Dosing::Dosing(Kind kind, int count) : kind_(kind), end_(count - 0.5), rate_(2.0 / count) {
  for (int i = 0; i < count; ++i) times_.push_back(i + 0.3 * std::pow(std::sin(i), 2));
  if (kind >= Kind::held) end_ = times_.back();
  const Shape shape{count, 1};
  y_ = model_.state("y", 0);
  Expr input;
  if (kind >= Kind::held) {
    std::vector<double> values;
    values.reserve(times_.size());
    for (const double time : times_) values.push_back(value_of(declared, time / end_));
    const std::array interpolations{Interpolation::held, Interpolation::linear, Interpolation::cubic};
    input = model_.input("u", times_, model_.parameter("values", values, shape),
                         interpolations.at(static_cast<int>(kind) - static_cast<int>(Kind::held)));
  } else {
    const Expr when = kind == Kind::times ? model_.parameter("times", times_, shape) + lag
                      : kind == Kind::lag ? model_.array(times_, shape) + model_.parameter("lag", lag)
                                          : model_.array(times_, shape) + lag;
    model_.at(when, {{y_, y_ + model_.parameter("dose", 1)}});
  }
  model_.derivative(y_, input - rate_ * y_);
}

double Dosing::response_to(const std::vector<double>& polynomial) const {
  // Three Gauss points on each piece, which is far shorter than the time of decay.
  double sum = 0;
  for (std::size_t i = 0; i + 1 < times_.size(); ++i) {
    const double left = value_of(polynomial, times_[i] / end_),
                 right = value_of(polynomial, times_[i + 1] / end_);
    for (const int point : {-1, 0, 1}) {
      const double share = 0.5 + point * std::sqrt(0.15), time = std::lerp(times_[i], times_[i + 1], share);
      const double input = kind_ == Kind::held     ? left
                           : kind_ == Kind::linear ? std::lerp(left, right, share)
                                                   : value_of(polynomial, time / end_);
      sum += (point == 0 ? 8.0 : 5.0) / 18 * (times_[i + 1] - times_[i]) * input *
             std::exp(-rate_ * (end_ - time));
    }
  }
  return sum;
}

double Dosing::error_of(const Evaluation& result) const {
  if (!result.ok()) return HUGE_VAL;
  double worst = 0;
  const auto compare = [&](double found, double exact) {
    worst = std::max(worst, std::abs(found / exact - 1));
  };
  const Parameters& gradient = result.by_parameters();
  if (kind_ >= Kind::held) {
    const std::vector<double> by_values = gradient.values("values");
    double along = 0;
    for (std::size_t i = 0; i < times_.size(); ++i)
      along += by_values[i] * value_of(direction, times_[i] / end_);
    compare(result.loss(), response_to(declared));
    compare(along, response_to(direction));
    return worst;
  }
  const std::vector<double> by_times =
      kind_ == Kind::times ? gradient.values("times") : std::vector<double>();
  double left = 0;
  for (std::size_t i = 0; i < times_.size(); ++i) {
    const double of_dose = std::exp(-rate_ * (end_ - times_[i] - lag));
    left += of_dose;
    if (kind_ == Kind::times) compare(by_times[i], rate_ * of_dose);
  }
  compare(result.loss(), left);
  compare(gradient["dose"], left);
  if (kind_ == Kind::lag) compare(gradient["lag"], rate_ * left);
  return worst;
}

}  // namespace costate::test
