#include "src/engine/steady/relaxation.hpp"

#include <algorithm>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// A stop has no meaning while time stands still.
std::vector<Declarations::Event> crossings_of(const Declarations& source, bool holds_time) {
  std::vector<Declarations::Event> events = source.events;
  std::erase_if(events, [&](const auto& event) { return !event.crossing || (event.stops && holds_time); });
  return events;
}

bool contains(const Exprs& list, const Expr& wanted) {
  return std::ranges::any_of(list, [&](const Expr& expr) { return same(expr, wanted); });
}

}  // namespace

Relaxation::Relaxation(const Declarations& source, bool holds_time) {
  if (source.states.empty()) fail("steady_state: the model has no states");
  std::vector<Declarations::Event> events = crossings_of(source, holds_time);
  Exprs read = source.dynamics();
  std::map<Id, Expr> leaves;
  for (const Declarations::State& state : source.states) targets.push_back(state.symbol);
  for (const Declarations::Event& event : events) {
    read.push_back(event.crossing->value);
    for (const auto& [target, value] : event.assignments) {
      read.push_back(value);
      if (!contains(targets, target)) targets.push_back(target);
    }
  }

  const auto add_argument = [&](const Expr& argument) {
    arguments.push_back(argument);
    return model.parameter(fmt::format("(argument {})", arguments.size()),
                           std::vector<double>(argument.size(), 1), argument.shape());
  };
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const Declarations::State* state = i < source.states.size() ? &source.states[i] : nullptr;
    const std::string name = state != nullptr ? state->name : fmt::format("(assigned {})", i);
    const Expr start = add_argument(targets[i]);
    const Expr own = leaves[id_of(targets[i])] =
        state != nullptr && state->is_algebraic ? model.algebraic(name, start) : model.state(name, start);
    if (state == nullptr) model.derivative(own, 0);
    if (state != nullptr && state->rate) leaves[id_of(*state->rate)] = model.rate(own);
  }
  for (const Id id : source.graph->reachable(ids_of(read))) {
    const Op op = (*source.graph)[id].op;
    if ((op != Op::input && op != Op::parameter) || leaves.contains(id)) continue;
    leaves[id] = add_argument(source.graph->expr(id));
    if (id == id_of(source.time) && !holds_time) leaves[id] += model.time();
  }

  Declarations& own = Declarations::edit(model);
  const auto copied = [&](const Expr& expr) {
    return copy_into(
        *own.graph, {&expr, 1}, [&](Id id) { return leaves.at(id); },
        [](Type type) { return Type{type.shape}; })[0];
  };
  for (const Declarations::State& state : source.states) {
    if (state.derivative) model.derivative(copied(state.symbol), copied(*state.derivative));
  }
  for (const auto& [name, residual] : source.equations) own.equations.push_back({name, copied(residual)});
  for (Declarations::Event& event : events) {
    event.symbol = own.graph->input();
    event.crossing->value = copied(event.crossing->value);
    for (Assignment& assignment : event.assignments)
      assignment = {copied(assignment.target), copied(assignment.value)};
  }
  own.events = std::move(events);
}

}  // namespace costate::detail
