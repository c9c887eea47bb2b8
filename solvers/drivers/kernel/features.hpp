// The search of features.hpp, for one member of an ensemble. Freestanding.
#pragma once

#include "solvers/control/features.hpp"
#include "solvers/drivers/kernel/member.hpp"

namespace costate::detail::ensemble {

/// The share of a trial step that can be taken. The states follow the cubic through its ends.
template <class M, class T = typename M::T>
COSTATE_PORTABLE T share_to_take(const Member<M>& member, const Step<M, M::width>& step,
                                 const Tolerance<M>& atol) {
  const double h = step.t_next - step.t;
  const auto state_at = [&](T s, int i) {
    const T rise = step.y1[i] - step.y0[i];
    const T early = step.h.value * step.k[0][i] - rise, late = rise - step.h.value * step.k[M::last][i];
    return step.y0[i] + s * (rise + (1 - s) * (early + s * (late - early)));
  };
  const auto may_hide = [&](T share) {
    T inputs[feature_inputs(M::live)], found[survey_results], hidden[M::first_input_row];
    write_feature_inputs(step.t, h, share, M::live, state_at, inputs);
    M::template survey<true>(static_cast<T>(step.t), step.y0, member.own, member.p, inputs, found);
    if (found[survey_excursions] > 0 || !(found[survey_rough] > 0)) return found[survey_excursions] > 0;
    M::template hidden<true>(static_cast<T>(step.t), step.y0, member.own, member.p, inputs, hidden);
    bool hides = false;
    COSTATE_EACH(i, M::first_input_row) {
      hides |= is_worth_a_step(hidden[i] * share * ::fabs(step.h.value), step.y0[i], step.y1[i], atol[i],
                               static_cast<T>(member.task.rtol), M::scales > 0);
    }
    return hides;
  };
  const double shortest = shortest_feature<T>(step.t, ::fabs(member.end - member.start));
  return share_without_features(may_hide, static_cast<T>(shortest / ::fabs(h)));
}

}  // namespace costate::detail::ensemble
