#include "src/engine/steady/solve_curvature.hpp"

#include "src/engine/directions.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

SolveCurvature::SolveCurvature(Model relaxation, const Options& options) : model_(std::move(relaxation)) {
  std::vector<Expr> states;
  for (const Declarations::State& state : Declarations::of(model_).states) states.push_back(state.symbol);
  weights_ = model_.feature("(weights)", {rows_of(states), 1});
  add_direction(model_);
  const Batch batch = Batch({1.0}).set(weights_, {});
  engine_.emplace(model_, *BatchData::of(batch), Loss{.final = dot(weights_, concat(states))}, options);
}

bool SolveCurvature::product(double time, External::In both, External::In weights, External::Out result) {
  const Batch batch = Batch({time}).set(weights_, {weights.begin(), weights.end()});
  const Parameters parameters = model_.parameters().set(both);
  const auto gradient = Results::make<Gradient>(
      engine_->run({Job::gradient, "steady state", parameters, BatchData::of(batch)}));
  if (gradient.ok()) std::copy_n(gradient.by_parameters().values().begin(), result.size(), result.begin());
  return gradient.ok();
}

}  // namespace costate::detail
