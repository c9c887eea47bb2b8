#include "solvers/output/result_data.hpp"

#include "solvers/drivers/kernel/task.hpp"
#include "src/model/vectors.hpp"

namespace costate::detail {

void ResultData::set_gradient(Parameters sum) {
  if (has_failed()) return;
  const std::string bad = Vectors::find_not_finite(sum);
  if (!bad.empty())
    fault = "in the gradient, " + bad + "; look for a root, power or logarithm at the edge of its domain";
  gradient = std::move(sum);
}

Totals ResultData::totals() const {
  if (spread) return spread->totals;
  if (resident) return resident->totals;
  Totals sum;
  for (const Outcome& outcome : outcomes) {
    sum.failed += outcome.ok() ? 0 : 1;
    sum.probes_dropped += outcome.probe_dropped ? 1 : 0;
    sum.stiff += outcome.stiff ? 1 : 0;
    sum.stopped += outcome.stopped ? 1 : 0;
    sum.stats += outcome.stats;
    sum.derivative_stats += outcome.derivative_stats;
  }
  return sum;
}

const ResultData& ResultData::fetched() const {
  if (!resident) return *this;
  std::call_once(members_fetched_, [&] {
    const std::size_t members = batch->count;
    const Buffer raw = transfer(resident->outcomes, Device::cpu());
    outcomes.resize(members);
    for (std::size_t i = 0; i < members; ++i) {
      const ensemble::MemberOutcome& own = static_cast<const ensemble::MemberOutcome*>(raw.data())[i];
      const bool implicit =
          own.stiff || ((choices.method == Method::esdirk || choices.method == Method::rosenbrock) &&
                        resident->totals.stiff == 0);
      const auto [steps, rejected, evaluations, events] = own.stats;
      outcomes[i] = {own.status,
                     own.pass,
                     own.probe_dropped,
                     own.stopped,
                     own.stiff,
                     own.time,
                     own.step,
                     {steps, rejected, evaluations, implicit ? steps + rejected : 0, events},
                     {own.backward_evaluations > 0 ? steps : 0, 0, own.backward_evaluations,
                      implicit ? own.backward_evaluations : 0}};
    }
    by_given = resident->by_given.values();
    by_span.resize(by_initial ? members : 0);
    for (std::size_t i = 0; i < by_span.size(); ++i)
      by_span[i] = {by_given[by_given.size() - 2 * members + i], by_given[by_given.size() - members + i]};
  });
  return *this;
}

std::span<const double> ResultData::host_states() const {
  if (states.device().is_cpu() && states.precision() == Precision::f64)
    return {static_cast<const double*>(states.data()), states.size()};
  std::call_once(states_fetched_, [&] { host_states_ = states.values(); });
  return host_states_;
}

}  // namespace costate::detail
