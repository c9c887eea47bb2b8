// Solving inside another program's time loop, in place on its arrays. See docs/guide/embedding.md.
#pragma once

#include <costate/function.hpp>
#include <costate/solution.hpp>

namespace costate {

/// The state vector that the model declares, before any event.
std::vector<double> initial_state(const Model& model, const Parameters& parameters);

/// A copy of your array, cell after cell, on the device where it lies. With Batch::set and Solver::pullback,
/// it lets a solve begin on a GPU.
Buffer read_array(const ArrayView<const double>& array);
/// The reverse, from any device: for Solution::buffer and Gradient::buffer.
void write_array(const Buffer& values, const ArrayView<double>& array);

/// One system that your time loop advances. Between calls you may change its state and its parameters. It
/// remembers its time, its step size, whether it proved stiff, and what events have assigned to parameters.
/// Use one for each thread.
class TimeStepper {
 public:
  explicit TimeStepper(const Model& model, double start = 0, const Options& options = {});
  TimeStepper(TimeStepper&&) noexcept;
  TimeStepper& operator=(TimeStepper&&) noexcept;
  ~TimeStepper();

  /// Takes `state` from time() to `to`, or to an event that stops it. Events at `to` take place, and do not
  /// again in the next call. After a failure the state and the time are as they were.
  Outcome advance(const Parameters& parameters, double to, const ArrayView<double>& state);
  double time() const;
  /// Forgets all that it remembers.
  void restart(double start);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Your arrays, each with the same number of cells. Leave out those that you do not need.
struct CellArrays {
  ArrayView<double> states{};           ///< The state vector of each cell.
  ArrayView<const double> constants{};  ///< The entries of the symbols that each cell has its own values of.
  ArrayView<double> steps{};  ///< The step size to try first, or 0. `advance` leaves the one for next time.
  ArrayView<int> status{};    ///< Gets the number of each cell's Status, which is 0 for ok.
};

/// How the cells fared in one call.
struct CellReport {
  std::size_t failed = 0;
  std::string failure{};  ///< How many cells failed, and why the first did.
  Stats stats{};          ///< Of the solves, summed.
  Choices choices{};

  bool ok() const { return failed == 0; }
};

/// The same small system in each cell of a grid, as in operator splitting. Each cell takes its own steps. It
/// keeps nothing of one call for the next, so calls may come in any order. Use one for each thread.
class CellSolver {
 public:
  /// `constants` lists the constants, parameters and features of which each cell has its own values.
  /// Device::automatic() is settled by the number of cells in the first call. The arrays of a call may all
  /// lie on one GPU. The cells are then solved there, unless the options name other devices.
  explicit CellSolver(const Model& model, std::vector<Expr> constants = {}, Options options = {});
  CellSolver(CellSolver&&) noexcept;
  CellSolver& operator=(CellSolver&&) noexcept;
  ~CellSolver();

  /// Advances each cell's state in place. One that fails keeps its state, and its step size becomes 0.
  CellReport advance(const Parameters& parameters, double from, double to, const CellArrays& cells);

  /// The reverse of `advance`, given the arrays as they were before it; of those it writes only the status.
  /// It solves again, turns `cotangents` of the states at `to` into those at `from`, adds the gradient by the
  /// shared parameters to `gradient`, and if asked adds that by each cell's constants to `by_constants`.
  /// If a cell fails it changes none of the three, unless Options::skip_failed leaves that cell out.
  CellReport pullback(const Parameters& parameters, double from, double to, const CellArrays& before,
                      const ArrayView<double>& cotangents, Parameters& gradient,
                      const ArrayView<double>& by_constants = {});

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace costate
