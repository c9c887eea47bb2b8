#include "solvers/methods/methods.hpp"

#include "solvers/methods/rosenbrock.hpp"
#include "src/base/fail.hpp"

namespace costate::detail {

namespace {

template <auto Make>
constexpr auto stored = Make();

}  // namespace

const Tableau* tableau_of(Method method, bool fixed_step) {
  switch (method) {
    case Method::tsit5: return &stored<tsit5>;
    case Method::dopri5: return &stored<dopri5>;
    case Method::dop853: return &stored<dop853>;
    case Method::rk4: return &stored<rk4>;
    case Method::esdirk: return fixed_step ? &stored<fixed_esdirk> : &stored<esdirk>;
    case Method::rosenbrock: return &stored<rosenbrock>;
    default: return nullptr;
  }
}

const Tableau* tableau_of(const Stepping& stepping) {
  const Tableau* method = tableau_of(stepping.first_method(), stepping.step > 0);
  if (method != nullptr && stepping.step == 0 && method->error[0] == 0)
    fail("{} has no error estimate: set Options::fixed_step, or use tsit5", name(stepping.kind));
  return method;
}

}  // namespace costate::detail
