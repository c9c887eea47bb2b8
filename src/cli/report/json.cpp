#include "src/cli/report/json.hpp"

#include <nlohmann/json.hpp>

#include "src/cli/fit/earlier_fit.hpp"
#include "src/cli/report/findings.hpp"
#include "src/cli/words.hpp"

namespace costate::cli {
namespace {

using Json = nlohmann::json;

std::string dump(Json json, int indent = 2) {
  json["format"] = json_format;
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json json_of(const NamedValues& values) {
  Json json = Json::object();
  for (const auto& [name, entries] : values)
    json[name] = entries.size() == 1 ? Json(entries[0]) : Json(entries);
  return json;
}

Json json_of(const std::map<std::string, NamedValues>& groups) {
  Json json = Json::object();
  for (const auto& [name, values] : groups) json[name] = json_of(values);
  return json;
}

Json json_of(const Problem& problem, const ParameterMatrix& matrix) {
  const std::vector<std::string> labels = problem.labels(matrix);
  Json json = Json::object();
  for (std::size_t i = 0; i < matrix.values.size(); ++i)
    json[labels[i / labels.size()]][labels[i % labels.size()]] = matrix.values[i];
  return json;
}

Json json_of(const Choices& choices) {
  Json json{{"method", name(choices.method)},
            {"backend", choices.backend == Backend::kernel ? "kernel" : "interpreter"}};
  if (choices.sensitivity) json["sensitivity"] = name(*choices.sensitivity);
  for (const Device device : choices.devices) json["devices"].push_back(device.name());
  return json;
}

Json json_of(const Assessment& assessment) {
  Json json{{"loss", assessment.loss},
            {"data", Json::array()},
            {"compared", Json::array()},
            {"notes", assessment.problem.study.notes()}};
  for (const Table& table : assessment.problem.tables) json["data"].push_back(table.name());
  for (std::size_t i = 0; i < assessment.scores.size(); ++i) {
    const Study::Comparison& comparison = assessment.problem.study.comparisons()[i];
    const Score& score = assessment.scores[i];
    json["compared"].push_back({{"name", comparison.name},
                                {"unit", comparison.unit},
                                {"cells", score.cells},
                                {"rmse", score.rmse},
                                {"r_squared", score.explained}});
  }
  return json;
}

}  // namespace

std::string solution_json(const Study& study, const Rows& rows, const Result& result,
                          const std::vector<std::string>& warnings) {
  Json json{{"t", rows.times}, {"values", Json::object()}, {"notes", study.notes()}, {"warnings", warnings}};
  std::replace(json["t"].begin(), json["t"].end(), Json(HUGE_VAL), Json("inf"));  // JSON has no such number.
  if (const std::optional<ErrorEstimate> error = result.error_estimate())
    json["error_estimate"] = {{"values", error->values}};
  if (!study.groups()[0].name.empty())
    for (const std::size_t group : rows.groups) json["group"].push_back(study.groups()[group].name);
  for (std::size_t i = 0; i < rows.columns.size(); ++i) {
    Json& column = json["values"][rows.columns[i]] = Json::array();
    for (std::size_t at = i; at < rows.values.size(); at += rows.columns.size())
      column.push_back(rows.values[at]);
  }
  return dump(std::move(json), -1);
}

std::string gradient_json(const Problem& problem, const Evaluation& evaluation, const FittedValues& gradient,
                          const ParameterMatrix& hessian) {
  Json json{{"notes", problem.study.notes()},
            {"loss", evaluation.loss()},
            {"gradient", json_of(gradient.shared)},
            {"group_gradient", json_of(gradient.groups)},
            {"solver", json_of(evaluation.choices())}};
  if (problem.request.hessian) json["hessian"] = json_of(problem, hessian);
  if (const std::optional<ErrorEstimate> error = evaluation.error_estimate())
    json["error_estimate"] = {{"loss", error->values}, {"gradient", error->derivatives}};
  return dump(std::move(json));
}

std::string comparison_json(const Study& study, const SensitivityComparison& comparison) {
  Json json{{"notes", study.notes()},
            {"reference", comparison.reference},
            {"reference_error", comparison.reference_error},
            {"automatic", name(comparison.automatic)},
            {"reason", in_terms_of_options(comparison.reason)}};
  for (const SensitivityComparison::Row& row : comparison.rows) {
    Json entry{{"sensitivity", row.sensitivity ? name(*row.sensitivity) : "differences"}, {"rtol", row.rtol}};
    entry.update(row.ok() ? Json{{"error", row.error},
                                 {"prepare_seconds", row.prepare_seconds},
                                 {"seconds", row.warm_seconds},
                                 {"host_bytes", row.host_bytes},
                                 {"device_bytes", row.device_bytes}}
                          : Json{{"failure", row.failure}});
    json["rows"].push_back(std::move(entry));
  }
  return dump(std::move(json));
}

std::string devices_json() {
  Json json;
  for (const DeviceInfo& info : devices())
    json["devices"].push_back(
        {{"device", info.device.name()}, {"name", info.name}, {"memory_bytes", info.memory_bytes}});
  return dump(std::move(json));
}

std::string fit_json(const Findings& findings, const Files& others) {
  const Problem& problem = findings.training.problem;
  const Fit& fit = findings.search.fit;
  const FittedValues values = problem.study.values(findings.training.parameters, fit.batch);
  FittedValues errors;
  for (const Estimate& estimate : findings.estimates) {
    NamedValues& named =
        estimate.group ? errors.groups[problem.study.groups()[*estimate.group].name] : errors.shared;
    named[estimate.parameter].push_back(estimate.error);
  }
  Json json = json_of(findings.training);
  json.update({{"version", costate_version()},
               {"command", findings.command()},
               {"model_text", problem.file.text()},
               {"parameters", json_of(values.shared)},
               {"group_parameters", json_of(values.groups)},
               {"standard_errors", json_of(errors.shared)},
               {"group_standard_errors", json_of(errors.groups)},
               {"covariance", json_of(problem, fit.covariance)},
               {"converged", fit.stop == StopReason::converged},
               {"warnings", findings.warnings},
               {"history", fit.history},
               {"solver", json_of(findings.search.choices)}});
  const std::vector<double>& atol = problem.options.atol.values;
  json["solver"].update({{"rtol", problem.options.rtol}, {"atol", atol.empty() ? Json() : Json(atol[0])}});
  json["error_estimate"] = {{"values", findings.search.error}};
  for (const Attempt& attempt : findings.search.attempts)
    json["attempts"].push_back({{"description", attempt.way}, {"loss", attempt.loss}});
  for (const auto& [name, origin] : values.networks) {
    Json& network = json["networks"][name] = {{"layers", origin.layers}};
    if (origin.range) network.update({{"input_low", origin.range->low}, {"input_high", origin.range->high}});
  }
  if (values.time_unit) json["time_unit"] = detail::name(*values.time_unit);
  if (values.first_date) json["first_date"] = values.first_date->text();
  for (const auto& [name, bytes] : others) json["files"][name] = digest_of(bytes);
  if (findings.test) json["test"] = json_of(*findings.test);
  return dump(std::move(json));
}

}  // namespace costate::cli
