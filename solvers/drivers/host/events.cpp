#include "solvers/drivers/host/events.hpp"
#include "solvers/drivers/prepared_model.hpp"

#include <algorithm>

namespace costate::detail {
namespace {

Signature with_inputs(Signature signature, const std::vector<Expr>& inputs) {
  signature.inputs.push_back(inputs);
  return signature;
}

}  // namespace

HostEvents::HostEvents(PreparedModel& prepared)
    : guards(prepared.system.events.guard_count()),
      switches(prepared.system.events.switches),
      first_stop(prepared.system.events.first_stop),
      rows(prepared.system.rows),
      live(prepared.system.live_rows),

      cue_size(static_cast<int>(prepared.system.events.cue.size())),
      timed(prepared.system.events.times_move),
      curved(prepared.system.events.curved),
      equations_(prepared.system.events),
      stepping_(prepared.system.stepping),
      rhs_(*prepared.system.graph,
           hot(prepared.function(
               {prepared.system.rhs.begin(), prepared.system.rhs.begin() + std::ssize(equations_.before)})),
           prepared.workspace),
      guards_(*prepared.system.graph, hot(prepared.function(equations_.guards)), prepared.workspace),
      slopes_(*prepared.system.graph, with_inputs(prepared.function(equations_.slopes), equations_.before),
              prepared.workspace),
      noises_(*prepared.system.graph, with_inputs(prepared.function(equations_.noises), equations_.before),
              prepared.workspace),
      act_(*prepared.system.graph, with_inputs(prepared.function(equations_.act), equations_.cue),
           prepared.workspace),
      context_(prepared.system.context_rows),
      previous_(prepared.system.rows),
      inputs_(rows_of(equations_.jump_inputs())),
      scratch_(5 * guards + 2 * live) {
  rate = scratch_.data();
  defect = rate + live;
  samples = {defect + live, static_cast<std::size_t>(guards)};
  before = inputs_.data() + equations_.cue.size();
  after = before + live;
  previous = previous_.data();
  inputs = inputs_.data();

  const std::vector<Id> read = prepared.system.graph->reachable(ids_of(equations_.guards));
  int row = 0;
  for (const Expr& leaf : prepared.system.state) {
    for (int i = 0; i < leaf.size(); ++i, ++row) {
      if (std::ranges::binary_search(read, id_of(leaf))) guarded_rows_.push_back(row);
    }
  }
}

void HostEvents::reset(const EventSchedule& schedule, std::size_t first_member, std::span<const int> members,
                       std::size_t jobs) {
  memory.histories.resize(jobs);
  memory.watches.resize(jobs * guards);
  memory.due.resize(jobs);
  for (std::size_t job = 0; job < jobs; ++job)
    memory.due[job] =
        schedule.of(first_member + (members.empty() ? job : members[job])) + equations_.input_rows;
}

double HostEvents::next_stop(int job, double t, const Timeline& line) const {
  const double stop = stepping_.next_breakpoint(t, line.span.end);
  return equations_.any() && line.before(next_due(job), stop) ? next_due(job) : stop;
}

void HostEvents::attend(int job, int direction, Rows<const double> context, Rows<const double> atol) {
  job_ = job;
  forward = direction;
  for (std::size_t row = 0; row < context_.size(); ++row) context_[row] = *context[row];
  if (!equations_.any()) return;
  atol_column_ = atol;
  watch = memory.watches.data() + static_cast<std::size_t>(job_) * guards;
  history = &memory.histories[job_];
}

void HostEvents::noises(double t, const double* y, double* out) {
  for (int row = 0; row < live; ++row) before[row] = *atol_column_[row] + stepping_.rtol * std::abs(y[row]);
  noises_.run(1, {&t, y, context_.data(), before}, {out});
}

bool HostEvents::act(double t, const double* cue, double* y) {
  std::copy_n(y, previous_.size(), previous_.data());
  act_.run(1, {&t, previous_.data(), context_.data(), cue}, {y});
  const bool is_finite =
      std::all_of(y, y + previous_.size(), [](double value) { return std::isfinite(value); });
  lacks_steady_state = !is_finite && std::ranges::count(equations_.steady_events, cue[cue_event]) > 0;
  return is_finite;
}

}  // namespace costate::detail
