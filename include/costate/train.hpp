// The third level: optimisers.
#pragma once

#include <costate/objective.hpp>
#include <functional>
#include <iosfwd>
#include <limits>

namespace costate {

/// Kingma and Ba's method. It makes headway from a poor start.
struct Adam {
  double rate = 1e-3;
  /// If positive, a gradient with a larger Euclidean norm is scaled down to this one.
  double clip = 0;
  double beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8;
};

/// Limited-memory BFGS with a strong Wolfe line search. It converges fast from a good start.
struct Lbfgs {
  /// The steps it remembers. Each takes twice the memory of the parameters.
  int history = 20;
};

/// Adam for a caller's own loop and gradients. Its state stays on the devices of the parameters.
class AdamStepper {
 public:
  explicit AdamStepper(Adam settings);

  void step(Parameters& parameters, const Parameters& gradient);
  void set_rate(double rate);

 private:
  Adam settings_;
  Parameters mean_, variance_;
  int steps_ = 0;
};

/// The state of training after an iteration. Iteration 0 is the start.
struct Progress {
  int iteration;
  double loss, best_loss;
  double seconds;
  int failed_solves;
  const Parameters& parameters;
  const Batch& batch;  ///< With the members' own parameters as they are now.
};

struct TrainOptions {
  int iterations = 100;
  /// Where to start. Empty means the model's declared values. Members' own parameters start from the batch.
  Parameters start{};
  /// Training stops at a loss this low.
  double target = -std::numeric_limits<double>::infinity();
  /// Gets a line with the loss and the time left, and a note of each failed solve.
  std::ostream* progress = nullptr;
  /// Called after each iteration. Return false to stop.
  std::function<bool(const Progress&)> callback{};
};

enum class Stop {
  iterations,
  target,
  callback,
  converged,  ///< No step lowers the loss any more.
  failed,     ///< The solve fails at the start, or however short the step.
};

struct Fit {
  Parameters parameters;  ///< The best that were seen.
  /// The objective's batch, with the members' own parameters that go with them. To go on from there, give it
  /// to Objective::set_batch.
  Batch batch{0.0};
  double loss = std::numeric_limits<double>::infinity();
  std::vector<double> history;  ///< The loss at the start and after each iteration.
  Stop stop = Stop::iterations;
  /// Trial steps whose solve failed. Each was shortened, and training went on.
  int failed_solves = 0;
  std::string last_failure;

  bool ok() const { return stop != Stop::failed; }
};

/// Minimises the objective over the parameters that are not frozen: the shared ones, and each member's own
/// value of those that the batch sets. The objective keeps its batch.
Fit train(Objective& objective, const Adam& optimiser, const TrainOptions& options = {});
Fit train(Objective& objective, const Lbfgs& optimiser, const TrainOptions& options = {});

}  // namespace costate
