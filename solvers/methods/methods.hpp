// Which tableau stands behind each of the public names of methods.
#pragma once

#include <cmath>
#include <cstdint>

#include "solvers/equations.hpp"
#include "solvers/methods/tableau.hpp"
#include "src/system/stepping.hpp"

namespace costate::detail {

/// Null for the methods of other libraries. The automatic method starts with this one.
const Tableau* tableau_of(Method method, bool fixed_step = false);

/// The function of tableau.hpp or rosenbrock.hpp that gives it.
inline std::string_view tableau_name(Method method, bool fixed_step) {
  return method == Method::esdirk && fixed_step ? "fixed_esdirk" : name(method);
}

/// The tableau of a stepping's method. Throws if that cannot take the steps that are asked of it.
const Tableau* tableau_of(const Stepping& stepping);

inline StepFacts facts_of(const Stepping& stepping) {
  return {.states = stepping.model_rows,
          .rows = static_cast<int>(stepping.atol.size()) - stepping.tangent_rows,
          .width = static_cast<int>(stepping.atol.size()),
          .fixed = stepping.step > 0,
          .has_max_step = std::isfinite(stepping.max_step),
          .detects_stiffness = stepping.kind == Method::automatic,
          .probes = stepping.probes,
          .probe_weight = stepping.probe_weight};
}

inline StepSettings settings_of(const Stepping& stepping) {
  // At a high order the error changes so fast from step to step that the usual margin loses a quarter of
  // them.
  const float safety = stepping.kind == Method::automatic && stepping.suits_high_order ? 0.76F : 0.9F;
  return {stepping.rtol, stepping.max_step,          stepping.extends ? SIZE_MAX : stepping.max_steps,
          safety,        stepping.stiffness_limit(), static_cast<float>(stepping.stable_limit())};
}

}  // namespace costate::detail
