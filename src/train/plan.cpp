#include "src/train/plan.hpp"

#include <array>

#include "src/base/fail.hpp"
#include "src/model/declarations.hpp"
#include "src/train/optimisers/minimiser.hpp"
#include "src/train/shooting/shooting.hpp"

namespace costate::detail {

std::string Phase::label() const {
  constexpr std::array names{"Adam", "L-BFGS", "Levenberg-Marquardt", "Newton"};
  std::string text = names.at(optimiser.index());
  if (std::isfinite(horizon)) text += fmt::format(", horizon {}", horizon);
  if (shooting.points > 0)
    text += fmt::format(", segments of {} points, gap weight {:.3g}", shooting.points, gap_weight);
  return text;
}

std::vector<Phase> plan(const Objective& objective, const std::vector<costate::Stage>& stages,
                        const TrainOptions& options) {
  if (stages.empty()) fail("train: there are no stages");
  if (options.patience < 0) fail("train: the patience is {}; it must not be negative", options.patience);
  if (options.patience > 0 && !options.validation) fail("train: patience needs a validation batch");
  if (!(options.checkpoint.seconds >= 0))
    fail("train: checkpoints cannot be {} seconds apart", options.checkpoint.seconds);

  std::vector<Phase> phases;
  for (int i = 0; i < std::ssize(stages); ++i) {
    costate::Stage stage = stages[i];
    stage.iterations = stage.iterations.value_or(options.iterations);
    if (*stage.iterations < 0) fail("train: {} iterations were asked for", *stage.iterations);
    if (!(stage.horizon > 0)) fail("train: the horizon is {}; it must be positive", stage.horizon);
    if (stage.shooting.points != 0) check_shooting(objective, stage.shooting);
    // Making these is what checks them.
    make_minimiser(stage.optimiser, {}, *stage.iterations, {}, {});
    if (std::holds_alternative<LevenbergMarquardt>(stage.optimiser)) const Residuals residuals(objective);
    for (const double weight : stage.shooting.points > 0 ? stage.shooting.gap_weights : std::vector{0.0})
      phases.push_back({stage, i, static_cast<int>(phases.size()), weight});
  }
  return phases;
}

Parameters first_parameters(const Objective& objective, const TrainOptions& options) {
  const Model& model = objective.model();
  Parameters shared = options.start.size() == 0
                          ? model.parameters()
                          : Vectors::placed("train", options.start, Declarations::of(model).layout());
  Vectors::require_finite("train: at the start", shared);
  return shared;
}

}  // namespace costate::detail
