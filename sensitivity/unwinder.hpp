#pragma once

#include "solvers/simulator.hpp"

namespace costate::detail {

/// Takes a costate back through a log's items, for both adjoints.
class Unwinder {
 public:
  explicit Unwinder(Simulator& simulator);

  /// `cotangents` is laid out like Run::outputs.
  void begin(const double* cotangents);
  /// The costate's entries are `stride` apart, and in units of `scale`. A jump adds to the workspace's
  /// gradient.
  void undo(const Log::Item& item, double* costate, std::size_t stride, double scale = 1);
  void finish();

  Log log;

 private:
  struct Pullbacks;
  /// Where the cotangents of an array lie in `array_bars_`.
  struct Array {
    std::size_t first, size;
  };
  Unwinder(Simulator& simulator, const Pullbacks& pullbacks);

  const Run& run_;
  Program jump_, of_arrays_;
  std::vector<Array> arrays_;  // For each entry that a jump looks up.
  const double* cotangents_ = nullptr;
  std::vector<double> context_, bar_, zeros_, entries_, array_bars_;
};

}  // namespace costate::detail
