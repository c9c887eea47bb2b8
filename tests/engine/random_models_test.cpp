// On seeded random models, every method, mode and back end gives the same solution, loss and gradient, and
// that gradient is the slope of the loss. docs/internals/testing.md has the rules, and says how to run more
// seeds.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <map>
#include <numeric>

#include "solvers/methods/methods.hpp"
#include "src/base/random.hpp"
#include "tests/support/random_model_reference.hpp"
#include "tests/support/seeds.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Numbers = std::vector<double>;

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

std::string describe(const Options& options) {
  return fmt::format(
      "{}, {}, rtol {}, atol {}, fixed_step {}, first_step {}, breakpoints {}, linear_solver {}, seed {}, "
      "tape_bytes "
      "{}, "
      "activation_bytes {}, resident {}, {} threads, {} ensemble devices, tape_steps {}",
      name(options.method), name(options.sensitivity), options.rtol, options.atol.values, options.fixed_step,
      options.first_step, options.breakpoints, name(options.linear_solver), options.seed, options.tape_bytes,
      options.activation_bytes, options.resident.value_or(false), options.threads,
      options.ensemble.devices.size(), options.ensemble.tape_steps);
}

/// What was compared, for scripts/check-random to add up.
class Tally {
 public:
  void add(const std::string& label, double distance = 0, std::uint64_t seed = 0) {
    Line& line = lines_[label];
    ++line.count;
    if (distance > line.worst) line = {line.count, distance, seed};
  }

  void print(const std::string& title) const {
    for (const auto& [label, line] : lines_)
      fmt::print("tally\t{}: {}\t{}\t{:.1e}\t{}\n", title, label, line.count, line.worst, line.seed);
  }

 private:
  struct Line {
    std::size_t count = 0;
    double worst = 0;
    std::uint64_t seed = 0;
  };
  std::map<std::string, Line> lines_;
};

/// The comparisons of one model.
class Trial {
 public:
  Trial(std::uint64_t seed, Device device, Variety variety, Tally& tally)
      : seed_(seed),
        device_(device),
        tally_(tally),
        random_(seed, device, variety),
        draws_(seed, "options"),
        reference_(seed, variety) {
    if (reference_.at != 0) tally.add("models moved off a jump or a kink");
    for (const std::string& trait : random_.traits) tally.add("models with " + trait);
    if (!random_.has("constraint")) return;
    own_methods_ = {Method::automatic, Method::esdirk};
    methods_ = {Method::automatic, Method::esdirk, Method::idas};
  }

  /// A gradient by every method and in every mode, in pairs that change with the seed. A method cannot tell
  /// where the model runs, so a GPU gets only one for each mode.
  void interpret() {
    std::vector<Method> untried = device_.is_cpu() ? methods_ : std::vector<Method>{};
    for (const Sensitivity mode : modes_) {
      const Method method = any(mode == Sensitivity::discrete ? own_methods_ : methods_);
      run(&Trial::evaluate, options(method, mode));
      std::erase(untried, method);
    }
    for (const Method method : untried) run(&Trial::evaluate, options(method, any_mode(method)));

    const Method method = any(methods_);
    switch (draws_.next() % 4) {
      case 0: return run(&Trial::solve, options(method, Sensitivity::automatic));
      case 1: return run(&Trial::jacobian, options(method, Sensitivity::forward));
      case 2: return run(&Trial::pullback, options(method, any_mode(method)));
      default:
        const Method own = any(own_methods_);
        Options fixed = options(own, any_mode(own));
        fixed.fixed_step = random_.fixed_step;
        run(&Trial::evaluate, fixed);
    }
  }

  /// One method in both modes that a kernel has, since each costs a compilation.
  void compile() {
    const Method method = any(own_methods_);
    for (const Sensitivity mode : {Sensitivity::forward, Sensitivity::discrete}) {
      const Check check = any(std::array{&Trial::evaluate, &Trial::evaluate, &Trial::pullback});
      Options compiled = options(method, mode);
      compiled.linear_solver = LinearSolver::automatic;
      compiled.ensemble.devices = {device_};
      run(check, compiled);
      compiled.ensemble.tape_steps = 7;
      if (mode == Sensitivity::discrete && !device_.is_cpu()) run(check, compiled);
    }
    if (!device_.is_cpu()) return;
    const Method other = any(methods_);
    Options compiled =
        options(other, detail::tableau_of(other) != nullptr ? any(modes_) : Sensitivity::interpolating);
    compiled.compile = true;
    run(any(std::array{&Trial::evaluate, &Trial::pullback}), compiled);
  }

  /// Products with the Hessian, in the interpreter and then compiled or as a kernel.
  void differentiate_twice() {
    const Method method = any(methods_);
    run(&Trial::hessian_product, options(method, any_mode(method)));
    Options compiled = options(any(own_methods_), Sensitivity::discrete);
    compiled.linear_solver = LinearSolver::automatic;
    compiled.ensemble.devices = {device_};
    run(&Trial::hessian_product, compiled);
  }

  /// Gradients and other calls, with the states on the GPU.
  void keep_states_on_gpu() {
    const Method method = any(std::array{Method::automatic, Method::tsit5, Method::dopri5, Method::dop853,
                                         Method::rk4, Method::esdirk});
    const auto on_gpu = [&](Sensitivity sensitivity) {
      Options chosen = options(method, sensitivity);
      chosen.linear_solver = LinearSolver::automatic;
      chosen.states = device_;
      return chosen;
    };
    Options there = on_gpu(Sensitivity::discrete);
    run(&Trial::evaluate, there);
    run(any(std::array{&Trial::solve, &Trial::pullback}), there);
    run(any(std::array{&Trial::evaluate, &Trial::pullback}), on_gpu(Sensitivity::interpolating));
    there.sensitivity = Sensitivity::forward;
    run(any(std::array{&Trial::evaluate, &Trial::jacobian}), there);
  }

 private:
  struct Comparison {
    double worst() const {
      double result = 0;
      for (const auto& [what, apart] : distances) result = std::max(result, apart);
      return result;
    }

    std::string call;
    Choices choices;
    std::map<std::string, double> distances;
  };
  using Check = Comparison (Trial::*)(const Options&);

  static std::vector<Method> with_automatic(Settings settings) {
    settings.methods.push_back(Method::automatic);
    return settings.methods;
  }

  template <class Items>
  typename Items::value_type any(const Items& items) {
    return items[draws_.next() % items.size()];
  }

  Sensitivity any_mode(Method method) {
    if (draws_.uniform() < 0.1) return Sensitivity::automatic;
    if (std::ranges::count(own_methods_, method) > 0) return any(modes_);
    return any(std::array{Sensitivity::forward, Sensitivity::interpolating});
  }

  /// With a draw of the options that must not change an answer.
  Options options(Method method, Sensitivity mode) {
    const double tolerance =
        method == Method::bdf || method == Method::adams || method == Method::idas ? 1e-10 : 1e-9;
    Options result{.method = method,
                   .sensitivity = mode,
                   .rtol = tolerance,
                   .atol = tolerance,
                   .fixed_step = method == Method::rk4 ? random_.fixed_step : 0,
                   .by_initial = random_.by_initial,
                   .seed = draws_.next(),
                   .skip_beyond_stop = true,
                   .compile = false};
    if (draws_.uniform() < 0.5) result.atol = {};
    if (draws_.uniform() < 0.1) result.first_step = 1;
    if (draws_.uniform() < 0.1) result.breakpoints = {2 * draws_.uniform() - 1};
    if (draws_.uniform() < 0.1) result.tape_bytes = 20000;
    if (draws_.uniform() < 0.2) result.activation_bytes = 2000;
    result.resident = draws_.uniform() < 0.5;
    result.threads = 1 + static_cast<int>(result.seed % 8 / 3);
    if (method == Method::esdirk || method == Method::bdf || method == Method::idas) {
      result.linear_solver = any(std::array{LinearSolver::automatic, LinearSolver::dense,
                                            LinearSolver::sparse, LinearSolver::gmres});
    }
    return result;
  }

  void run(Check check, Options options) {
    try {
      Comparison comparison = (this->*check)(options);
      // Nothing controls the error of fixed steps, so all that they promise is to converge.
      for (int i = 0; i < 2 && options.fixed_step > 0 && comparison.worst() > bound(options); ++i) {
        options.fixed_step /= 4;
        comparison = (this->*check)(options);
        tally_.add("calls repeated with a shorter fixed step");
      }
      judge(comparison, options);
    } catch (const std::exception& error) {
      ADD_FAILURE() << describe(options) << ": " << error.what();
    }
  }

  Comparison solve(const Options& options) {
    const Solution solution = succeeded(Solver(random_.model, options).solve(parameters_, batch_));
    return {"solve", solution.choices(), {{"states", distance(solution.states(), reference_.states)}}};
  }

  Comparison evaluate(const Options& options) {
    const Evaluation result =
        succeeded(Objective(random_.model, batch_, random_.loss, options).evaluate(parameters_));
    const Numbers gradient = random_.entries(result);
    return {"evaluate",
            result.choices(),
            {{"loss", distance(result.loss(), reference_.loss)},
             {"gradient", distance(gradient, reference_.gradient)},
             {"slope", slope_distance(gradient, reference_.loss_slope)}}};
  }

  Comparison pullback(const Options& options) {
    Solver solver(random_.model, options);
    const Solution recorded = succeeded(solver.record(parameters_, batch_));
    Numbers cotangents(reference_.states.size());
    double slope = 0;
    for (std::size_t i = 0; i < cotangents.size(); ++i) {
      if (std::isnan(reference_.states[i])) continue;
      cotangents[i] = draws_.near_one();
      slope += cotangents[i] * reference_.state_slopes[i];
    }
    const Gradient gradient = succeeded(solver.pullback(recorded, cotangents));
    return {"pullback",
            gradient.choices(),
            {{"states", distance(recorded.states(), reference_.states)},
             {"slope", slope_distance(random_.entries(gradient), slope)}}};
  }

  Comparison jacobian(const Options& options) {
    const Jacobian jacobian = Solver(random_.model, options).jacobian(parameters_, batch_);
    const Solution solution = succeeded(jacobian.solution);
    Numbers slopes;
    for (std::size_t member = 0; member < solution.members(); ++member) {
      for (std::size_t i = 0; i < solution.states(member).size(); ++i) {
        slopes.push_back(
            dot(std::span(jacobian.values).subspan(slopes.size() * jacobian.columns, jacobian.columns),
                std::span(random_.direction).subspan(member * random_.columns)));
      }
    }
    return {"jacobian",
            solution.choices(),
            {{"states", distance(solution.states(), reference_.states)},
             {"slopes", distance(slopes, reference_.state_slopes)}}};
  }

  /// Along the shared part of the model's direction, against central differences of tight gradients. A
  /// product along another direction shows that the Hessian is symmetric.
  Comparison hessian_product(const Options& options) {
    const Numbers point = parameters_.values();
    Numbers along(random_.direction.begin(), random_.direction.begin() + std::ssize(point)), other = along;
    for (double& entry : other) entry *= draws_.near_one();
    const auto parameters_of = [&](const Numbers& values) { return Parameters(parameters_).set(values); };
    if (gradient_slopes_.empty())
      gradient_slopes_ = slopes_of_gradient(random_, parameters_, batch_, parameters_of(along));
    Objective objective(random_.model, batch_, random_.loss, options);
    const Gradient product = succeeded(objective.hessian_product(parameters_, parameters_of(along)));
    Numbers one = product.by_parameters().values(), two = one;
    one.push_back(dot(one, other));
    two.push_back(
        dot(succeeded(objective.hessian_product(parameters_, parameters_of(other))).by_parameters().values(),
            along));
    return {"hessian_product",
            product.choices(),
            {{"product", distance(random_.entries(product), gradient_slopes_)},
             {"symmetry", distance(one, two)}}};
  }

  /// The terms of a slope can cancel, so the largest entry of the gradient gives its scale too.
  double slope_distance(Numbers gradient, double slope) const {
    Numbers expected = gradient;
    expected.push_back(slope);
    gradient.push_back(dot(gradient, random_.direction));
    return distance(gradient, expected);
  }

  /// Where a root begins, fixed steps have order 1 at most.
  double bound(const Options& options) const {
    return random_.has("root in a rate") && options.fixed_step > 0 ? 1e-2 : 1e-5;
  }

  void judge(const Comparison& comparison, const Options& options) {
    const auto& [call, choices, distances] = comparison;
    const bool compiled = choices.backend == Backend::kernel;
    if (detail::is_on_gpus(options.ensemble) && !choices.note.empty()) {
      EXPECT_TRUE(mentions(choices.note, {"too large for one thread"}) ||
                  mentions(choices.note, {"external"}))
          << choices.note;
    } else if (detail::is_on_gpus(options.ensemble) || random_.has("placed")) {
      EXPECT_EQ(choices.devices.back(), device_) << describe(options);
    }
    if (!options.states.is_automatic() && !mentions(choices.note, {"external"})) {
      EXPECT_EQ(choices.states, device_) << choices.note;
    }
    for (const auto& [what, apart] : distances)
      EXPECT_LE(apart, bound(options)) << what << " of " << call << " with " << describe(options);

    const char* backend = compiled ? "kernel" : "interpreter";
    if (backends_.insert(backend).second) tally_.add(fmt::format("models in the {}", backend));
    for (const std::string& label : {"calls of " + call, fmt::format("calls by {}, {}", name(options.method),
                                                                     name(options.sensitivity))})
      tally_.add(label);
    tally_.add(fmt::format("calls with {} steps and {} root in a rate",
                           options.fixed_step > 0 ? "fixed" : "adaptive",
                           random_.has("root in a rate") ? "a" : "no"),
               comparison.worst(), seed_);
  }

  std::uint64_t seed_;
  Device device_;
  Tally& tally_;
  RandomModel random_;
  detail::Random draws_;
  RandomReference reference_;
  Parameters parameters_ = random_.parameters(reference_.at);
  Batch batch_ = random_.batch(reference_.at);
  std::vector<Sensitivity> modes_ = Settings().sensitivities;
  std::vector<Method> methods_ = with_automatic(Settings()),
                      own_methods_ = with_automatic(Settings().tableaus());
  std::set<std::string> backends_;
  Numbers gradient_slopes_;
};

class RandomModels : public EachTarget {
 protected:
  /// Tries the seeds of the range that `wanted` picks.
  void check(void (Trial::*comparisons)(), std::uint64_t usual_count,
             const std::function<bool(std::uint64_t)>& wanted, bool implicit = false) {
    const std::uint64_t first = from_environment("COSTATE_RANDOM_FIRST", 1),
                        count = from_environment("COSTATE_RANDOM_COUNT", usual_count);
    const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
    Tally tally;
    bool tried = false;
    for (std::uint64_t seed = first; seed < first + count; ++seed) {
      if (!wanted(seed)) continue;
      // With many members, the CPU fills its vectors with them.
      const Variety variety{!implicit && comparisons == &Trial::compile && seed / 10 % 2 == 0, implicit};
      SCOPED_TRACE(fmt::format("seed {}: {}", seed,
                               fmt::join(RandomModel(seed, Device::cpu(), variety).traits, ", ")));
      tried = true;
      tally.add("models");
      const int failures = test.result()->total_part_count();
      try {
        Trial trial(seed, device(), variety, tally);
        (trial.*comparisons)();
      } catch (const std::exception& error) {
        ADD_FAILURE() << "there is no reference: " << error.what();
      }
      if (test.result()->total_part_count() > failures) tally.add("models that failed");
    }
    if (std::getenv("COSTATE_RANDOM_COUNT") != nullptr) return tally.print(test.name());
    EXPECT_TRUE(tried);
  }
};
using RandomKernels = RandomModels;
using RandomGpuStates = RandomModels;

TEST_P(RandomModels, AgreeInTheInterpreter) {
  check(&Trial::interpret, GetParam() == Target::cuda ? 40 : 100, [&](std::uint64_t seed) {
    return device().is_cpu() || RandomModel(seed, Device::cpu()).has("placed");
  });
}

TEST_P(RandomKernels, AgreeInKernels) {
  // A GPU's kernel takes seconds to compile, and the CPU's code some hundredths.
  const std::uint64_t every = device().is_cpu() ? 1 : from_environment("COSTATE_RANDOM_KERNEL_EVERY", 10);
  check(&Trial::compile, GetParam() == Target::cpu ? 60 : 30,
        [&](std::uint64_t seed) { return every > 0 && seed % every == 0; });
}

bool is_implicit(std::uint64_t seed, const std::string& and_with = "") {
  const RandomModel random(seed, Device::cpu(), {.implicit = true});
  return (random.has("constraint") || random.has("steady state")) &&
         (and_with.empty() || random.has(and_with));
}

TEST_P(RandomModels, AgreeWithConstraintsAndSteadyStates) {
  const bool on_cpu = device().is_cpu();
  check(
      &Trial::interpret, on_cpu ? 60 : 10,
      [&](std::uint64_t seed) { return is_implicit(seed, on_cpu ? "" : "placed"); }, true);
}

TEST_P(RandomKernels, AgreeWithConstraintsAndSteadyStates) {
  check(
      &Trial::compile, device().is_cpu() ? 50 : 10, [](std::uint64_t seed) { return is_implicit(seed); },
      true);
}

TEST_P(RandomKernels, HaveSymmetricHessiansThatAreTheSlopesOfTheirGradients) {
  check(&Trial::differentiate_twice, device().is_cpu() ? 40 : 2, [](std::uint64_t /*seed*/) { return true; });
}

TEST_P(RandomKernels, HaveHessiansWithConstraintsAndSteadyStates) {
  if (!device().is_cpu()) GTEST_SKIP() << "such a kernel takes a minute to compile";
  check(
      &Trial::differentiate_twice, 20, [](std::uint64_t seed) { return is_implicit(seed); }, true);
}

TEST_P(RandomGpuStates, AgreeWithTheHost) {
  check(&Trial::keep_states_on_gpu, 8, [](std::uint64_t /*seed*/) { return true; });
}

const auto targets = testing::Values(Target::cpu, Target::simulated, Target::cuda);
INSTANTIATE_TEST_SUITE_P(On, RandomModels, targets, EachTarget::label);
INSTANTIATE_TEST_SUITE_P(Kernel, RandomKernels, targets, EachTarget::label);
INSTANTIATE_TEST_SUITE_P(On, RandomGpuStates, testing::Values(Target::simulated, Target::cuda),
                         EachTarget::label);

}  // namespace
}  // namespace costate::test
