#include "runs.hpp"

#include <optional>
#include <stdexcept>

namespace bench {
namespace {

/// Knowing that no member failed means that the device has finished.
void require_ok(const cs::Result& result) {
  if (!result.ok()) throw std::runtime_error(result.failure());
}

}  // namespace

Run<cs::Solution> time_solve(const Problem& problem, const cs::Options& options) {
  std::optional<cs::Solver> solver;
  cs::Solution result;
  const Timing timing = measure([&] {
    if (!solver) solver.emplace(problem.model, problem.completed(options));
    result = {};  // So that its memory serves again.
    result = solver->solve(problem.parameters, problem.batch);
    require_ok(result);
  });
  return {timing, result};
}

Run<cs::Evaluation> time_gradient(const GradientProblem& problem, const cs::Options& options) {
  std::optional<cs::Objective> objective;
  cs::Evaluation result;
  const Timing timing = measure([&] {
    if (!objective) objective.emplace(problem.model, problem.batch, problem.loss, problem.completed(options));
    result = {};
    result = objective->evaluate(problem.parameters);
    require_ok(result);
  });
  return {timing, result};
}

Run<cs::Evaluation> time_preparation(const GradientProblem& problem, const cs::Options& options) {
  std::optional<cs::Objective> objective;
  cs::Evaluation result;
  const double seconds = seconds_of([&] {
    objective.emplace(problem.model, problem.batch, problem.loss, problem.completed(options));
    result = objective->evaluate(problem.parameters);
    require_ok(result);
  });
  return {{seconds, seconds}, result};
}

std::string describe(const Problem& problem, const cs::Options& options, const cs::Result& result) {
  const cs::Choices& choices = result.choices();
  std::string text = "costate, " + std::string(name(options.method));
  if (choices.sensitivity) {
    text += ", " + std::string(name(*choices.sensitivity));
    if (choices.sensitivity != cs::Sensitivity::forward) text += " adjoint";
    if (choices.sensitivity == cs::Sensitivity::discrete && !choices.probe) text += ", no probe";
  }
  if (options.resident == false) text += ", not resident";
  if (options.states.is_cpu()) text += ", states on the CPU";
  if (options.threads > 1) text += ", " + std::to_string(choices.threads) + " threads";
  if (!options.compile) text += ", compile off";
  if (!problem.is_hybrid && choices.backend != cs::Backend::kernel) text += ", interpreted";
  return text;
}

Figure steps(const cs::Result& result) {
  const cs::Stats stats = result.stats();
  return {"steps",
          static_cast<double>(stats.steps + stats.rejected_steps) / static_cast<double>(result.members())};
}

}  // namespace bench
