#include "src/cli/report/scores.hpp"

#include <algorithm>
#include <cmath>
#include <costate/predict.hpp>

namespace costate::cli {
namespace {

/// The sum of the products of residuals that are neighbours in time.
double lagged_products(const Study& study, const std::vector<double>& residuals) {
  double sum = 0;
  std::size_t row = 0;
  for (const Study::Group& group : study.groups()) {
    std::vector<std::pair<double, double>> series;
    for (const double time : group.times)
      if (const double residual = residuals[row++]; !std::isnan(residual))
        series.emplace_back(time, residual);
    std::ranges::stable_sort(series, {}, &std::pair<double, double>::first);
    for (std::size_t i = 1; i < series.size(); ++i) sum += series[i - 1].second * series[i].second;
  }
  return sum;
}

Score score_of(const Problem& problem, const std::vector<double>& measured, std::vector<double> predicted,
               const std::vector<double>& sigmas) {
  const auto scaled = [&](double value) { return problem.request.logarithmic ? std::log(value) : value; };
  Score score{std::move(predicted), std::vector<double>(measured.size(), NAN)};
  double plain_squares = 0, squares = 0, mean = 0, spread = 0;
  for (std::size_t i = 0; i < measured.size(); ++i) {
    if (std::isnan(measured[i])) continue;
    if (std::isnan(score.predicted[i])) {
      ++score.unreached;
      continue;
    }
    const double value = scaled(measured[i]), from_mean = value - mean;
    score.residuals[i] = value - scaled(score.predicted[i]);
    squares += std::pow(score.residuals[i], 2);
    score.scatter += std::pow(score.residuals[i] / sigmas[i], 2);
    plain_squares += std::pow(measured[i] - score.predicted[i], 2);
    mean += from_mean / static_cast<double>(++score.cells);
    spread += from_mean * (value - mean);
  }
  score.rmse = std::sqrt(plain_squares / static_cast<double>(score.cells));
  score.scatter = std::sqrt(score.scatter / static_cast<double>(score.cells));
  score.explained = spread > 0 ? 1 - squares / spread : NAN;
  score.correlation = squares > 0 ? lagged_products(problem.study, score.residuals) / squares : 0;
  return score;
}

}  // namespace

std::vector<double> column(const std::vector<double>& rows, std::size_t index, std::size_t width) {
  std::vector<double> result;
  for (std::size_t at = index; at < rows.size(); at += width) result.push_back(rows[at]);
  return result;
}

std::vector<Score> score(const Problem& problem, const Parameters& parameters, const Batch& fitted) {
  return score(problem, parameters, fitted, problem.study.model(), problem.plain_options());
}

std::vector<Score> score(const Problem& problem, const Parameters& parameters, const Batch& fitted,
                         const Model& model, const Options& options) {
  const std::vector<Study::Comparison>& comparisons = problem.study.comparisons();
  if (comparisons.empty()) return {};
  std::vector<Expr> all;
  for (const Study::Comparison& comparison : comparisons)
    all.insert(all.end(), {comparison.predicted, comparison.sigma});
  const std::vector<double> values =
      predict(model, transfer(parameters, Device::cpu()), fitted, concat(all), options).values();
  std::vector<Score> scores;
  scores.reserve(comparisons.size());
  for (std::size_t i = 0; i < comparisons.size(); ++i)
    scores.push_back(score_of(problem, comparisons[i].measured, column(values, 2 * i, all.size()),
                              column(values, 2 * i + 1, all.size())));
  return scores;
}

}  // namespace costate::cli
