#include "src/cli/report/findings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "src/cli/fit/effects.hpp"
#include "src/cli/words.hpp"

namespace costate::cli {
namespace {

constexpr const char* undetermined = "not determined";
constexpr const char* weak = "poorly determined";
constexpr const char* bounded = "on its bound";

std::string group_name(const Study& study, const Estimate& estimate) {
  return estimate.group ? study.groups()[*estimate.group].name : "";
}

void add_estimates(std::vector<Estimate>& estimates, const Problem& problem, const Fit& fit,
                   const std::string& name) {
  const bool each = problem.is_each(name);
  const Expr symbol = problem.file[name];
  const std::vector<double> values = each ? fit.batch.values(symbol) : fit.parameters.values(name);
  const std::vector<double> starts =
      each ? problem.study.batch().values(symbol) : problem.study.model().parameters().values(name);
  const auto errors = fit.standard_errors.find(name);
  const Bound bound = problem.bound(name);
  const std::size_t size = symbol.size();
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double value = values[i], error = errors != fit.standard_errors.end() ? errors->second[i] : NAN;
    const std::string entry = entry_name(name, i % size, size);
    const std::string group = each ? problem.study.groups()[i / size].name : "";
    estimates.push_back(
        {.parameter = name,
         .name = entry,
         .entry = i % size,
         .group = each ? std::optional(i / size) : std::nullopt,
         .label = problem.of_group(entry, group),
         .start = starts[i % starts.size()],
         .value = value,
         .error = error,
         .remark = std::isinf(error) ? undetermined
                   : std::min(value - bound.lower, bound.upper - value) <= std::fmax(1e-6 * error, 0)
                       ? bounded
                       : ""});
  }
}

void warn_of_estimates(Findings& findings) {
  for (const auto& [remark, advice] :
       {std::pair(
            undetermined,
            "The data cannot determine {}: other values fit as well. Make one of them a const, or measure "
            "more."),
        {weak,
         "The data leave {} poorly determined: a standard error changes its part in the model by more than "
         "half. Rely on the curve there, not on the value."},
        {bounded, "The fit ends on a bound for {}, so the data would take it further."}}) {
    std::vector<std::string> names;
    std::size_t count = 0;
    for (const Estimate& estimate : findings.estimates)
      if (estimate.remark == remark && ++count <= 8) names.push_back(estimate.label);
    if (count > names.size()) names.push_back(fmt::format("and {} more", count - names.size()));
    if (count > 0) findings.warnings.push_back(fmt::format(fmt::runtime(advice), fmt::join(names, ", ")));
  }
}

void warn_of_search(Findings& findings) {
  const Problem& problem = findings.training.problem;
  const Fit& fit = findings.search.fit;
  std::vector<std::string> missed;
  for (std::size_t i = 0; i < findings.training.scores.size(); ++i)
    if (findings.training.scores[i].explained < 0.5) missed.push_back(problem.study.comparisons()[i].name);
  findings.is_poor = !missed.empty();
  if (findings.is_poor) {
    findings.warnings.push_back(fmt::format(
        "The model explains less than half of the variance of {}. It may lack something, or this may be a "
        "local minimum: try other first guesses, or {}wide bounds such as 'in [1e-6, 1e3] log'.",
        fmt::join(missed, ", "), problem.request.starts > 1 ? "" : "--starts 50 with "));
  }
  if (fit.stop == StopReason::failed)
    findings.warnings.push_back("The fit ended where every further step failed: " +
                                in_terms_of_options(fit.last_failure));
  if (!findings.search.is_accurate)
    findings.warnings.push_back(
        fmt::format("The solver's error is {:.1e} of the data, which is not small beside the residuals. {}",
                    findings.search.error,
                    problem.options.fixed_step > 0 ? "Shorten --fixed-step."
                                                   : "No tighter tolerance is to be had: the model magnifies "
                                                     "every error, so fit shorter stretches."));
  if (fit.stop == StopReason::iterations)
    findings.warnings.emplace_back(
        "The fit used up its iterations before it converged. Go on with --from and another --out, or raise "
        "--iterations.");
}

void warn_of_residuals(Findings& findings) {
  const Problem& problem = findings.training.problem;
  const auto warn = [&](std::string text) { findings.warnings.push_back(std::move(text)); };
  std::size_t weights = 0, cells = 0;
  for (const Block& block : problem.shared) weights += block.is_network ? block.size : 0;
  for (std::size_t i = 0; i < findings.training.scores.size(); ++i) {
    const Score& score = findings.training.scores[i];
    const std::string& name = problem.study.comparisons()[i].name;
    cells += score.cells;
    if (score.unreached > 0)
      warn(fmt::format("{} values of {} lie after a stop, and are left out.", score.unreached, name));
    if (weights > 0 || score.explained < 0.5 || score.explained >= 1 - 1e-9) continue;
    if (score.cells >= 20 && score.correlation > 0.6)
      warn(
          fmt::format("Neighbouring residuals of {} are alike (correlation {:.2f}), so the model misses "
                      "something and the standard errors are too small.",
                      name, score.correlation));
    if (problem.study.is_likelihood() && score.cells >= 10 && (score.scatter > 2 || score.scatter < 0.5))
      warn(
          fmt::format("The residuals of {} are {:.2g} times the stated noise, on which the standard errors "
                      "rest. Make it a param.",
                      name, score.scatter));
  }
  if (const std::size_t unknowns = weights + findings.estimates.size();
      unknowns >= cells && cells > 0 && !findings.test)
    warn(fmt::format("{} numbers were fitted to {} measurements, so a low loss proves little. Use --test{}.",
                     unknowns, cells,
                     weights > 0 && problem.file.text().find("penalty") == std::string::npos
                         ? ", and a line such as 'penalty 1e-4*squared_weights(f)'"
                         : ""));
  if (findings.estimates.empty() || !findings.search.fit.ok() || !findings.search.fit.standard_errors.empty())
    return;
  warn(weights > 0 ? "A network can stand in for the parameters beside it, so they get no standard errors."
                   : "There are no standard errors: they need a sum of squares with up to 300 shared values, "
                     "or 'match' lines with up to 200 values and a loss that has second derivatives.");
}

Assessment assess_test(const Problem& test, std::vector<std::string>& warnings) {
  const Study& study = test.study;
  const Parameters parameters = study.model().parameters();
  const Evaluation result =
      Objective(study.model(), study.batch(), study.loss(), test.plain_options()).value(parameters);
  if (!result.ok()) warnings.push_back("On the test data, " + in_terms_of_options(test.failure(result)));
  for (const std::string& warning : test.extrapolations(parameters, study.batch()))
    warnings.push_back("Test data: " + warning);
  return {test, parameters, study.batch(), result.loss(), score(test, parameters, study.batch())};
}

std::string scores_text(const char* title, const Assessment& assessment) {
  std::string text = fmt::format("{} {:.8g}\n", title, assessment.loss);
  for (std::size_t i = 0; i < assessment.scores.size(); ++i) {
    const Study::Comparison& comparison = assessment.problem.study.comparisons()[i];
    const Score& score = assessment.scores[i];
    text += fmt::format("  {}: {} values, RMSE {:.6g}{}{}, R^2 {:.4f}\n", comparison.name, score.cells,
                        score.rmse, comparison.unit.empty() ? "" : " ", comparison.unit, score.explained);
  }
  return text;
}

}  // namespace

Findings::Findings(const Problem& problem, Search found, const Problem* test_problem)
    : search(std::move(found)),
      training{problem, transfer(search.fit.parameters, Device::cpu()), search.fit.batch, search.fit.loss,
               score(problem, search.fit.parameters, search.fit.batch)} {
  if (test_problem != nullptr) test.emplace(assess_test(*test_problem, warnings));
  for (const Block& block : problem.shared)
    if (!block.is_network) add_estimates(estimates, problem, search.fit, block.name);
  for (const ModelFile::Symbol& own : problem.own) add_estimates(estimates, problem, search.fit, own.name);
  const std::vector<double> effects = effects_of_errors(training, estimates);
  for (std::size_t i = 0; i < estimates.size(); ++i)
    if (estimates[i].remark.empty() && effects[i] > 0.5) estimates[i].remark = weak;
  std::ranges::stable_sort(estimates, {}, &Estimate::group);
  warn_of_search(*this);
  if (!is_poor) warn_of_estimates(*this);
  warn_of_residuals(*this);
  // A network that is fitted has the range of these data.
  if (std::ranges::count(problem.shared, true, &Block::is_network) < std::ssize(problem.file.networks()))
    std::ranges::move(problem.extrapolations(training.parameters, training.batch),
                      std::back_inserter(warnings));
}

std::string Findings::text() const {
  std::string text = scores_text("loss", training) + (test ? scores_text("test loss", *test) : "");
  std::size_t width = 0;
  for (const Estimate& estimate : estimates) width = std::max(width, estimate.label.size());
  for (const Estimate& estimate : estimates) {
    text += fmt::format("{:<{}} = {:.8g}", estimate.label, width, estimate.value);
    if (std::isfinite(estimate.error)) text += fmt::format(" +- {:.2g}", estimate.error);
    text += estimate.remark.empty() ? "\n" : fmt::format(" ({})\n", estimate.remark);
  }
  for (const std::string& warning : warnings) text += fmt::format("warning: {}\n", warning);
  return text;
}

std::string Findings::parameters_csv() const {
  std::string text = "parameter,group,value,standard_error,start,remark\n";
  for (const Estimate& estimate : estimates) {
    text += fmt::format("{},{},{},{},{},{}\n", csv_text(estimate.name),
                        csv_text(group_name(training.problem.study, estimate)), estimate.value,
                        std::isfinite(estimate.error) ? csv_number(estimate.error) : "", estimate.start,
                        estimate.remark);
  }
  return text;
}

std::string Findings::command() const {
  std::vector<std::string> words = training.problem.request.words;
  words[0] = "costate";
  return shell_line(words);
}

std::string predictions_csv(const Assessment& assessment) {
  const Study& study = assessment.problem.study;
  std::string text = "group,line,t,name,measured,predicted,residual\n";
  std::size_t row = 0;
  for (const Study::Group& group : study.groups()) {
    for (std::size_t i = 0; i < group.times.size(); ++i, ++row) {
      for (std::size_t k = 0; k < assessment.scores.size(); ++k) {
        const Study::Comparison& comparison = study.comparisons()[k];
        if (std::isnan(comparison.measured[row])) continue;
        text += fmt::format("{},{},{},{},{},{},{}\n", csv_text(group.name),
                            assessment.problem.tables[group.table].line(group.rows[i]), group.times[i],
                            csv_text(comparison.name), comparison.measured[row],
                            csv_number(assessment.scores[k].predicted[row]),
                            csv_number(assessment.scores[k].residuals[row]));
      }
    }
  }
  return text;
}

}  // namespace costate::cli
