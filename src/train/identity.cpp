// Each word here is part of the checkpoint's format, and stays when an option or a message is renamed. A
// setting that a later release adds is written only where it differs from its default.
#include "src/train/identity.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>

#include "src/model/declarations.hpp"
#include "src/train/archive.hpp"

namespace costate::detail {
namespace {

/// " key=value", with the shortest digits that give the number back. The C++ standard fixes those.
std::string setting(std::string_view key, double value) {
  std::array<char, 32> digits{};
  std::to_chars(digits.data(), &digits.back(), value);
  return fmt::format(" {}={}", key, digits.data());
}

std::string text_of(const Adam& adam) {
  return "adam" + setting("rate", adam.rate) + setting("clip", adam.clip) +
         setting("weight_decay", adam.weight_decay) + setting("beta1", adam.beta1) +
         setting("beta2", adam.beta2) + setting("epsilon", adam.epsilon);
}

std::string text_of(const Lbfgs& lbfgs) { return "lbfgs" + setting("history", lbfgs.history); }

std::string text_of(const LevenbergMarquardt& marquardt) {
  return "marquardt" + setting("damping", marquardt.damping) + setting("tolerance", marquardt.tolerance);
}

std::string text_of(const Newton& newton) {
  return "newton" + setting("radius", newton.radius) + setting("tolerance", newton.tolerance);
}

std::string text_of(const Phase& phase, bool is_last) {
  std::string text = std::visit([](const auto& optimiser) { return text_of(optimiser); }, phase.optimiser);
  if (std::isfinite(phase.horizon)) text += setting("horizon", phase.horizon);
  if (phase.shooting.points > 0) {
    text += setting("points", phase.shooting.points) + setting("gap_weight", phase.gap_weight);
    text += " scales=" + Digest().add(phase.shooting.scales.values).text();
  }
  // The last phase alone may be given more iterations.
  return is_last ? text : text + setting("iterations", *phase.iterations);
}

}  // namespace

std::map<std::string, std::string> identity_of(const Objective& objective, const std::vector<Phase>& phases,
                                               const TrainOptions& options) {
  std::string parameters, layers, bounds, stages;
  for (const Declarations::Parameter& block : Declarations::of(objective.model()).parameters) {
    parameters +=
        fmt::format("{} size={}{}; ", block.name, block.values->size(), block.frozen ? " frozen" : "");
    if (!block.layers.empty()) layers += fmt::format("{}: {}; ", block.name, block.layers);
  }
  for (const Bound& bound : options.bounds)
    bounds += bound.name + setting("lower", bound.lower) + setting("upper", bound.upper) +
              (bound.log ? " log; " : "; ");
  for (const Phase& phase : phases) stages += text_of(phase, &phase == &phases.back()) + "; ";
  return {{"start", Digest().add(first_parameters(objective, options).values()).text()},
          {"data", digest_of(objective.batch())},
          {"validation", options.validation ? digest_of(*options.validation) : "none"},
          {"batch_size", std::to_string(options.batch_size)},
          {"seed", std::to_string(options.seed)},
          {"parameters", parameters},
          {"layers", layers},
          {"bounds", bounds},
          {"stages", stages}};
}

}  // namespace costate::detail
