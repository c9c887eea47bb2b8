#include "src/train/objective/objective_copy.hpp"

#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

ObjectiveCopy::ObjectiveCopy(const Objective& objective) : model(objective.model()), loss(objective.loss()) {
  Declarations& declared = Declarations::edit(model);
  declared.graph = declared.graph->clone();
  const auto move = [&](auto&... exprs) { ((exprs = own(exprs)), ...); };
  move(declared.time, loss.observed, loss.integral, loss.penalty, loss.final);
  for (Declarations::State& state : declared.states) {
    move(state.symbol, state.initial);
    if (state.derivative) move(*state.derivative);
    if (state.rate) move(*state.rate);
  }
  for (Declarations::Equation& equation : declared.equations) move(equation.residual);
  for (Declarations::Datum& datum : declared.data) move(datum.symbol);
  for (Declarations::Feature& feature : declared.features) move(feature.symbol);
  for (Declarations::Input& input : declared.inputs) {
    move(input.symbol);
    if (input.values) move(*input.values);
    if (input.rate) move(*input.rate);
  }
  for (Declarations::Event& event : declared.events) {
    move(event.symbol);
    for (Assignment& assignment : event.assignments) move(assignment.target, assignment.value);
    if (event.crossing) move(event.crossing->value);
    if (event.moving_times) move(*event.moving_times);
  }
  batch = own(objective.batch());
}

BatchData ObjectiveCopy::own(const Batch& given) const {
  BatchData copy = *BatchData::on_host(BatchData::of(given));
  for (BatchData::Column& column : copy.columns) column.symbol = own(column.symbol);
  for (BatchData::Schedule& schedule : copy.schedules) schedule.symbol = own(schedule.symbol);
  return copy;
}

Expr ObjectiveCopy::own(const Expr& expr) const {
  return graph_of(expr) != nullptr ? Declarations::of(model).graph->expr(id_of(expr)) : expr;
}

void ObjectiveCopy::weigh(const Expr& factor) {
  for (Expr* term : {&loss.observed, &loss.integral, &loss.final}) {
    if (!is_zero(*term)) *term = factor * on_host(typed_like(*term, factor));
  }
}

}  // namespace costate::detail
