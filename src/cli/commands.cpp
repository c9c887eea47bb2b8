// The commands that make one call of the library and print its result.
#include "src/cli/commands.hpp"

#include <algorithm>
#include <cmath>
#include <costate/predict.hpp>

#include "src/base/fail.hpp"
#include "src/cli/problem.hpp"
#include "src/cli/report/json.hpp"
#include "src/cli/words.hpp"
#include "src/io/table/table.hpp"
#include "src/train/objective/curvature.hpp"

namespace costate::cli {
namespace {

void print_csv(const Study& study, const Rows& rows) {
  const bool grouped = !study.groups()[0].name.empty();
  std::string text = grouped ? "group,t" : "t";
  for (const std::string& column : rows.columns) text += ',' + csv_text(column);
  text += '\n';
  for (std::size_t row = 0, next = 0; row < rows.times.size(); ++row) {
    if (grouped) text += csv_text(study.groups()[rows.groups[row]].name) + ',';
    text += csv_number(rows.times[row]);
    for (std::size_t i = 0; i < rows.columns.size(); ++i) text += ',' + csv_number(rows.values[next++]);
    text += '\n';
    if (text.size() <= 1 << 16) continue;
    print(text);
    text.clear();
  }
  print(text);
}

/// Adds the rows that a group reached before it failed or stopped.
void add_group(Rows& rows, const Problem& problem, const Prediction& prediction, std::size_t index) {
  const Study::Group& group = problem.study.groups()[index];
  const std::vector<double>& times = problem.request.times.empty() ? group.times : problem.request.times;
  const Outcome outcome = prediction.outcome(index);
  if (outcome.stopped) say((group.name.empty() ? "" : group.name + ": ") + outcome.message());
  const std::vector<double> values = prediction.values(index);
  const std::size_t width = rows.columns.size();
  for (std::size_t i = 0; i < times.size(); ++i) {
    if ((outcome.stopped || !outcome.ok()) && std::isnan(values[i * width])) continue;
    rows.groups.push_back(index);
    rows.times.push_back(times[i]);
    rows.values.insert(rows.values.end(), values.data() + i * width, values.data() + (i + 1) * width);
  }
}

void require_finite(const Problem& problem, const Rows& rows) {
  const auto bad = std::ranges::find_if_not(rows.values, [](double value) { return std::isfinite(value); });
  if (bad == rows.values.end()) return;
  const std::size_t at = bad - rows.values.begin(), row = at / rows.columns.size();
  throw NumericalFailure(fmt::format(
      "{} is not finite at t = {}; look for an overflow, or a logarithm, root or division outside its domain",
      problem.of_group(rows.columns[at % rows.columns.size()], problem.study.groups()[rows.groups[row]].name),
      rows.times[row]));
}

std::vector<std::string> warn_of_extrapolations(const Problem& problem) {
  std::vector<std::string> warnings =
      problem.extrapolations(problem.study.model().parameters(), problem.study.batch());
  for (const std::string& warning : warnings) say("warning: " + warning);
  return warnings;
}

void tell_error(const Result& result, std::string_view values) {
  const std::optional<ErrorEstimate> error = result.error_estimate();
  if (!error) return;
  const bool has_gradient = result.choices().sensitivity.has_value();
  say(fmt::format("The relative error is about {:.1e} in the {}{}.", error->values, values,
                  has_gradient ? fmt::format(", and {:.1e} in the gradient", error->derivatives) : ""));
  if (std::max(error->values, error->derivatives) > 0.01)
    say("warning: few digits are right. Lower --rtol; if that does not help, the model magnifies every "
        "error, as a chaotic one does.");
}

void print_entries(const Problem& problem, const std::string& group, const NamedValues& values) {
  for (const auto& [name, entries] : values) {
    if (entries.size() <= 20) {
      for (std::size_t i = 0; i < entries.size(); ++i)
        print(fmt::format("d/d {:<20} {:.10g}\n",
                          problem.of_group(entry_name(name, i, entries.size()), group), entries[i]));
      continue;
    }
    double norm = 0;
    for (const double entry : entries) norm = std::hypot(norm, entry);
    print(fmt::format("d/d {:<20} {} entries with the norm {:.10g}; --json lists them\n",
                      problem.of_group(name, group), entries.size(), norm));
  }
}

ParameterMatrix hessian_of(const Objective& objective) {
  constexpr std::size_t most_rows = 2000;
  const ParameterMatrix rows{detail::fitted_blocks(objective.model(), objective.batch()), {}};
  if (rows.size() > most_rows)
    detail::fail("--hessian: {} values are fitted, and the limit is {}; choose some with --fit", rows.size(),
                 most_rows);
  std::string failure;
  std::optional<ParameterMatrix> hessian =
      detail::Curvature(objective).hessian(objective.model().parameters(), objective.batch(), failure);
  if (!hessian) throw NumericalFailure("there is no Hessian: " + failure);
  return *std::move(hessian);
}

/// One triangle, without the zeros between groups.
void print_hessian(const Problem& problem, const ParameterMatrix& hessian) {
  const std::vector<std::string> labels = problem.labels(hessian);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    for (std::size_t j = i; j < labels.size(); ++j) {
      if (const double value = hessian.values[i * labels.size() + j]; value != 0 || i == j)
        print(fmt::format("{:<24} {:.10g}\n", fmt::format("d2/d {} d {}", labels[i], labels[j]), value));
    }
  }
}

}  // namespace

void run_solve(const Request& request) {
  if (request.times.empty() && request.data.paths.empty())
    detail::fail("solve needs a table, or times such as --times 0:0.1:10");
  const Problem problem(request);
  const Study& study = problem.study;
  Rows rows;
  std::vector<Expr> shown;
  for (const ModelFile::Kind kind : {ModelFile::Kind::state, ModelFile::Kind::observable}) {
    for (const ModelFile::Symbol& symbol : problem.file.symbols(kind)) {
      shown.push_back(symbol.value);
      for (int i = 0; i < symbol.value.size(); ++i)
        rows.columns.push_back(entry_name(symbol.name, i, symbol.value.size()));
    }
  }
  if (shown.empty()) detail::fail("{} has no state and no observable to print", request.model);
  const std::size_t count =
      request.times.empty() ? study.batch().outputs() : request.times.size() * study.groups().size();
  if (count * (rows.columns.size() + 1) > detail::table_limits::cells)
    detail::fail("{} rows of {} columns are more than the limit of {} cells", count, rows.columns.size() + 1,
                 detail::table_limits::cells);

  const Batch batch = request.times.empty() || problem.tables.empty()
                          ? study.batch()
                          : study.batch_at({request.times}, study.batch());
  const Prediction prediction =
      predict(problem.placed(), study.model().parameters(), batch, concat(shown), problem.options);
  for (std::size_t group = 0; group < study.groups().size(); ++group)
    add_group(rows, problem, prediction, group);
  const std::vector<std::string> warnings = warn_of_extrapolations(problem);
  request.json ? print(solution_json(study, rows, prediction, warnings)) : print_csv(study, rows);
  problem.check(prediction);
  require_finite(problem, rows);
  tell_error(prediction, "values");
}

void run_gradient(const Request& request) {
  const Problem problem(request);
  const Study& study = problem.study;
  Objective objective = problem.objective();
  const Evaluation result = objective.evaluate(objective.model().parameters());
  problem.check(result);
  tell_error(result, "loss");
  warn_of_extrapolations(problem);
  if (const std::size_t beyond = result.outputs_beyond_stop(); beyond > 0)
    say(fmt::format("warning: {} rows lie after a stop, and are left out", beyond));
  FittedValues gradient;
  for (const Block& block : problem.shared)
    gradient.shared[block.name] = result.by_parameters().values(block.name);
  for (std::size_t i = 0; i < study.groups().size(); ++i) {
    if (result.outcome(i).probe_dropped) say("warning: " + result.outcome(i).message());
    for (const ModelFile::Symbol& own : problem.own)
      gradient.groups[study.groups()[i].name][own.name] = result.of(own.value, i);
  }
  const ParameterMatrix hessian = request.hessian ? hessian_of(objective) : ParameterMatrix{};
  if (request.json) return print(gradient_json(problem, result, gradient, hessian));
  print(fmt::format("{:<24} {:.10g}\n", "loss", result.loss()));
  print_entries(problem, "", gradient.shared);
  for (const Study::Group& group : study.groups())
    print_entries(problem, group.name, gradient.groups[group.name]);
  print_hessian(problem, hessian);
}

void run_compare(const Request& request) {
  const Problem problem(request);
  Objective objective = problem.objective();
  const Parameters parameters = objective.model().parameters();
  problem.check(objective.value(parameters));
  ComparisonOptions options;
  if (request.rtol) options.tolerances = {*request.rtol};
  const SensitivityComparison comparison = compare_sensitivities(objective, parameters, options);
  print(request.json ? comparison_json(problem.study, comparison) : in_terms_of_options(comparison.report()));
}

void run_devices(const Request& request) {
  if (request.json) return print(devices_json());
  for (const DeviceInfo& info : devices()) {
    print(fmt::format("{:<8}{}, {:.1f} GiB\n", info.device.name(), info.name,
                      static_cast<double>(info.memory_bytes) / (1 << 30)));
  }
}

}  // namespace costate::cli
