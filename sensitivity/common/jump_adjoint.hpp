// The adjoint of events. The forward pass logs each jump of the state and each output that was taken between
// steps. Both the discrete and the interpolating adjoint take their costate back through that log with this.
#pragma once

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

class JumpAdjoint {
 public:
  explicit JumpAdjoint(PreparedModel& prepared);

  /// `cotangents` is laid out like Run::outputs.
  void begin(const double* cotangents);
  /// The costate's entries are `stride` apart, and in units of `scale`. A jump adds to the workspace's
  /// gradient.
  void undo(const JumpLog::Item& item, double* costate, std::size_t stride, double scale = 1);
  void finish();

  JumpLog log;

 private:
  struct Pullbacks;
  /// Where the cotangents of an array lie in `array_bars_`.
  struct Array {
    std::size_t first, size;
  };
  JumpAdjoint(PreparedModel& prepared, const Pullbacks& pullbacks);

  const Run& run_;
  Program jump_, of_arrays_;
  std::vector<Array> arrays_;  // For each entry that a jump looks up.
  const double* cotangents_ = nullptr;
  std::vector<double> context_, bar_, zeros_, entries_, array_bars_;
};

}  // namespace costate::detail
