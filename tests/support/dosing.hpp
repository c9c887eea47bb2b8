// y' = u - k y through any number of doses or knots, with the loss y at the end.
#pragma once

#include <array>
#include <costate/costate.hpp>

namespace costate::test {

class Dosing {
 public:
  /// Doses at an array of fixed times, after a fitted lag, or at fitted times; or an input with fitted
  /// values.
  enum class Kind { doses, lag, times, held, linear, cubic };
  static constexpr std::array kinds{Kind::doses, Kind::lag,    Kind::times,
                                    Kind::held,  Kind::linear, Kind::cubic};
  static std::string_view name(Kind kind);

  Dosing(Kind kind, int count);

  Objective objective(const Options& options) const { return {model_, {end_}, y_, options}; }
  Parameters parameters() const { return model_.parameters(); }
  /// The worst relative error of the loss and of its derivatives along some directions, by closed forms.
  double error_of(const Evaluation& result) const;

 private:
  /// The loss if the input's values are a polynomial's at the knots, which for `cubic` the spline repeats.
  double response_to(const std::vector<double>& polynomial) const;

  Kind kind_;
  std::vector<double> times_;
  double end_, rate_;
  Model model_;
  Expr y_;
};

}  // namespace costate::test
