#include "src/train/uncertainty.hpp"

#include <cmath>

namespace costate::detail {
namespace {

constexpr std::size_t most_rows = 500;
/// Of the products that a Hessian may take for this.
constexpr std::size_t most_directions = 200;

/// For each row of a matrix with these blocks, its place among the unknowns.
std::vector<std::size_t> places_of(const std::vector<Block>& blocks, const Unknowns& unknowns,
                                   const Parameters& point) {
  std::vector<std::size_t> places;
  for (const Block& block : blocks) {
    const std::size_t first = point.blocks()[unknowns.fitted().at(block.name)].offset;
    for (std::size_t i = 0; i < block.size; ++i) places.push_back(first + i);
  }
  return places;
}

/// The variance of a residual. With the true sigmas of a likelihood it is 1/2. The gaps of multiple shooting
/// make up for the segments' unknowns.
double noise_of(const NormalEquations& equations, double rank, const PhaseObjective& minimised,
                bool is_known) {
  const double freedom = static_cast<double>(equations.observed + minimised.starts()) - rank;
  return is_known ? 0.5 : freedom > 0 ? equations.observed_squares / freedom : HUGE_VAL;
}

/// `variance` takes a row.
void set_errors(const std::vector<Block>& blocks, const auto& variance, Fit& fit) {
  for (const Block& block : blocks) {
    for (std::size_t i = 0; i < block.size; ++i)
      fit.standard_errors[block.name].push_back(std::sqrt(variance(block.offset + i)));
  }
}

void from_residuals(const std::vector<Block>& blocks, PhaseObjective& minimised, const Parameters& point,
                    bool known_noise, Fit& fit) {
  std::string failure;
  const std::optional<NormalEquations> equations = minimised.linearise(point, failure);
  if (!equations) return;
  const std::vector<std::size_t> places = places_of(blocks, minimised.unknowns, point);
  const std::size_t rows = places.size() <= most_rows ? places.size() : 0;
  NormalEquations::Inverse inverse = equations->inverse(std::span(places).first(rows));
  const double noise = noise_of(*equations, inverse.rank, minimised, known_noise);
  const std::vector<double> slopes = minimised.bounds.slopes(minimised.bounds.values(point));
  const auto scaled = [&](double entry, std::size_t i, std::size_t j) {
    const double value = entry * noise * slopes[places[i]] * slopes[places[j]];
    return std::isfinite(value) ? value : i == j ? HUGE_VAL : NAN;
  };
  set_errors(
      blocks, [&](std::size_t i) { return scaled(inverse.diagonal[places[i]], i, i); }, fit);
  for (std::size_t i = 0; i < rows * rows; ++i) inverse.part[i] = scaled(inverse.part[i], i / rows, i % rows);
  if (rows > 0) fit.covariance = {blocks, std::move(inverse.part)};
}

/// Twice the variance of a residual if the loss is a sum of squares, and else 1.
double scale_of_loss(const Objective& objective, PhaseObjective& minimised, const Parameters& point) {
  if (!is_sum_of_squares(objective)) return 1;
  std::string failure;
  const std::optional<NormalEquations> equations = minimised.linearise(point, failure);
  return equations ? 2 * noise_of(*equations, equations->inverse({}).rank, minimised, false) : NAN;
}

void from_hessian(const Objective& objective, const std::vector<Block>& blocks, PhaseObjective& minimised,
                  const Parameters& point, bool known_noise, Fit& fit) {
  const std::vector<std::size_t> places = places_of(blocks, minimised.unknowns, point);
  const std::size_t rows = places.size();
  if (!minimised.is_unbroken() || rows > most_rows) return;
  Curvature curvature(objective);
  std::string failure;
  std::optional<ParameterMatrix> hessian = curvature.directions() <= most_directions
                                               ? curvature.hessian(fit.parameters, fit.batch, failure)
                                               : std::nullopt;
  if (!hessian) return;

  // A value on its bound is held there, which parts it from the others.
  Parameters free = point;
  free.set(std::vector(point.size(), 1.0));
  for (const double side : {-1.0, 1.0})
    minimised.bounds.clear_held(point, Parameters(point).set(std::vector(point.size(), side)), free);
  const std::vector<double> is_free = free.values();
  const auto is_held = [&](std::size_t i) {
    return is_free[places[i / rows]] * is_free[places[i % rows]] == 0;
  };
  for (std::size_t i = 0; i < rows * rows; ++i) {
    if (is_held(i)) hessian->values[i] = 0;
  }
  fit.covariance = hessian->inverse();
  const double scale = known_noise ? 1 : scale_of_loss(objective, minimised, point);
  std::vector<double>& values = fit.covariance.values;
  for (std::size_t i = 0; i < rows * rows; ++i)
    values[i] = is_held(i) ? NAN : std::isinf(values[i]) ? HUGE_VAL : scale * values[i];
  set_errors(
      blocks, [&](std::size_t i) { return values[i * rows + i]; }, fit);
}

}  // namespace

void find_uncertainty(const Objective& objective, const Phase& phase, PhaseObjective& minimised,
                      const Parameters& point, Fit& fit) {
  const std::vector<Block> blocks = fitted_blocks(objective.model(), fit.batch);
  if (const auto* marquardt = std::get_if<LevenbergMarquardt>(&phase.optimiser))
    from_residuals(blocks, minimised, point, marquardt->known_noise, fit);
  if (const auto* newton = std::get_if<Newton>(&phase.optimiser))
    from_hessian(objective, blocks, minimised, point, newton->known_noise, fit);
}

}  // namespace costate::detail
