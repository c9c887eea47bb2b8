#include "src/backend/implicit/root_evaluator.hpp"

#include <algorithm>
#include <cmath>

#include "src/linear/find_root.hpp"

namespace costate::detail {
namespace {

Signature signature_of(const RootEquations& equations, std::vector<std::vector<Expr>> outputs, bool is_hot) {
  Signature signature{.inputs = {{equations.unknown}, {equations.arguments}}, .outputs = std::move(outputs)};
  signature.is_hot = is_hot;
  return signature;
}

}  // namespace

struct RootEvaluator::Iteration {
  void residual(const double* z, double* r, double* bound) const {
    owner.residual_.run(1, {z, arguments}, {r, bound});
  }

  void factor(const double* z) const {
    owner.jacobian_.run(1, {z, arguments}, {owner.entries_.data()});
    owner.factors_.factor({owner.entries_.data()});
  }

  void solve(double* x) const { owner.factors_.solve(std::array{Side{x}}, false); }

  RootEvaluator& owner;
  int size = static_cast<int>(owner.root_.size());
  const double* arguments = owner.given_.data() + size;
  double *guess = owner.work_.data(), *signs = guess + size, *counts = signs + size, *step = counts + size,
         *trial = step + size, *next = trial + size, *rounding = next + size;
};

RootEvaluator::RootEvaluator(const RootEquations& equations, Workspace& workspace, bool is_hot)
    : residual_(*equations.graph,
                signature_of(equations, {{equations.residual}, {equations.rounding}}, is_hot), workspace),
      jacobian_(*equations.graph, signature_of(equations, {{equations.jacobian.entries}}, is_hot), workspace),
      factors_(*equations.jacobian.pattern),
      given_(equations.unknown.size() + equations.arguments.size()),
      root_(equations.unknown.size()),
      entries_(equations.jacobian.entries.size()),
      work_(8 * root_.size()) {}

void RootEvaluator::run(std::size_t lanes, const double* guess, const double* arguments, double* roots) {
  const std::size_t size = root_.size();
  bool is_known = false;
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    for (std::size_t i = 0; i < given_.size(); ++i) {
      const double value = i < size ? guess[i * lanes + lane] : arguments[(i - size) * lanes + lane];
      is_known = is_known && given_[i] == value;
      given_[i] = value;
    }
    if (!is_known) {
      std::copy_n(given_.begin(), size, root_.begin());
      Iteration iteration{*this};
      RootFinder(iteration, root_.data()).run();
    }
    is_known = true;
    for (std::size_t i = 0; i < size; ++i) roots[i * lanes + lane] = root_[i];
  }
}

}  // namespace costate::detail
