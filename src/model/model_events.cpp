// Declaring a model's events and inputs.
#include <algorithm>
#include <costate/model.hpp>

#include "src/base/fail.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/model/triggers.hpp"

namespace costate {

using detail::Declarations;
using detail::fail;

void detail::check_series(std::string_view what, const Series& series, std::size_t entries) {
  const std::vector<double>& times = series.times;
  if (times.empty()) fail("{} has no times", what);
  if (series.values.size() != entries * times.size())
    fail("{} has {} values for {} times{}", what, series.values.size(), times.size(),
         entries > 1 ? fmt::format(" of {} entries", entries) : "");
  require_finite(fmt::format("the times of {}", what), times);
  require_finite(fmt::format("the values of {}", what), series.values);
  if (const auto at = std::ranges::adjacent_find(times, std::greater_equal()); at != times.end())
    fail("the times of {} must increase, but {} is followed by {}", what, at[0], at[1]);
}

namespace {

Expr known_in_advance(const Declarations& model, std::string_view what, const Expr& value) {
  model.check_own(what, value);
  const Expr there = detail::typed_like(detail::on_host(value), model.time);
  if (!model.is_static(there))
    fail("{} may depend on parameters and features, but not on time, states, inputs or data", what);
  return reshape(there, {there.size(), 1});
}

std::string name_of_target(const Declarations& model, const Expr& target) {
  model.check_own("an event's target", target);
  for (const Declarations::State& state : model.states) {
    if (detail::same(state.symbol, target)) return state.name;
  }
  const Declarations::Parameter* parameter =
      detail::graph_of(target) != nullptr ? model.parameter_of(detail::node_of(target)) : nullptr;
  if (parameter == nullptr) {
    fail(
        "an event assigns to a whole state, parameter or constant; to change one entry of an array, add "
        "scatter_add(change, {{index}}, size) to it");
  }
  if (parameter->place != detail::host)
    fail("an event cannot assign to '{}', which is on a GPU", parameter->name);
  return parameter->name;
}

Event add_event(Declarations& model, Declarations::Event event, const std::vector<Assignment>& assignments) {
  for (const auto& [target, value] : assignments) {
    const std::string name = name_of_target(model, target), what = fmt::format("the new value of '{}'", name);
    model.check_own(what, value);
    if (const auto number = detail::constant_value(value))
      detail::require_finite(what, std::span(&*number, 1));
    if (value.size() != 1 && value.shape() != target.shape())
      fail("{} is {}, but '{}' is {}", what, detail::describe(value.shape()), name,
           detail::describe(target.shape()));
    for (const Assignment& earlier : event.assignments) {
      if (detail::same(earlier.target, target)) fail("an event assigns to '{}' twice", name);
    }
    event.assignments.push_back(
        {target, broadcast(detail::typed_like(detail::on_host(value), target), target.shape())});
  }
  event.symbol = model.graph->input();
  return detail::Access::event(model.events.emplace_back(std::move(event)).symbol);
}

detail::Surface checked(const Declarations& model, const Crossing& crossing) {
  const auto [value, direction] = detail::Access::surface(crossing);
  model.check_own("a crossing", value);
  if (value.size() != 1)
    fail("a crossing takes one number, but was given an array of {}", detail::describe(value.shape()));
  if (detail::constant_value(value)) fail("a crossing was given a constant, which never crosses");
  if (detail::is_comparison(detail::node_of(value).op))
    fail("a crossing takes a value and a level, not a condition: write rises(x, 1) instead of rises(x > 1)");
  detail::require_crossable(value);
  return {detail::on_host(value), direction};
}

}  // namespace

Crossing rises(const Expr& value, const Expr& level) { return detail::Access::crossing({value - level, 1}); }
Crossing falls(const Expr& value, const Expr& level) { return detail::Access::crossing({value - level, -1}); }
Crossing crosses(const Expr& value, const Expr& level) {
  return detail::Access::crossing({value - level, 0});
}

Expr Model::input(std::string name, Series series, Interpolation interpolation, Shape shape) {
  Declarations& model = edit();
  model.check_new_name(name);
  detail::check_shape(fmt::format("input '{}'", name), shape);
  detail::check_series(fmt::format("input '{}'", name), series, shape.size());
  model.inputs.push_back({std::move(name), model.graph->input(shape), interpolation, std::move(series)});
  return model.inputs.back().symbol;
}

Expr Model::input(std::string name, std::vector<double> times, const Expr& values,
                  Interpolation interpolation) {
  const Expr known = known_in_advance(edit(), fmt::format("the values of input '{}'", name), values);
  const Shape shape{values.shape().rows == std::ssize(times) ? values.shape().columns : 1, 1};
  Expr symbol =
      input(std::move(name), {std::move(times), std::vector<double>(known.size())}, interpolation, shape);
  edit().inputs.back().values = known;
  return symbol;
}

Event Model::at(std::vector<double> times, const std::vector<Assignment>& assignments) {
  detail::require_finite("the times of an event", times);
  return add_event(edit(), {.symbol = {}, .times = std::move(times)}, assignments);
}

Event Model::at(const Expr& times, const std::vector<Assignment>& assignments) {
  if (detail::graph_of(times) == nullptr) return at({detail::Access::number(times)}, assignments);
  return add_event(edit(),
                   {.symbol = {}, .moving_times = known_in_advance(edit(), "the times of an event", times)},
                   assignments);
}

Event Model::when(const Crossing& crossing, const std::vector<Assignment>& assignments) {
  return add_event(edit(), {.symbol = {}, .crossing = checked(edit(), crossing)}, assignments);
}

Event Model::stop_when(const Crossing& crossing) {
  return add_event(edit(), {.symbol = {}, .crossing = checked(edit(), crossing), .stops = true}, {});
}

}  // namespace costate
