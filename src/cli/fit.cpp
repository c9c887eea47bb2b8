// The command `fit`.
#include <costate/weights.hpp>

#include "src/cli/commands.hpp"
#include "src/cli/findings.hpp"
#include "src/cli/folder.hpp"
#include "src/cli/json.hpp"
#include "src/cli/report.hpp"
#include "src/cli/words.hpp"
#include "src/device/fail.hpp"
#include "src/device/files.hpp"

namespace costate::cli {
namespace {

/// Differs between fits that must not share checkpoints.
std::string fingerprint(const Problem& problem) {
  std::size_t hash = 0;
  const auto add = [&](std::string_view text) {
    hash = hash * 1000003 + std::hash<std::string_view>()(text);
  };
  add(costate_version());
  add(problem.file.text());
  for (const std::string& word : std::span(problem.request.words).subspan(1))
    if (word != "--overwrite" && word != "--json") add(word);
  for (const double value : problem.study.model().parameters().values()) add(csv_number(value));
  for (const Table& table : problem.tables)
    for (std::size_t row = 0; row < table.rows(); ++row)
      for (std::size_t column = 0; column < table.columns(); ++column) add(table.text(row, column));
  return fmt::format("{:016x}", hash);
}

void write_results(Folder& folder, const Findings& findings) {
  const Problem& problem = findings.training.problem;
  const auto write = [&](const char* name, const std::string& text) {
    detail::write_atomically(folder.draft(name), text);
  };
  write(fit_file, fit_json(findings));
  write(Folder::parameters, findings.parameters_csv());
  write(Folder::predictions, predictions_csv(findings.training));
  if (findings.test) write(Folder::test_predictions, predictions_csv(*findings.test));
  for (const ModelFile::Net& net : problem.file.networks())
    save_weights(problem.study.model(), findings.training.parameters, folder.draft(Folder::weights(net.name)),
                 {.only = net.name});
  write(Folder::report, report_html(findings));
  folder.publish();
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
  if (!request.out.empty()) folder.emplace(request.out, request.overwrite, fingerprint(problem));

  Search found = search(problem, folder ? folder->checkpoints() : "");
  if (test) test.emplace(problem, study.values(found.fit.parameters, found.fit.batch));
  const Findings findings(problem, std::move(found), test ? &*test : nullptr);
  // The result is printed first, so that a full disk does not lose it.
  print(request.json ? fit_json(findings) : findings.text());
  if (request.json)
    for (const std::string& warning : findings.warnings) say("warning: " + warning);
  if (folder) write_results(*folder, findings);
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
