// The third level: training.
#pragma once

#include <costate/objective.hpp>
#include <costate/optimisers.hpp>
#include <iosfwd>
#include <limits>
#include <map>

namespace costate {

/// Multiple shooting cuts each member's span into segments, which are solved as one batch. Every segment but
/// the first starts from a state of its own, which is fitted too; a penalty on the gaps ties them together.
struct Shooting {
  /// The output times in a segment, with both ends: neighbours share one. Zero means no shooting.
  int points = 0;
  /// Multiplies the squared gaps. The stage runs once for each weight.
  std::vector<double> gap_weights{1};
  /// Divides each state's gap.
  PerState scales = 1;
};

/// A stretch of training. Each starts from the result of the one before.
struct Stage {
  Optimiser optimiser;
  /// By default those of TrainOptions.
  std::optional<int> iterations{};
  /// Each member is followed for this long from its start. Later data take no part.
  double horizon = std::numeric_limits<double>::infinity();
  Shooting shooting{};
};

/// A file that holds the whole state of training. If it exists, training goes on from it, and ends exactly
/// where a run with no break would.
struct Checkpoint {
  /// Empty means none.
  std::string path{};
  /// Between writes. It is also written when a stage starts and when it ends.
  double seconds = 60;
  /// Catches Ctrl-C and SIGTERM while training runs: the iteration ends, the file is written, and training
  /// returns with StopReason::interrupted. A second signal has its usual effect.
  bool on_interrupt = false;
};

/// The state of training after an iteration. Iteration 0 is the start of a stage.
struct Progress {
  int stage, iteration;
  double loss, best_loss;  ///< In this stage.
  double seconds;
  int failed_solves;
  const Parameters& parameters;
  const Batch& batch;  ///< With the members' own parameters as they are now.
};

/// Keeps each entry of an expression between two limits, in every member. With equal limits it is an
/// equation.
struct Constraint {
  enum Where {
    end,   ///< Where Loss::final is taken.
    path,  ///< Throughout the span.
  };

  Expr value;
  double lower = -std::numeric_limits<double>::infinity();
  double upper = std::numeric_limits<double>::infinity();
  Where where = end;
  /// How far it may lie outside, relative to its limits; or if those are zero, to the largest that the
  /// value is over the span when training begins.
  double tolerance = 1e-5;
};

struct TrainOptions {
  int iterations = 100;
  /// Where to start. Empty means the model's declared values. Members' own parameters start from the batch.
  Parameters start{};
  /// A stage ends at a loss this low.
  double target = -std::numeric_limits<double>::infinity();
  std::vector<Bound> bounds{};
  /// Trial steps may break these. The last stage is repeated until the result keeps them.
  std::vector<Constraint> constraints{};

  /// If positive, each of Adam's iterations sees this many members, in an order shuffled for each pass over
  /// them. Their terms are scaled to stand for all. The other optimisers always see the whole batch.
  std::size_t batch_size = 0;
  /// Of the shuffling, and of the dropout masks that Adam draws anew in each iteration.
  std::uint64_t seed = 1;
  /// Members that are not trained on. After each pass their loss is taken, without penalty or dropout, and a
  /// stage's result is where it was lowest.
  std::optional<Batch> validation{};
  /// If positive, a stage ends after this many passes with no lower validation loss.
  int patience = 0;

  Checkpoint checkpoint{};
  /// Gets a line with the loss and the time left, and a note of each failed solve.
  std::ostream* progress = nullptr;
  /// Called after each iteration. Return false to stop.
  std::function<bool(const Progress&)> callback{};
};

/// Why the last stage that ran ended. The first four let the next stage begin.
enum class StopReason {
  iterations,
  target,
  converged,  ///< No step lowers the loss any more.
  patience,
  callback,
  interrupted,
  failed,      ///< The solve fails at the start, or however short the step.
  infeasible,  ///< It has found no point that keeps the constraints.
};

struct Fit {
  /// Those with the stage's lowest validation loss, or else its lowest loss. Losses of mini-batches or under
  /// dropout cannot be compared, so there they are the last.
  Parameters parameters;
  /// The objective's batch, with the members' own parameters that go with them. To go on from there, give it
  /// to Objective::set_batch.
  Batch batch{0.0};
  /// The objective's own loss: over all members and the whole span, in one piece, and without dropout.
  double loss = std::numeric_limits<double>::infinity();
  /// What the last stage minimised. It differs under a horizon, and under shooting, whose gaps it includes.
  double stage_loss = std::numeric_limits<double>::infinity();
  std::vector<double> history;  ///< For each stage, the loss at its start and after each iteration.
  std::vector<double> validation_history;
  /// After Levenberg-Marquardt or Newton, for each fitted parameter; the members' own lie member after
  /// member. Infinite where the data do not determine it.
  std::map<std::string, std::vector<double>> standard_errors;
  /// Its diagonal has their squares. It is empty for more than 500 fitted values. Newton gives neither for
  /// more than 200 shared values, or under a horizon, shooting or constraints.
  ParameterMatrix covariance;
  /// How far the worst constraint lies outside its limits, in the measure of Constraint::tolerance.
  double violation = 0;

  StopReason stop = StopReason::iterations;
  /// Trial steps whose solve failed. Each was shortened, and training went on.
  int failed_solves = 0;
  std::string last_failure;

  bool ok() const {
    return stop != StopReason::failed && stop != StopReason::interrupted && stop != StopReason::infeasible;
  }
};

/// Minimises the objective over the parameters that are not frozen: the shared ones, and each member's own
/// value of those that the batch sets. The objective keeps its batch.
Fit train(Objective& objective, const Optimiser& optimiser, const TrainOptions& options = {});
Fit train(Objective& objective, const std::vector<Stage>& stages, const TrainOptions& options = {});

struct MultiStartOptions {
  /// The first is the given start. The others spread over the parameters that have two finite bounds.
  int count = 64;
  /// The most evaluations of each in the search.
  int evaluations = 100;
  /// How many of the best are then trained.
  int keep = 1;
};

/// Searches from all starts at once by L-BFGS, as one batch or ensemble and with the networks held still.
/// Then it trains the best through the stages, and returns their fits, lowest loss first.
std::vector<Fit> multi_start(Objective& objective, const std::vector<Stage>& stages,
                             const TrainOptions& options = {}, const MultiStartOptions& starts = {});

}  // namespace costate
