#include "src/cli/fit/accuracy.hpp"

#include <algorithm>
#include <cmath>

#include "src/cli/report/scores.hpp"
#include "src/engine/error_estimate.hpp"
#include "src/model/declarations.hpp"

namespace costate::cli {

Accuracy accuracy(const Problem& problem, const Parameters& parameters, const Batch& fitted) {
  const std::vector<Score> scores = score(problem, parameters, fitted);
  const std::vector<Score> tight =
      score(problem, parameters, fitted, detail::in_double(problem.study.model()),
            detail::much_tighter(problem.plain_options()));
  Accuracy result;
  for (std::size_t k = 0; k < scores.size(); ++k) {
    const std::vector<double>& measured = problem.study.comparisons()[k].measured;
    double error = 0, residuals = 0, data = 0;
    for (std::size_t i = 0; i < measured.size(); ++i) {
      const double residual = scores[k].residuals[i];
      if (std::isnan(residual)) continue;
      error =
          std::hypot(error, std::isnan(tight[k].residuals[i]) ? HUGE_VAL : residual - tight[k].residuals[i]);
      residuals = std::hypot(residuals, residual);
      data = std::hypot(data, problem.request.logarithmic ? 1 : measured[i]);
    }
    if (error > 0) result.error = std::max(result.error, error / std::max(data, residuals));
    result.is_enough = result.is_enough && error <= std::max(1e-3 * residuals, 1e-6 * data);
  }
  return result;
}

bool tighten(Problem& problem) {
  constexpr double factor = 0.01;
  Options& options = problem.options;
  const Parameters declared = problem.study.model().parameters();
  const bool has_float = std::ranges::count(declared.blocks(), Precision::f32, &Block::precision) > 0;
  if (options.fixed_step > 0 || factor * options.rtol < (has_float ? 1e-7 : 1e-13)) return false;
  options.rtol *= factor;
  for (double& atol : options.atol.values) atol *= factor;
  return true;
}

}  // namespace costate::cli
