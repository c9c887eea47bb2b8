// The command `fit`.
#include "src/cli/commands.hpp"
#include "src/cli/fit/earlier_fit.hpp"
#include "src/cli/fit/fingerprint.hpp"
#include "src/cli/fit/folder.hpp"
#include "src/cli/report/findings.hpp"
#include "src/cli/report/json.hpp"
#include "src/cli/report/report.hpp"
#include "src/cli/words.hpp"
#include "src/io/weights/weights.hpp"

namespace costate::cli {
namespace {

/// The names of the files that `results` gives, and that of fit.json.
std::set<std::string> result_names(const Problem& problem) {
  std::set<std::string> names{Folder::fit, Folder::report, Folder::parameters, Folder::predictions};
  if (!problem.request.test.paths.empty()) names.insert(Folder::test_predictions);
  for (const ModelFile::Net& net : problem.file.networks()) names.insert(Folder::weights(net.name));
  return names;
}

Files results(const Findings& findings) {
  const Problem& problem = findings.training.problem;
  Files files{{Folder::parameters, findings.parameters_csv()},
              {Folder::predictions, predictions_csv(findings.training)},
              {Folder::report, report_html(findings)}};
  if (findings.test) files[Folder::test_predictions] = predictions_csv(*findings.test);
  for (const ModelFile::Net& net : problem.file.networks())
    files[Folder::weights(net.name)] =
        detail::encode_weights(problem.study.model(), findings.training.parameters, {.only = net.name});
  return files;
}

std::vector<std::string> inputs_of(const Request& request) {
  std::vector<std::string> paths = request.data.paths;
  paths.insert(paths.end(), request.test.paths.begin(), request.test.paths.end());
  paths.push_back(request.model);
  if (!request.from.empty()) paths.push_back(fit_path(request.from));
  for (const auto& [name, path] : request.weights) paths.push_back(path);
  return paths;
}

}  // namespace

void run_fit(const Request& request) {
  Problem problem(request);
  const Study& study = problem.study;
  study.loss();
  if (study.groups().size() > 1 && problem.own.empty())
    say("All groups share the fitted values; --each NAME,... gives each its own.");
  // Faults in the test data should show before the fit, not after it.
  std::optional<Problem> test;
  if (!request.test.paths.empty()) {
    test.emplace(problem, study.values(study.model().parameters(), study.batch()));
    say("Test data:\n" + test->study.summary());
    test->study.loss();
  }
  std::optional<Folder> folder;
  if (!request.out.empty())
    folder.emplace(Folder::Plan{request.out, request.overwrite, fingerprint(problem), result_names(problem),
                                inputs_of(request)});

  Search found = search(problem, folder ? folder->checkpoints() : "");
  if (test) test.emplace(problem, study.values(found.fit.parameters, found.fit.batch));
  const Findings findings(problem, std::move(found), test ? &*test : nullptr);
  Files files = folder ? results(findings) : Files{};
  std::string json = fit_json(findings, files);
  // The result is printed first, so that a full disk does not lose it.
  print(request.json ? json : findings.text());
  if (request.json)
    for (const std::string& warning : findings.warnings) say("warning: " + warning);
  files[Folder::fit] = std::move(json);
  if (folder) folder->publish(files);
  say(folder ? "The report is " + (std::filesystem::path(request.out) / Folder::report).string()
             : "Nothing was saved: --out DIR writes these results and a report.");
  if (findings.is_poor && !findings.search.fit.ok())
    throw NumericalFailure("the fit failed: it could go no further, and is far from the data");
  if (findings.search.is_unmoved)
    throw NumericalFailure(
        "the fit failed: the gradient at the first guesses is zero, so they are unchanged. Try others with "
        "--set, or --starts 50");
}

}  // namespace costate::cli
