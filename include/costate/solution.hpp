// What a solve returns: the states at the output times, whether each member succeeded, the work that it took,
// and the choices that costate made.
#pragma once

#include <costate/buffer.hpp>
#include <costate/events.hpp>
#include <costate/options.hpp>
#include <costate/status.hpp>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace costate {

namespace detail {
struct ResultData;
struct Results;
}  // namespace detail

struct Stats {
  std::size_t steps = 0;  ///< Accepted.
  std::size_t rejected_steps = 0;
  std::size_t rhs_evals = 0;
  std::size_t factorisations = 0;  ///< Of an implicit method's matrix.
  std::size_t events = 0;          ///< With switches and the knots of inputs.

  Stats& operator+=(const Stats& other) {
    steps += other.steps;
    rejected_steps += other.rejected_steps;
    rhs_evals += other.rhs_evals;
    factorisations += other.factorisations;
    events += other.events;
    return *this;
  }
};

/// How one member fared.
struct Outcome {
  Status status = Status::ok;
  Pass pass = Pass::forward;
  bool probe_dropped = false;  ///< The probe was not finite, so the gradient's error is unchecked.
  bool stopped = false;        ///< An event ended the solve, which is no failure.
  bool stiff = false;          ///< Method::automatic found it stiff, and changed to esdirk.
  double time = 0, step = 0;   ///< Where it failed or stopped.
  Stats stats{};               ///< Of the solve.
  Stats derivative_stats{};    ///< Of the backward pass, or of all tangents.

  bool ok() const { return status == Status::ok; }
  /// When and why it failed, and what to try.
  std::string message() const;
};

enum class Backend : unsigned char {
  interpreter,  ///< Stage by stage, with all members as one matrix.
  kernel,       ///< Compiled throughout, for the CPU or as the kernel of a GPU.
};

/// How a result was computed.
struct Choices {
  Method method = Method::tsit5;
  std::optional<Sensitivity> sensitivity{};  ///< None for a plain solve.
  bool probe = false;                        ///< Off, whatever was asked, for fixed steps.
  std::uint64_t seed = 0;
  std::vector<Device> devices{};
  Backend backend = Backend::interpreter;
  Precision precision = Precision::f64;
  int threads = 1;  ///< On the CPU.
  std::size_t chunks = 1;
  std::string note{};  ///< Why nothing was compiled, or why an ensemble did not run on its GPUs.
  std::optional<LinearSolver> linear_solver{};  ///< None if no implicit step was taken.
  std::string reason{};  ///< For what Sensitivity::automatic and Device::automatic chose.
  Device states =
      Device::cpu();  ///< Where they lay during the solve. For an ensemble, on the first of its GPUs.
};

/// How far a result is from the exact one. Each figure is relative, and infinite if it could not be found.
struct ErrorEstimate {
  /// Of a loss; or of the worst state or predicted value, relative to the largest that it takes.
  double values = 0;
  /// Of the worst entry of a gradient or a Jacobian, relative to the largest. Each entry counts times the
  /// size of its parameter. Zero if the result has none.
  double derivatives = 0;
};

/// An input of a network that left the range in which the network was trained, by over 5% of its width.
struct Extrapolation {
  std::string network;
  int input = 0;
  double low = 0, high = 0;  ///< In training.
  double value = 0;          ///< The farthest from there,
  std::size_t member = 0;    ///< and where it was taken.
  double time = 0;

  std::string message() const;
};

/// What every result says about itself. Numerical failure is reported here, and is no exception.
class Result {
 public:
  /// False if a member failed, unless Options::skip_failed left it out of a loss or a gradient.
  bool ok() const;
  /// Why it is not ok, or nothing.
  std::string failure() const;
  std::size_t members() const;
  std::size_t failed_members() const;
  /// The output times that lie after an event stopped their member, unless it failed for another reason.
  std::size_t outputs_beyond_stop() const;
  Outcome outcome(std::size_t member = 0) const;
  /// Summed over the members.
  Stats stats() const;
  const Choices& choices() const&;
  Choices choices() const&& { return choices(); }
  /// With Options::check, the global error: what the errors of all steps have added up to.
  std::optional<ErrorEstimate> error_estimate() const;
  /// Where `solve` or `predict` used a network outside Parameters::trained_range, at the start or at an
  /// output. A Solver, an Objective and a `solve` on an ensemble do not look.
  std::vector<Extrapolation> extrapolations() const;
  /// All of this as a few lines of text.
  std::string report() const;

 protected:
  const detail::ResultData& record() const;

 private:
  friend struct detail::Results;
  std::shared_ptr<const detail::ResultData> record_;
};

/// States at the asked times, in the caller's order. A member that failed or was stopped has NaN at
/// the times it did not reach.
class Solution : public Result {
 public:
  std::span<const double> times(std::size_t member = 0) const&;
  /// The entries of the state vector, in the order of declaration.
  std::size_t state_size() const;
  /// Member after member, time after time, the state vector.
  std::span<const double> states() const&;
  /// One member's part of that.
  std::span<const double> states(std::size_t member) const&;

  /// What a temporary gives for those: a span that keeps the numbers alive.
  struct OwningSpan : std::span<const double> {
    Result owner;
  };
  OwningSpan times(std::size_t member = 0) const&& { return {times(member), *this}; }
  OwningSpan states() const&& { return {states(), *this}; }
  OwningSpan states(std::size_t member) const&& { return {states(member), *this}; }

  /// All states where they were computed, in the precision of the solve. An ensemble on one GPU leaves them
  /// there, if they take under a fifth of its memory, until one of the other calls asks for them.
  const Buffer& buffer() const&;
  Buffer buffer() const&& { return buffer(); }

  /// One state at each of a member's times.
  std::vector<double> of(const Expr& state, std::size_t member = 0) const;
  /// The state vector at any time of the span. Needs Options::dense_output.
  std::vector<double> at(double time, std::size_t member = 0) const;
  /// When an event took place. Needs Options::dense_output.
  std::vector<double> event_times(const Event& event, std::size_t member = 0) const;
};

}  // namespace costate
