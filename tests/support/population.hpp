#pragma once

#include "tests/support/settings.hpp"

namespace costate::test {

/// Forced oscillators that share a damping, an initial speed and a small network. Each has its own position,
/// stiffness, forcing, start, times and data. Tests that use this one model also share its kernels.
class Population : public EachSetting {
 protected:
  struct Member {
    double position, stiffness, forcing, start;
    std::vector<double> times, measured;
  };

  Population();

  /// Spans run either way and are at most `length` long. Their times are unsorted, and some repeat.
  static std::vector<Member> draw(std::size_t count, double length = 2);
  Batch batch_of(std::span<const Member> members) const;

  /// The options, for the interpreter.
  Options interpreted() const;
  /// Switches the kernel to float, with tolerances that it can meet.
  void use_float();

  /// The derivatives by all that is a member's own.
  std::vector<double> own_gradient(const Gradient& gradient, std::size_t member) const;
  /// The loss, the shared gradient, and every member's own.
  std::vector<double> numbers(const Evaluation& result) const;

  Expr x, v, stiffness, forcing, measured;
  Loss loss;
};

}  // namespace costate::test
