// A steady state is an external call of our own, from the arguments of a Relaxation to the state at which
// that rests. Only following the dynamics tells which steady state is reached, so it is solved until nothing
// changes.
//
// An isolated one is then refined and differentiated by its Balance. Any other depends on the way there: on
// conserved totals, or as the size of an epidemic does. Its derivative is that of the solve.
#include <algorithm>
#include <cmath>
#include <costate/solver.hpp>
#include <mutex>

#include "src/engine/steady/balance.hpp"
#include "src/engine/steady/solve_curvature.hpp"
#include "src/graph/build.hpp"
#include "src/graph/routine.hpp"
#include "src/graph/subgraph.hpp"

namespace costate {
namespace detail {
namespace {

using Vector = std::vector<double>;

/// The first solve lasts so many times the fastest time scale, and each further one a thousand times as long.
/// Much longer steps than are needed would magnify the rounding of conserved totals.
constexpr double first_span = 1e8;
constexpr int most_solves = 11;
/// A state that still oscillates after these has no rest in sight.
constexpr std::size_t most_steps = 200000;
/// Of the results that are remembered for their derivatives.
constexpr std::size_t most_remembered_numbers = std::size_t{1} << 22;

class Finder {
 public:
  Finder(const Relaxation& relaxation, double rtol)
      : size_(rows_of(relaxation.targets)),
        rtol_(rtol),
        parameters_(relaxation.model.parameters()),
        model_(relaxation.model),
        solver_(model_, options()),
        balance_(relaxation) {}

  bool value(External::In x, External::Out y) {
    const std::lock_guard lock(mutex_);
    const Rest& rest = find(x);
    std::ranges::copy(rest.state, y.begin());
    return !rest.state.empty();
  }

  bool vjp(External::In x, External::In cotangent, External::Out result) {
    const std::lock_guard lock(mutex_);
    const Rest& rest = find(x);
    if (rest.state.empty()) return false;
    if (rest.is_isolated) {
      balance_.pull_back(rest.time, x.data(), rest.state.data(), cotangent.data(), result.data());
      return true;
    }
    if (!std::ranges::equal(x, recorded_at_)) {
      recorded_at_.clear();
      recording_ = solver_.record(parameters_.set(x), {rest.time});
      recorded_at_.assign(x.begin(), x.end());
    }
    if (!recording_.ok()) return false;
    const Gradient gradient = solver_.pullback(recording_, cotangent);
    if (gradient.ok()) std::ranges::copy(gradient.by_parameters().values(), result.begin());
    return gradient.ok();
  }

  /// `both` is the arguments, and then a direction.
  bool tangent(External::In both, External::Out result) {
    const std::lock_guard lock(mutex_);
    const External::In x = both.first(both.size() / 2);
    const Rest& rest = find(x);
    if (rest.state.empty()) return false;
    if (rest.is_isolated)
      return balance_.push_forward(rest.time, both.data(), rest.state.data(), result.data()), true;
    const Jacobian column = solver_.jvp(parameters_.set(x), {rest.time},
                                        {.parameters = Parameters(parameters_).set(both.last(x.size()))});
    std::ranges::copy(column.values, result.begin());
    return column.solution.ok();
  }

  bool tangent_vjp(External::In both, External::In cotangent, External::Out result) {
    const External::In x = both.first(both.size() / 2);
    if (!vjp(x, cotangent, result.last(x.size()))) return false;
    const std::lock_guard lock(mutex_);
    const Rest& rest = find(x);
    if (rest.is_isolated)
      return balance_.pull_back_tangent(rest.time, both.data(), rest.state.data(), cotangent.data(),
                                        result.data()),
             true;
    if (!curvature_) curvature_.emplace(model_, options());
    return curvature_->product(rest.time, both, cotangent, result.first(x.size()));
  }

 private:
  Options options() const {
    return {.sensitivity = Sensitivity::discrete, .rtol = rtol_, .max_steps = most_steps};
  }

  struct Rest {
    Vector state{};  ///< Empty if there is none.
    double time = 0;
    bool is_isolated = false;
  };

  const Rest& find(External::In x) {
    Vector key(x.begin(), x.end());
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    if (known_.size() * (x.size() + 32) > most_remembered_numbers) known_.clear();
    return known_.emplace(std::move(key), search(x)).first->second;
  }

  Rest search(External::In x) {
    parameters_.set(x);
    // Any sizes bound the fastest rate, but a state that has only just left zero gives a far too high bound.
    const Vector own = or_largest(peaks_of(x.first(size_))), even(size_, std::ranges::max(own));
    const double rate = std::min(balance_.fastest_rate(x.data(), x.data(), own.data()),
                                 balance_.fastest_rate(x.data(), x.data(), even.data()));
    double span = first_span / (rate > 0 ? rate : 1);
    for (int solve = 0; solve < most_solves; ++solve, span *= 1000) {
      Vector times;
      for (int decade = 3 * solve + 9; decade >= 0; --decade) times.push_back(span / std::pow(10, decade));
      const Solution solution = solver_.solve(parameters_, times);
      if (!solution.ok() || solution.outcome().stopped) return {};
      const Vector peaks = peaks_of(solution.states());
      if (!has_settled(solution.states(), peaks)) continue;
      const std::span<const double> last = solution.states().last(size_);
      const std::optional<Vector> root =
          balance_.refined(span, x.data(), last.data(), or_largest(peaks).data());
      Vector state = root.value_or(Vector(last.begin(), last.end()));
      // A state that has washed out must not end below zero, where a root of it is not finite.
      const double noise = root ? 1e-15 : rtol_ / 100;
      for (std::size_t i = 0; i < size_; ++i) {
        if (x[i] >= 0 && state[i] < 0 && -state[i] < noise * std::max(x[i], peaks[i])) state[i] = 0;
      }
      return {std::move(state), span, root.has_value()};
    }
    return {};
  }

  /// Whether the last three decades of time have changed nothing. Far below its peak, a state counts as zero.
  bool has_settled(std::span<const double> states, const Vector& peaks) const {
    const std::span<const double> last = states.last(size_), recent = states.last(4 * size_);
    for (std::size_t i = 0; i < recent.size(); ++i) {
      const double end = last[i % size_];
      if (std::abs(recent[i] - end) > 100 * rtol_ * (std::abs(end) + 0.01 * peaks[i % size_])) return false;
    }
    return true;
  }

  /// Of state vectors that follow one another.
  Vector peaks_of(std::span<const double> states) const {
    Vector peaks(size_);
    for (std::size_t i = 0; i < states.size(); ++i)
      peaks[i % size_] = std::max(peaks[i % size_], std::abs(states[i]));
    return peaks;
  }

  static Vector or_largest(Vector sizes) {
    const double largest = std::ranges::max(sizes);
    std::ranges::replace(sizes, 0, largest > 0 ? largest : 1);
    return sizes;
  }

  std::size_t size_;
  double rtol_;
  std::mutex mutex_;
  Parameters parameters_;
  Model model_;
  Solver solver_;
  Balance balance_;
  std::optional<SolveCurvature> curvature_;
  std::map<Vector, Rest> known_;
  Vector recorded_at_;
  Solution recording_;
};

}  // namespace
}  // namespace detail

std::vector<Assignment> steady_state(const Model& model, SteadyOptions options) {
  using namespace detail;
  const Relaxation relaxation(Declarations::of(model), options.holds_time);
  const auto finder = std::make_shared<Finder>(relaxation, options.rtol);
  const auto routine = std::make_shared<Routine>(External{.name = "steady state",
                                                          .inputs = rows_of(relaxation.arguments),
                                                          .outputs = rows_of(relaxation.targets),
                                                          .value = std::bind_front(&Finder::value, finder),
                                                          .vjp = std::bind_front(&Finder::vjp, finder)});
  routine->finds_steady_state = true;
  routine->tangent = [finder, inputs = routine->user.inputs, outputs = routine->user.outputs] {
    return External{.name = "steady state",
                    .inputs = 2 * inputs,
                    .outputs = outputs,
                    .value = std::bind_front(&Finder::tangent, finder),
                    .vjp = std::bind_front(&Finder::tangent_vjp, finder)};
  };

  std::vector<Expr> arguments = relaxation.arguments;
  for (Expr& argument : arguments) argument = on_host(argument);
  const std::vector<Expr> values =
      split_like(call_routine(Op::external, routine, {concat(arguments)}, {routine->user.outputs, 1}),
                 relaxation.targets);
  std::vector<Assignment> assignments;
  assignments.reserve(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) assignments.push_back({relaxation.targets[i], values[i]});
  return assignments;
}

}  // namespace costate
