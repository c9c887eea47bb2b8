#include "solvers/linear/newton_matrix.hpp"

#include <algorithm>

#include "src/system/stiff_terms.hpp"

namespace costate::detail {
namespace {

/// With up to this many states, a whole matrix costs less than the further iterations of a rough one.
constexpr int most_states_with_networks = 40;

}  // namespace

StageEquations rough_equations(const StageEquations& equations, const Options& options) {
  const bool keeps_networks = options.linear_solver != LinearSolver::automatic || options.preconditioner ||
                              equations.size() <= most_states_with_networks;
  StageEquations rough = equations;
  rough.rates = stiff_terms(equations.rates, keeps_networks ? std::vector<Expr>() : equations.system.weights);
  // A constraint keeps all its terms, since there is nothing else on its diagonal.
  for (int i = 0, row = 0; row < rough.size(); row += rough.states[i++].size()) {
    if (std::ranges::count(std::span(rough.mass).subspan(row, rough.states[i].size()), 0) > 0)
      rough.rates[i] = equations.rates[i];
  }
  return rough;
}

NewtonMatrix::NewtonMatrix(StageEquations equations, const Options& options)
    : equations_(std::move(equations)), options_(options) {
  const StageEquations rough = rough_equations(equations_, options);
  is_rough_ = !std::ranges::equal(rough.rates, equations_.rates, same);
  first_ = linear_system(rough, options);
}

void NewtonMatrix::linearise(const Points& points) {
  const std::size_t lanes = points.lanes;
  uses_whole_.resize(std::max(uses_whole_.size(), lanes));
  first_->linearise(points);
  if (!is_rough_) return;
  has_whole_jacobian_ = false;
  t_.assign(points.t, points.t + lanes);
  y_.assign(points.y, points.y + lanes * equations_.system.rows);
  context_.assign(points.context, points.context + lanes * equations_.system.context_rows);
}

void NewtonMatrix::factor(int lane, double gamma, bool whole) {
  first_->factor(lane, gamma);
  uses_whole_[lane] = whole && is_rough_ ? 1 : 0;
  if (uses_whole_[lane] == 0) return;
  if (!whole_) whole_ = linear_system(equations_, options_, first_.get());
  if (!has_whole_jacobian_)
    whole_->linearise({static_cast<int>(t_.size()), t_.data(), y_.data(), context_.data()});
  has_whole_jacobian_ = true;
  whole_->factor(lane, gamma);
}

}  // namespace costate::detail
