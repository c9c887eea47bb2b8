#pragma once

#include <chrono>
#include <costate/train.hpp>

#include "src/train/unknowns.hpp"

namespace costate::detail {

/// What all optimisers share: the best unknowns, failures, progress, and when to stop.
class Training {
 public:
  Training(Objective& objective, const TrainOptions& options, const char* optimiser);

  /// The first unknowns, each block on the device where the model uses it.
  const Parameters& start() const { return best_; }
  /// Evaluates, and notes a failure.
  Trial evaluate(const Parameters& unknowns);
  bool last_solve_failed() const { return last_solve_failed_; }
  /// Ends an iteration, or takes in the start. False if training is to stop.
  bool advance(const Parameters& unknowns, double loss);
  Fit finish();
  Fit finish(Stop stop);

 private:
  double seconds() const;
  void show(bool last);

  Unknowns unknowns_;
  const TrainOptions& options_;
  const char* optimiser_;
  bool rewrites_line_;
  bool last_solve_failed_ = false;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  double started_at_ = 0;  // The start includes compiling, so it says little about the time left.
  double shown_at_ = 0;
  Parameters best_;
  Fit fit_;
};

}  // namespace costate::detail
