#include "src/cli/fit/curvature.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace costate::cli {
namespace {

using Matrix = std::vector<std::vector<double>>;

constexpr std::size_t most_unknowns = 200;

/// The diagonal of the inverse, by Gauss-Jordan sweeps of the matrix scaled to a unit diagonal. A pivot that
/// is lost in the error of the differences marks a flat direction, and all that it moves is infinite.
std::vector<double> variances(Matrix a) {
  const std::size_t n = a.size();
  std::vector<double> scales(n), result(n, HUGE_VAL);
  for (std::size_t i = 0; i < n; ++i) scales[i] = a[i][i] > 0 ? 1 / std::sqrt(a[i][i]) : 0;
  for (std::size_t i = 0; i < n; ++i)
    for (std::size_t j = 0; j <= i; ++j) a[i][j] = a[j][i] = scales[i] * scales[j] * (a[i][j] + a[j][i]) / 2;
  std::vector<std::size_t> flat;
  for (std::size_t k = 0; k < n; ++k) {
    const double pivot = a[k][k];
    if (!(pivot > 1e-5)) {
      flat.push_back(k);
      continue;
    }
    a[k][k] = 1;
    for (double& entry : a[k]) entry /= pivot;
    for (std::size_t i = 0; i < n; ++i) {
      if (i == k) continue;
      const double factor = std::exchange(a[i][k], 0);
      for (std::size_t j = 0; j < n; ++j) a[i][j] -= factor * a[k][j];
    }
  }
  for (std::size_t i = 0; i < n; ++i) {
    if (std::ranges::none_of(flat, [&](std::size_t k) { return k == i || std::abs(a[i][k]) > 1e-2; }))
      result[i] = a[i][i] * scales[i] * scales[i];
  }
  return result;
}

/// The gradient as a function of the fitted values by name, the groups' own among them.
class Slopes {
 public:
  Slopes(const Problem& problem, Objective& objective, const Fit& fit)
      : problem_(problem), objective_(objective), fit_(fit) {}

  NamedValues fitted() const {
    NamedValues values;
    for (const Block& block : problem_.shared) values[block.name] = fit_.parameters.values(block.name);
    for (const ModelFile::Symbol& own : problem_.own) values[own.name] = fit_.batch.values(own.value);
    return values;
  }

  /// Empty if the solve fails.
  NamedValues at(const NamedValues& values) const {
    Parameters parameters = fit_.parameters;
    Batch batch = fit_.batch;
    for (const Block& block : problem_.shared) parameters.set(block.name, values.at(block.name));
    for (const ModelFile::Symbol& own : problem_.own) batch.set(own.value, values.at(own.name));
    objective_.set_batch(batch);
    const Evaluation result = objective_.evaluate(parameters);
    NamedValues slopes;
    if (!result.ok()) return slopes;
    for (const Block& block : problem_.shared) slopes[block.name] = result.by_parameters().values(block.name);
    for (const ModelFile::Symbol& own : problem_.own)
      for (std::size_t member = 0; member < batch.members(); ++member)
        for (const double slope : result.of(own.value, member)) slopes[own.name].push_back(slope);
    return slopes;
  }

 private:
  const Problem& problem_;
  Objective& objective_;
  const Fit& fit_;
};

/// Fitted numbers, each with its place among the values of its name.
using Entries = std::vector<std::pair<Bound, std::size_t>>;

/// By central differences, or empty if a solve fails. The step is a small part of the distance over which the
/// loss rises by one, since a value such as a date says nothing of its own scale.
std::vector<double> hessian_row(const Slopes& slopes, const Entries& free, std::size_t which, double start) {
  const auto& [bound, index] = free[which];
  NamedValues point = slopes.fitted();
  double& moved = point[bound.name][index];
  const double value = moved, size = std::max(std::abs(value), std::abs(start));
  const double longest = 1e-3 * (size > 0 ? size : 1);
  std::vector<double> row;
  double step = 1e-3 * longest;
  for (int round = 0; round < 6; ++round) {
    const double high = moved = std::min(value + step, bound.upper);
    const NamedValues above = slopes.at(point);
    const double low = moved = std::max(value - step, bound.lower);
    const NamedValues below = slopes.at(point);
    if (above.empty() || below.empty()) break;
    row.clear();
    for (const auto& [other, i] : free)
      row.push_back((above.at(other.name)[i] - below.at(other.name)[i]) / (high - low));
    const double wanted = std::min(0.01 / std::sqrt(std::abs(row[which])), longest);
    if (wanted < 3 * step && step < 3 * wanted) break;
    step = wanted;
  }
  return row;
}

}  // namespace

NamedValues errors_from_curvature(const Problem& problem, Objective& objective, const Fit& fit) {
  if (!problem.study.is_likelihood() || !fit.ok()) return {};
  const Slopes slopes(problem, objective, fit);
  const NamedValues fitted = slopes.fitted();
  NamedValues errors;
  Entries free;
  for (const auto& [name, values] : fitted) {
    errors[name].assign(values.size(), NAN);
    const Bound bound = problem.bound(name);
    for (std::size_t i = 0; i < values.size(); ++i)
      if (values[i] > bound.lower && values[i] < bound.upper) free.emplace_back(bound, i);
  }
  if (free.size() > most_unknowns) return {};

  const Parameters declared = problem.study.model().parameters();
  Matrix hessian;
  for (std::size_t i = 0; i < free.size(); ++i) {
    const std::vector<double> first = declared.values(free[i].first.name);
    if (hessian.emplace_back(hessian_row(slopes, free, i, first[free[i].second % first.size()])).empty())
      return {};
  }
  const std::vector<double> found = variances(std::move(hessian));
  for (std::size_t i = 0; i < free.size(); ++i)
    errors[free[i].first.name][free[i].second] = std::sqrt(found[i]);
  return errors;
}

}  // namespace costate::cli
