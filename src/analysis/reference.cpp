#include "src/analysis/reference.hpp"

namespace costate::detail {

Options tightened(Options options, const Result& run, double rtol) {
  options.compile = false;
  options.ensemble = {};
  options.probe = true;
  options.check = false;
  if (options.fixed_step > 0) return options;  // Fixed steps define the function, so they stay.
  const Method used = run.choices().method;
  options.method =
      used == Method::esdirk || used == Method::rosenbrock || used == Method::bdf || used == Method::idas
          ? Method::esdirk
          : Method::dop853;
  options.rtol = rtol;
  for (double& atol : options.atol.values) atol = std::min(1e8 * rtol * atol, rtol);
  options.max_steps = options.max_backward_steps = 0;
  return options;
}

}  // namespace costate::detail
