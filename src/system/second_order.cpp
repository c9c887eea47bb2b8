#include "src/system/second_order.hpp"

#include "src/graph/build.hpp"
#include "src/graph/routine.hpp"
#include "src/system/dynamics.hpp"

namespace costate::detail {
namespace {

using Exprs = SecondOrder::Exprs;

/// The number of leaves that make up the first rows.
std::size_t leaves_in(const System& system, int rows) {
  std::size_t count = 0;
  while (rows > 0) rows -= system.state[count++].size();
  return count;
}

void insert(Exprs& list, std::size_t place, const Exprs& items) {
  list.insert(list.begin() + static_cast<std::ptrdiff_t>(place), items.begin(), items.end());
}

/// A routine has no derivative of its tangent, so the tangent becomes a routine itself.
Expr call_of_tangent(const std::shared_ptr<const Routine>& routine, const Exprs& operands, Shape shape) {
  const int inputs = routine->user.inputs / 2;
  const auto in_rows = [&](const Expr& array) { return Tensor(array, {array.size() / inputs, inputs}); };
  return call_routine(Op::external, routine, {in_rows(operands[0]).concat(1, in_rows(operands[1])).entries()},
                      shape);
}

}  // namespace

SecondOrder::SecondOrder(Lowering& lowering, Dynamics& dynamics, const Timing& timing)
    : system_(&lowering.system),
      direction_(&*lowering.model.direction),
      parameters_(lowering.copy(direction_->leaves, Lowering::Use::start)),
      changes_(lowering.copy(direction_->tangents, Lowering::Use::start)),
      coupled_(leaves_in(*system_, system_->coupled_rows)) {
  const EventEquations& events = system_->events;
  const Exprs rates =
      dynamics.constraints.rates_of({system_->rhs.begin(), system_->rhs.begin() + std::ssize(events.before)});
  for (std::size_t i = 0; i < rates.size(); ++i) add_tangent(i);

  // Of the rows that only jumps change, just those get a tangent that can have one other than zero.
  const Exprs initial = tangents(system_->initial, {}, {});
  Exprs jumped;
  for (std::size_t known = 0; known != rows_.size();) {
    known = rows_.size();
    jumped = after_jump(timing, rates);
    for (std::size_t i = leaves_in(*system_, events.first_input_row),
                     end = leaves_in(*system_, system_->first_own_row);
         i < end; ++i) {
      if (!rows_.contains(i) && !(is_zero(initial[i]) && is_zero(jumped[i]))) add_tangent(i);
    }
  }
  add_rows(dynamics, jumped);
}

void SecondOrder::add_tangent(std::size_t row) {
  const Expr& leaf = system_->state[row];
  rows_[row] = system_->graph->input(leaf.shape());
  leaves_.push_back(leaf);
  leaf_tangents_.push_back(rows_[row]);
}

Exprs SecondOrder::tangents(const Exprs& values) const { return tangents(values, leaves_, leaf_tangents_); }

Exprs SecondOrder::tangents(const Exprs& values, const Exprs& leaves, const Exprs& changes) const {
  Exprs plain = jvp(values, joined(leaves, parameters_), joined(changes, changes_));
  if (direction_->calls.empty()) return plain;
  return rewrite(plain, [&](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
    if (node_of(y).op != Op::external_jvp) return std::nullopt;
    return call_of_tangent(direction_->calls.at(node_of(y).routine.get()), operands, y.shape());
  });
}

Exprs SecondOrder::after_jump(const Timing& timing, const Exprs& rates) const {
  const EventEquations& events = system_->events;
  if (is_zero(timing.shift)) return tangents(events.act);
  // The pace of a crossing is held fixed in a first derivative, but not in a second.
  const Expr fixed_pace = tangent(timing.shift);
  std::set<Id> paces;
  for (const Expr& pace : timing.paces) paces.insert(id_of(pace));
  const Exprs free_pace = rewrite({&fixed_pace, 1}, [&](const Expr& y, const Exprs& operands) {
    return node_of(y).op == Op::detach && paces.contains(id_of(y)) ? operands[0] : std::optional<Expr>();
  });
  const Expr delay = substitute(free_pace, events.before, rates)[0];

  Exprs changes = leaf_tangents_;
  for (std::size_t i = 0; i < rates.size(); ++i) changes[i] += scale(delay, rates[i]);
  Exprs jumped = tangents(events.act, joined({system_->time}, leaves_), joined({delay}, changes));
  const Expr& number = events.cue[cue_event];
  const Expr goes_on = events.first_stop == events.guard_count()
                           ? 1
                           : number < events.first_stop || number >= events.guard_count();
  const Exprs later = substitute(rates, system_->state, events.act);
  for (std::size_t i = 0; i < rates.size(); ++i) jumped[i] -= scale(goes_on * delay, later[i]);
  for (std::size_t i = 0; i < jumped.size(); ++i) {
    if (same(system_->state[i], events.lag)) jumped[i] = select(timing.at_kink, jumped[i], delay);
  }
  return jumped;
}

void SecondOrder::add_rows(Dynamics& dynamics, const Exprs& jumped) {
  System& system = *system_;
  EventEquations& events = system.events;
  const std::size_t live = events.before.size(), own = leaves_in(system, system.first_own_row);
  const auto live_part = [&](const Exprs& list) {
    return Exprs(list.begin(), list.begin() + static_cast<std::ptrdiff_t>(live));
  };
  // In each list, the tangents of the live rows take the place of the integral, and the others follow their
  // kind.
  const auto extend = [&](Exprs& list, const Exprs& of_live) {
    list.erase(list.begin() + static_cast<std::ptrdiff_t>(coupled_),
               list.begin() + static_cast<std::ptrdiff_t>(live));
    insert(list, coupled_, live_part(of_live));
  };
  // The given tangents are zero, but the derivative by the start needs their costates.
  const Exprs initial = tangents(system.initial), residual = tangents(live_part(system.rhs));
  for (auto row = rows_.rbegin(); row->first >= live; ++row) {
    const auto& [place, leaf] = *row;
    insert(system.state, own, {leaf});
    insert(system.rhs, own, {typed_like(0, leaf)});
    insert(system.initial, own, {initial[place]});
    insert(events.act, own, {jumped[place]});
  }
  extend(system.state, leaf_tangents_);
  extend(system.rhs, residual);
  extend(system.initial, initial);
  extend(events.act, jumped);
  for (Exprs* list : {&events.before, &events.after}) {
    for (std::size_t i = 0; i < coupled_; ++i)
      insert(*list, coupled_ + i, {system.graph->input(system.state[i].shape())});
  }
  for (Exprs* list : {&dynamics.readers.rates, &dynamics.smooth_rates})
    extend(*list, tangents(live_part(*list)));
  dynamics.readers.first_tangent_row = system.coupled_rows;
  dynamics.readers.results = joined(dynamics.readers.results, tangents(dynamics.readers.results));
  for (std::size_t i = 0; i < live; ++i) {
    if (!is_zero(residual[i])) dynamics.moving.push_back(leaf_tangents_[i]);
  }
  dynamics.constraints.add_tangents(
      {leaf_tangents_.begin(), leaf_tangents_.begin() + static_cast<std::ptrdiff_t>(coupled_)});

  const int more_live = system.coupled_rows, more = rows_of(system.state) - system.rows;
  for (int* row : {&system.coupled_rows, &system.live_rows, &events.first_input_row}) *row += more_live;
  if (system.integral_row >= 0) system.integral_row += more_live;
  system.first_own_row += more;
  system.rows += more;
  for (Symbols::Entry& entry : system.symbols->entries) {
    if (entry.kind == Symbols::Kind::own_parameter) entry.row += more;
  }
}

}  // namespace costate::detail
