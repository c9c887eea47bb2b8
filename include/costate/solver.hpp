// The first two levels: solutions, and derivatives of solutions.
#pragma once

#include <costate/batch.hpp>
#include <costate/model.hpp>
#include <costate/solution.hpp>

namespace costate {

/// The derivatives of a scalar. Asking for one that a failure has spoilt throws, with the failure.
class Gradient : public Result {
 public:
  /// By the shared parameters, summed over members, on the devices of the parameters that were given.
  /// Zero for blocks that are frozen or that the batch set.
  const Parameters& by_parameters() const&;
  Parameters by_parameters() const&& { return by_parameters(); }

  /// By a member's own value of a parameter, or with Options::by_initial by its initial value of a state.
  std::vector<double> of(const Expr& symbol, std::size_t member = 0) const;

  /// The same for all members, entry after entry, where it was computed. NaN for a failed member.
  Buffer buffer(const Expr& symbol) const;

  /// By the ends of a member's span; outputs at an end move with it. These need Options::by_initial.
  double by_start(std::size_t member = 0) const;
  double by_end(std::size_t member = 0) const;
};

/// A change of what a solve depends on. What is left empty does not change.
struct Direction {
  Parameters parameters{};
  std::vector<double> initial{};  ///< A state vector for all members, or one for each.
  double start = 0, end = 0;
};

/// Derivatives of a solution: a row for each entry of solution.states(). A failed member's rows are NaN.
struct Jacobian {
  Solution solution;
  std::size_t columns = 0;
  std::vector<double> values;  ///< Row by row.

  double operator()(std::size_t row, std::size_t column = 0) const;
};

/// A prepared model, to be run many times. It owns its scratch memory, so use one for each thread.
class Solver {
 public:
  explicit Solver(const Model& model, Options options = {});
  Solver(Solver&&) noexcept;
  Solver& operator=(Solver&&) noexcept;
  ~Solver();

  Solution solve(const Parameters& parameters, const Batch& batch);

  /// Solves, and keeps with the solution what `pullback` needs. Several recordings may be alive at once.
  Solution record(const Parameters& parameters, const Batch& batch);
  /// The gradient of the sum of cotangents[i] * recorded.states()[i], by Options::sensitivity.
  Gradient pullback(const Solution& recorded, std::span<const double> cotangents);
  /// The same for cotangents in a Buffer, which may lie on a GPU.
  template <std::same_as<Buffer> Cotangents>
  Gradient pullback(const Solution& recorded, const Cotangents& cotangents) {
    return pull_back(recorded, cotangents);
  }

  /// A column for each entry of the parameters. With Options::by_initial, columns for the initial states,
  /// the start and the end follow. Uses forward sensitivities, as does `jvp`.
  Jacobian jacobian(const Parameters& parameters, const Batch& batch);
  /// One column: the derivative along `direction`.
  Jacobian jvp(const Parameters& parameters, const Batch& batch, const Direction& direction);

 private:
  Gradient pull_back(const Solution& recorded, const Buffer& cotangents);

  friend Solution solve(const Model& model, const Parameters& parameters, const Batch& batch,
                        Options options);
  struct State;
  std::unique_ptr<State> state_;
};

/// Prepares and solves once.
Solution solve(const Model& model, const Parameters& parameters, const Batch& batch, Options options = {});
/// The same, with the declared parameters.
Solution solve(const Model& model, const Batch& batch, Options options = {});

}  // namespace costate
