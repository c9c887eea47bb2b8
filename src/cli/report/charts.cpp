#include "src/cli/report/charts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <costate/predict.hpp>
#include <numeric>

#include "src/cli/words.hpp"

namespace costate::cli {
namespace {

using Numbers = std::vector<double>;

constexpr std::size_t most_charts = 36, most_points = 3000, curve_points = 400;

std::string with_unit(const std::string& name, const std::string& unit) {
  return unit.empty() ? name : fmt::format("{} ({})", name, unit);
}

/// The pairs that are finite, in the order of x, and thinned evenly to `most_points`.
std::pair<Numbers, Numbers> drawn(std::span<const double> x, std::span<const double> y) {
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < x.size(); ++i)
    if (std::isfinite(x[i]) && std::isfinite(y[i])) order.push_back(i);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return x[i]; });
  std::pair<Numbers, Numbers> result;
  const std::size_t count = std::min(order.size(), most_points);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t at = order[count > 1 ? i * (order.size() - 1) / (count - 1) : 0];
    result.first.push_back(x[at]);
    result.second.push_back(y[at]);
  }
  return result;
}

std::string thinning(std::size_t points) {
  return points > most_points ? fmt::format("A chart shows at most {} points, evenly chosen. ", most_points)
                              : "";
}

/// One group's rows of one comparison.
struct Panel {
  std::size_t group, comparison, first_row;
  double misfit;  ///< Its mean squared residual, relative to that of all groups.
};

/// All that have data, or else those that fit worst.
std::vector<Panel> choose_panels(const Assessment& assessment, std::string& omitted) {
  const Study& study = assessment.problem.study;
  std::vector<Panel> panels;
  for (std::size_t k = 0; k < assessment.scores.size(); ++k) {
    const std::size_t first_panel = panels.size();
    double total = 0;
    for (std::size_t g = 0, row = 0; g < study.groups().size(); ++g) {
      Panel panel{g, k, row, 0};
      std::size_t cells = 0;
      for (; row < panel.first_row + study.groups()[g].times.size(); ++row) {
        cells += std::isnan(study.comparisons()[k].measured[row]) ? 0 : 1;
        panel.misfit += std::fmax(std::pow(assessment.scores[k].residuals[row], 2), 0);
      }
      if (cells == 0) continue;
      total += panel.misfit /= static_cast<double>(cells);
      panels.push_back(panel);
      if (omitted.empty()) omitted = thinning(cells);
    }
    for (std::size_t i = first_panel; i < panels.size() && total > 0; ++i) panels[i].misfit /= total;
  }
  if (panels.size() > most_charts) {
    omitted +=
        fmt::format("Of {} charts, these are the {} with the largest residuals.", panels.size(), most_charts);
    std::ranges::stable_sort(panels, std::greater(), &Panel::misfit);
    panels.resize(most_charts);
  }
  std::ranges::stable_sort(panels, {}, &Panel::group);
  return panels;
}

/// Times for a smooth curve in each group that is shown. They include its rows, where a dose may act.
std::vector<Numbers> curve_times(const Study& study, const std::vector<Panel>& panels) {
  std::vector<Numbers> times;
  for (const Study::Group& group : study.groups()) times.push_back({group.start});
  for (const Panel& panel : panels) {
    const Study::Group& group = study.groups()[panel.group];
    Numbers& own = times[panel.group] = spanning_times(group.start, group.times, curve_points);
    if (group.times.size() <= most_points) own.insert(own.end(), group.times.begin(), group.times.end());
  }
  return times;
}

/// A network's outputs for each row of `inputs`.
Numbers evaluate(const Assessment& assessment, const ModelFile::Net& net, const Numbers& inputs) {
  const Study& study = assessment.problem.study;
  Model model = study.model();
  const Expr matrix = model.array(inputs, {static_cast<int>(inputs.size()) / net.inputs, net.inputs});
  std::vector<Numbers> starts(study.groups().size());
  starts[0] = {study.groups()[0].start};
  return predict(model, assessment.parameters, study.batch_at(starts, assessment.batch), net.network(matrix),
                 assessment.problem.plain_options())
      .values(0);
}

}  // namespace

Charts fit_charts(const Assessment& assessment) {
  const Study& study = assessment.problem.study;
  Charts result;
  const std::vector<Panel> panels = choose_panels(assessment, result.omitted);
  const std::vector<Numbers> times = curve_times(study, panels);
  const Batch dense = study.batch_at(times, assessment.batch);
  std::map<std::size_t, Prediction> curves;
  for (const Panel& panel : panels) {
    const Study::Group& group = study.groups()[panel.group];
    const Study::Comparison& comparison = study.comparisons()[panel.comparison];
    const auto own = [&](const Numbers& all) {
      return std::span(all).subspan(panel.first_row, group.times.size());
    };
    Plot plot("", with_unit(study.time_name(), study.time_unit()),
              with_unit(comparison.name, comparison.unit));
    const auto [when, measured] = drawn(group.times, own(comparison.measured));
    plot.points("measured", when, measured);
    if (comparison.needs_rows) {
      Numbers predicted;
      for (std::size_t row = panel.first_row; predicted.size() < group.times.size(); ++row)
        predicted.push_back(
            std::isnan(comparison.measured[row]) ? NAN : assessment.scores[panel.comparison].predicted[row]);
      const auto [x, y] = drawn(group.times, predicted);
      plot.line("model, at the rows", x, y);
    } else {
      if (!curves.contains(panel.comparison))
        curves.emplace(panel.comparison, predict(study.model(), assessment.parameters, dense,
                                                 comparison.predicted, assessment.problem.plain_options()));
      const auto [x, y] = drawn(times[panel.group], curves.at(panel.comparison).values(panel.group));
      plot.line("model", x, y);
    }
    result.charts.push_back(
        {group.name.empty() ? comparison.name : fmt::format("{}, group {}", comparison.name, group.name),
         plot});
  }
  return result;
}

Charts residual_charts(const Assessment& assessment) {
  const Study& study = assessment.problem.study;
  Numbers times;
  for (const Study::Group& group : study.groups())
    times.insert(times.end(), group.times.begin(), group.times.end());
  Charts result;
  for (std::size_t k = 0; k < std::min(assessment.scores.size(), most_charts / 2); ++k) {
    const Study::Comparison& comparison = study.comparisons()[k];
    const Score& score = assessment.scores[k];
    const auto add = [&](const char* against, const std::string& label, const Numbers& values) {
      const auto [x, y] = drawn(values, score.residuals);
      if (x.empty()) return;
      Plot plot("", label,
                assessment.problem.request.logarithmic ? "ln(measured / model)"
                                                       : with_unit("measured - model", comparison.unit));
      plot.points("residual", x, y).line("zero", {x.front(), x.back()}, {0, 0});
      result.charts.push_back({fmt::format("{}, against {}", comparison.name, against), plot});
    };
    add("time", with_unit(study.time_name(), study.time_unit()), times);
    add("the model's value", with_unit(comparison.name, comparison.unit), score.predicted);
    if (result.omitted.empty()) result.omitted = thinning(score.cells);
  }
  if (assessment.scores.size() > most_charts / 2)
    result.omitted += fmt::format("Only the first {} columns are shown.", most_charts / 2);
  return result;
}

Charts loss_charts(const Fit& fit) {
  Numbers iterations(fit.history.size());
  std::iota(iterations.begin(), iterations.end(), 0);
  const auto [x, y] = drawn(iterations, fit.history);
  Plot plot("", "iteration", "loss");
  plot.line("loss", x, y);
  if (x.size() < 50) plot.points("loss", x, y);
  if (const auto [least, most] = std::ranges::minmax(y); least > 0 && most > 30 * least)
    plot.logarithmic(false, true);
  return {{{"The loss after each iteration", plot}}, ""};
}

Charts network_charts(const Assessment& assessment, const detail::modelfile::CalledNet& net) {
  const Study& study = assessment.problem.study;
  const std::size_t inputs = net.inputs, outputs = net.outputs;
  if (inputs > 1000) return {{}, "It is not drawn, since it has over 1000 inputs."};
  Numbers met_in, met_out;  // At the rows of the data, in all calls.
  for (const auto& call : net.calls) {
    for (const auto& [expr, met] : {std::pair(call.input, &met_in), {call.output, &met_out}}) {
      const Numbers values = predict(study.model(), assessment.parameters, assessment.batch, expr,
                                     assessment.problem.plain_options())
                                 .values();
      met->insert(met->end(), values.begin(), values.end());
    }
  }
  Numbers medians, lows, highs;
  for (std::size_t i = 0; i < inputs; ++i) {
    const Numbers values = column(met_in, i, inputs), sorted = drawn(values, values).first;
    if (sorted.empty()) return {{}, "It is not drawn, since its inputs have no values apart from the rows."};
    medians.push_back(sorted[sorted.size() / 2]);
    lows.push_back(sorted.front());
    highs.push_back(sorted.back());
  }

  constexpr std::size_t most = 4;
  Charts result{{},
                std::max(inputs, outputs) > most ? "Only its first four inputs and outputs are shown." : ""};
  for (std::size_t i = 0; i < std::min(inputs, most); ++i) {
    const Numbers sweep = linspace(lows[i], highs[i], 100);
    Numbers rows;
    for (const double value : sweep)
      for (std::size_t j = 0; j < inputs; ++j) rows.push_back(j == i ? value : medians[j]);
    const Numbers swept = evaluate(assessment, net, rows);
    const std::vector<std::string>& labels = net.calls[0].labels;
    const std::string input =
        net.calls.size() == 1 && !labels.empty() ? labels[i] : fmt::format("input {}", i);
    for (std::size_t o = 0; o < std::min(outputs, most); ++o) {
      const std::string output = entry_name(net.name, o, outputs);
      const auto [x, y] = drawn(column(met_in, i, inputs), column(met_out, o, outputs));
      Plot plot("", input, output);
      plot.points("at the data's times", x, y)
          .line(inputs > 1 ? "others at median" : "function", sweep, column(swept, o, outputs));
      result.charts.push_back({fmt::format("{} against {}", output, input), plot});
    }
  }
  return result;
}

}  // namespace costate::cli
