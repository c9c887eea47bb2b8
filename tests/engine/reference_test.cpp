// Agreement with the independently computed solutions in tests/reference.
#include <fmt/format.h>

#include "tests/support/references.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using enum Method;

struct Case {
  std::string problem;
  Setting setting;
  LinearSolver linear_solver;
};

/// Problems, and the settings in which each of them runs.
struct Group {
  std::vector<std::string> problems;
  Settings settings;
  LinearSolver linear_solver = LinearSolver::automatic;
};

testing::internal::ParamGenerator<Case> cases(const std::vector<Group>& groups) {
  std::vector<Case> all;
  for (const auto& [problems, settings, linear_solver] : groups) {
    for (const std::string& problem : problems) {
      for (const Setting& setting : settings.all()) all.push_back({problem, setting, linear_solver});
    }
  }
  return testing::ValuesIn(all);
}

std::string label(const testing::TestParamInfo<Case>& info) {
  const auto& [problem, setting, linear_solver] = info.param;
  return fmt::format("{}_{}{}", problem, EachSetting::label({setting, 0}),
                     linear_solver == LinearSolver::automatic ? "" : fmt::format("_{}", name(linear_solver)));
}

class Reference : public OnTarget, public testing::WithParamInterface<Case> {
 protected:
  void SetUp() override {
    const auto& [problem_name, setting, linear_solver] = GetParam();
    use(setting.target);
    if (IsSkipped() || HasFatalFailure()) return;
    problem.emplace("tests/reference/" + problem_name + ".json", device());
    options = {.method = setting.method,
               .sensitivity = setting.sensitivity,
               .rtol = 1e-10,
               .atol = 1e-10,
               .linear_solver = linear_solver,
               .by_initial = true,
               .compile = setting.backend == Backend::kernel};
    if (options.compile) options.ensemble.devices = {device()};
    if (setting.method == rk4)
      options.fixed_step = is("brusselator") ? 2.5e-4 : is("control_ude") ? 0.05 : 1e-3;
    if (is("robertson") || is("pollu") || is("van_der_pol")) {
      limit = gradient_limit = 1e-5;
      options.rtol = 1e-8;
      options.atol = 1e-13;
    }
    if (is("brusselator")) {
      limit = gradient_limit = 1e-5;
      options.max_steps = 1000000;
      if (setting.method >= bdf) options.atol = options.rtol = 1e-11;
    }
    if (is("van_der_pol")) {
      gradient_limit = 1e-3;  // The sensitivities grow and cancel in its fast transitions.
      options.rtol = setting.method == bdf ? 1e-12 : 1e-10;
    }
  }

  static bool is(std::string_view name) { return GetParam().problem == name; }
  std::span<const double> expected(const std::string& key) const { return problem->numbers.at(key); }

  /// Also records the error, for --gtest_output.
  static void expect_within(const std::string& what, double error, double most) {
    RecordProperty(what, fmt::format("{:.1e}", error));
    EXPECT_LE(error, most) << what;
  }

  void require_setting(const Result& result) const {
    if (!result.ok()) throw std::runtime_error(result.report());
    EXPECT_EQ(result.choices().backend, GetParam().setting.backend) << result.choices().note;
    EXPECT_EQ(result.choices().devices.back(), device());
    if (options.linear_solver == LinearSolver::automatic) return;
    EXPECT_EQ(result.choices().linear_solver, options.linear_solver);
  }

  /// Each state is compared with its own largest size.
  void check_states() {
    Options solving = options;
    solving.dense_output = problem->event && !options.compile;
    const Solution solution = solve(problem->model, problem->parameters, problem->batch, solving);
    require_setting(solution);
    const std::size_t states = solution.state_size();
    double worst = 0;
    for (std::size_t state = 0; state < states; ++state) {
      std::vector<double> found, wanted;
      for (std::size_t i = state; i < expected("states").size(); i += states) {
        found.push_back(solution.states()[i]);
        wanted.push_back(expected("states")[i]);
      }
      worst = std::max(worst, relative_error(found, wanted));
    }
    expect_within("states", worst, limit);
    if (solving.dense_output) {
      const std::vector<double> times = solution.event_times(*problem->event);
      expect_within("event_times", relative_error(times, expected("event_times")), limit);
    }
    if (is("terminal_event"))
      expect_within("event_state", relative_error(solution.states().last(4), expected("event_state")), limit);
  }

  /// Returns the gradient by the parameters. The keys are those of the file.
  std::vector<double> check_loss(const Loss& loss, const std::string& value, const std::string& by) {
    const Evaluation result =
        Objective(problem->model, problem->batch, loss, options).evaluate(problem->parameters);
    require_setting(result);
    std::vector<double> by_p = result.by_parameters().values(), by_u0;
    for (const Expr& state : problem->u) std::ranges::copy(result.of(state), std::back_inserter(by_u0));
    expect_within(value, relative_error(std::vector{result.loss()}, expected(value)), limit);
    expect_within(by + "_dp", gradient_error(by_p, expected(by + "_dp"), expected("p")), gradient_limit);
    expect_within(by + "_du0", relative_error(by_u0, expected(by + "_du0")), gradient_limit);
    return by_p;
  }

  std::optional<ReferenceProblem> problem;
  Options options;
  double limit = 1e-6, gradient_limit = 1e-6;
};

const std::vector<std::string> with_events{"bouncing_ball", "pk_bolus", "terminal_event"};

Settings cpu_kernels(std::vector<Method> methods) { return kernels(std::move(methods)).only(Target::cpu); }

Settings adjoints(std::vector<Method> methods) {
  return {std::move(methods), {Sensitivity::interpolating, Sensitivity::discrete}, {Target::cpu}};
}

std::vector<Group> interpreted() {
  Settings every = Settings().only(Target::cpu);
  every.methods.push_back(automatic);
  const Settings implicit = Settings{{esdirk, bdf}}.only(Target::cpu);
  std::vector<Group> groups{
      {{"lotka_volterra", "lorenz", "integral_cost", "control_ude"}, every},
      {with_events, every},
      {{"control_ude"}, Settings{{tsit5, dop853}}.without(Target::cpu)},
      {{"control_ude"},
       Settings{{dopri5, esdirk, bdf}}.only(Sensitivity::interpolating).without(Target::cpu)},
      {{"control_ude"}, Settings{{dopri5, esdirk}}.only(Sensitivity::discrete).without(Target::cpu)},
      {{"robertson", "pollu", "brusselator"}, Settings{{automatic, esdirk, bdf}}.only(Target::cpu)},
      {{"van_der_pol"}, Settings{{automatic, esdirk, bdf}}.only(Target::cpu)},
      // With the explicit methods the Brusselator's 150 tangents take seconds, so only one carries them.
      {{"brusselator"}, every.only(tsit5)},
      {{"brusselator"},
       adjoints({dopri5, dop853, rk4, adams, odeint_dopri5, odeint_bulirsch_stoer, odeint_cash_karp})}};
  for (const LinearSolver solver : {LinearSolver::dense, LinearSolver::sparse, LinearSolver::gmres}) {
    groups.push_back({{"robertson"}, implicit, solver});
    groups.push_back({{"brusselator"}, adjoints(implicit.methods), solver});
  }
  return groups;
}
INSTANTIATE_TEST_SUITE_P(Each, Reference, cases(interpreted()), label);

// Each costs a compilation, so the methods are spread over the problems. The Brusselator has too many states
// for a kernel, and the network and pollu have too many parameters for one in forward mode.
INSTANTIATE_TEST_SUITE_P(Kernel, Reference,
                         cases({{{"lotka_volterra"}, cpu_kernels({dop853})},
                                {{"lorenz"}, cpu_kernels({rk4})},
                                {{"integral_cost"}, cpu_kernels({dopri5})},
                                {{"control_ude"}, cpu_kernels({tsit5}).only(Sensitivity::discrete)},
                                {with_events, kernels({tsit5}).without(Target::simulated)},
                                {{"robertson"}, kernels({automatic}).without(Target::simulated)},
                                {{"robertson"}, kernels({esdirk}).only(Target::cuda)},
                                {{"van_der_pol"}, cpu_kernels({esdirk})},
                                {{"pollu"}, cpu_kernels({esdirk}).only(Sensitivity::discrete)}}),
                         label);

TEST_P(Reference, Agrees) {
  check_states();
  const std::vector<double> gradient = check_loss(problem->loss, "loss_value", "dL");
  if (is("terminal_event")) check_loss({.final = problem->model.time()}, "event_times", "dT");
  if (!is("brusselator")) return;
  // The gradient by the diffusion is far smaller than the rest.
  for (const Block& block : problem->parameters.blocks()) {
    const double error = relative_error(std::span(gradient).subspan(block.offset, block.size),
                                        expected("dL_dp").subspan(block.offset, block.size));
    expect_within("dL_d" + block.name, error, gradient_limit);
  }
}

}  // namespace
}  // namespace costate::test
