#include "src/cli/report/report.hpp"

#include <fmt/core.h>

#include <cmath>

#include "src/cli/report/charts.hpp"
#include "src/cli/words.hpp"
#include "src/io/markup.hpp"

namespace costate::cli {
namespace {

using detail::escaped;

constexpr std::size_t most_estimates = 600;

constexpr const char* head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white; max-width: 76rem;
       margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25 }
h2 { font-size: 1.25rem; margin: 2.2rem 0 .5rem; border-bottom: 1px solid #ddd }
p { max-width: 48rem }
.warning { background: #fff4e0; border-left: 4px solid #b45309; padding: .5rem .8rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #e4e4e4 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
tr.doubtful { background: #fff4e0 }
.charts { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(min(100%, 22rem), 1fr)) }
figure { margin: 0; break-inside: avoid }
figcaption { font-weight: 600 }
svg { display: block; width: 100%; max-width: 32rem }
pre { background: #f5f5f5; padding: .7rem; font-size: .85rem; white-space: pre-wrap }
@media (max-width: 30rem) { table { font-size: .85rem } th, td { padding: .25rem .35rem } }
</style>
)";

/// A page in the making. All text that is given to it is escaped.
class Page {
 public:
  void add(const char* tag, std::string_view text, const char* attributes = "") {
    if (!text.empty()) html += fmt::format("<{0}{1}>{2}</{0}>\n", tag, attributes, escaped(text));
  }

  void begin_table(const std::vector<std::string>& headings) {
    html += "<div class='table'><table>\n";
    row(headings, false, "th");
  }
  void row(const std::vector<std::string>& cells, bool doubtful = false, const char* tag = "td") {
    html += doubtful ? "<tr class='doubtful'>" : "<tr>";
    for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    html += "</tr>\n";
  }
  void end_table() { html += "</table></div>\n"; }

  void add(const Charts& charts) {
    add("p", charts.omitted);
    html += "<div class='charts'>\n";
    for (const Chart& chart : charts.charts) {
      html += "<figure>";
      add("figcaption", chart.caption);
      html += chart.plot.svg(420, 300) + "</figure>\n";
    }
    html += "</div>\n";
  }

  std::string html = head;
};

std::string number(double value, int digits) {
  return std::isfinite(value) ? fmt::format("{:.{}g}", value, digits) : "\u2013";
}

void add_estimates(Page& page, const Findings& findings) {
  if (findings.estimates.empty()) return;
  page.add("h2", "Parameters");
  page.begin_table({"Parameter", "Value", "Standard error", "Start"});
  for (std::size_t i = 0; i < std::min(findings.estimates.size(), most_estimates); ++i) {
    const Estimate& estimate = findings.estimates[i];
    page.row({estimate.label + (estimate.remark.empty() ? "" : ": " + estimate.remark),
              number(estimate.value, 6), number(estimate.error, 2), number(estimate.start, 6)},
             !estimate.remark.empty());
  }
  page.end_table();
  if (findings.estimates.size() > most_estimates) page.add("p", "The others are in parameters.csv.");
  if (!findings.search.fit.standard_errors.empty())
    page.add("p", fmt::format("The true value lies within two standard errors about 95% of the time, if the "
                              "model is right and the errors of the measurements are independent and {}.",
                              findings.training.problem.study.is_likelihood()
                                  ? "as its 'match' lines say"
                                  : "of one size in all groups and columns"));
}

void add_comparison(Page& page, const Assessment& assessment) {
  page.begin_table({"Compared", "Values", "RMSE", "R\u00B2"});
  for (std::size_t i = 0; i < assessment.scores.size(); ++i) {
    const Study::Comparison& comparison = assessment.problem.study.comparisons()[i];
    const Score& score = assessment.scores[i];
    page.row({comparison.name, std::to_string(score.cells), number(score.rmse, 4) + ' ' + comparison.unit,
              number(score.explained, 4)});
  }
  page.end_table();
  page.html += "<br>\n";
  page.add(fit_charts(assessment));
}

void add_search(Page& page, const Search& search) {
  page.add("h2", "The search");
  page.begin_table({"Fitted", "Loss", ""});
  for (std::size_t i = 0; i < search.attempts.size(); ++i) {
    const Attempt& attempt = search.attempts[i];
    page.row({attempt.way, number(attempt.loss, 8),
              i == search.best              ? "kept"
              : std::isfinite(attempt.loss) ? ""
                                            : "failed"});
  }
  page.end_table();
  page.add("p",
           "The curve is that of the attempt that was kept. It can jump where a stage takes in more data.");
  page.add(loss_charts(search.fit));
}

void add_recipe(Page& page, const Findings& findings) {
  const Problem& problem = findings.training.problem;
  const Choices& choices = findings.search.choices;
  const std::vector<double>& atol = problem.options.atol.values;
  page.add("h2", "How to repeat it");
  page.add("pre", findings.command());
  page.add("p", fmt::format("costate {}, method {}, rtol {:.3g}, atol {}, on {}.", costate_version(),
                            name(choices.method), problem.options.rtol,
                            atol.empty() ? "automatic" : fmt::format("{:.3g}", atol[0]),
                            choices.devices.empty() ? "cpu" : choices.devices.back().name()));
  page.add("h3", problem.file.name());
  page.add("pre", problem.file.text());
  page.add("h3", "What was read");
  page.add("pre", problem.study.summary());
  if (findings.test) page.add("pre", findings.test->problem.study.summary());
}

}  // namespace

std::string report_html(const Findings& findings) {
  const Assessment& training = findings.training;
  const Problem& problem = training.problem;
  const auto file_name = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
  const std::string title =
      fmt::format("{} fitted to {}", file_name(problem.file.name()),
                  problem.tables.size() == 1 ? file_name(problem.tables[0].name())
                                             : fmt::format("{} tables", problem.tables.size()));
  Page page;
  page.add("title", title);
  page.add("h1", title);
  page.add("p",
           fmt::format("The loss is {:.8g}: {}.{}", training.loss,
                       problem.study.is_likelihood() ? "the negative log-likelihood"
                       : problem.request.logarithmic ? "the sum of the squared residuals of the logarithms"
                                                     : "the sum of the squared residuals",
                       findings.search.fit.stop == StopReason::converged && !findings.is_poor
                           ? " The fit has converged."
                           : ""));
  for (const std::string& warning : findings.warnings) page.add("p", warning, " class='warning'");
  add_estimates(page, findings);
  page.add("h2", "Data and fit");
  add_comparison(page, training);
  if (findings.test) {
    page.add("h2", "Test data");
    page.add("p", fmt::format("The fit has not seen these data. Their loss is {}.",
                              number(findings.test->loss, 8)));
    add_comparison(page, *findings.test);
  }
  page.add("h2", "Residuals");
  page.add("p",
           "They should scatter evenly about zero. A wave, a trend or a funnel means that the model misses "
           "something.");
  page.add(residual_charts(training));
  for (const auto& net : detail::Translation::of(problem.file).networks) {
    page.add("h2", "The network " + net.name);
    page.add("p", "The data say nothing about it away from the points.");
    page.add(network_charts(training, net));
  }
  add_search(page, findings.search);
  add_recipe(page, findings);
  return page.html + "</html>\n";
}

}  // namespace costate::cli
