#include "src/system/lowering.hpp"

#include <algorithm>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {

using Kind = Symbols::Kind;

Lowering::Lowering(System& system, const Declarations& model)
    : system(system), model(model), layout_(model.layout()) {
  model.graph->note_use();
  leaves_[id_of(model.time)] = system.time;
  for (const Declarations::Event& event : model.events) {
    for (const Declarations::Datum& datum : model.data_of(event)) {
      if (event.crossing)
        fail("data '{}' has no value at a crossing; use a constant, which each member can set", datum.name);
      if (++events_using_[id_of(datum.symbol)] > 1)
        fail("data '{}' has a value for each time of one event, so a second event cannot use it", datum.name);
    }
  }
}

void Lowering::declare_states() {
  for (const Declarations::State& state : model.states)
    declare(state.name, state.symbol, Kind::state, system.state);
  system.rows = system.symbols->states = rows_of(system.state);
}

void Lowering::declare_column(int column) {
  const Expr& symbol = system.columns[column];
  if (same(symbol, first_step_symbol())) {
    system.symbols->entries.push_back(
        {"first step", symbol, Kind::own_constant, rows_of(system.context), column});
    return system.context.push_back(system.graph->input());
  }
  model.check_own("Batch::set", symbol);
  if (events_using_.contains(id_of(symbol))) return;
  if (const Declarations::Parameter* parameter = model.parameter_of(node_of(symbol))) {
    if (model.resolved(type_of(symbol)).place != host)
      fail("Batch::set: '{}' is on a GPU, so members cannot have their own", parameter->name);
    declare(parameter->name, symbol, parameter->frozen ? Kind::own_constant : Kind::own_parameter,
            parameter->frozen ? system.context : own_)
        .offset = offset_of(*parameter);
  } else if (const Declarations::Feature* feature = model.feature_of(id_of(symbol))) {
    declare(feature->name, symbol, Kind::own_constant, system.context);
  } else if (const Declarations::Datum* datum = model.datum_of(id_of(symbol))) {
    declare(datum->name, symbol, Kind::data, system.data);
  }
  std::vector<Symbols::Entry>& entries = system.symbols->entries;
  const auto entry =
      std::ranges::find_if(entries, [&](const Symbols::Entry& e) { return same(e.symbol, symbol); });
  if (entry == entries.end())
    fail(
        "Batch::set: the expression is not a state, a parameter, a constant or data of this model; for an "
        "input use Batch::series");
  entry->column = column;
}

void Lowering::add_row(const Expr& leaf, const Expr& rate, const Expr& initial) {
  system.state.push_back(leaf);
  system.rhs.push_back(typed_like(rate, leaf));
  system.initial.push_back(typed_like(initial, leaf));
  system.rows += leaf.size();
}

void Lowering::add_own_rows() {
  system.first_own_row = system.rows;
  for (Symbols::Entry& entry : system.symbols->entries) {
    if (entry.kind == Kind::own_parameter) entry.row += system.rows;
  }
  for (const Expr& own : own_) add_row(own, 0, own);
}

std::vector<Expr> Lowering::copy(std::span<const Expr> exprs, Use use) {
  std::vector<Expr> copies = copy_into(
      *system.graph, exprs, [&](Id id) { return leaf(id, use); },
      [&](Type type) { return model.resolved(type); });
  for (Expr& expr : copies) expr = typed_like(expr, system.time);
  return copies;
}

Expr Lowering::copy_entries(std::string_view name, const Expr& term, Use use) {
  model.check_own(name, term);
  if (graph_of(term) == nullptr) return typed_like(term, system.time);
  return on_host(copy(term, use));
}

const double* Lowering::constant_values(const Node& leaf) const {
  for (const Declarations::Parameter& parameter : model.parameters) {
    const std::size_t first = leaf.offset - offset_of(parameter);
    if (leaf.op == Op::parameter && parameter.frozen && first < parameter.values->size())
      return parameter.values->data() + first;
  }
  return nullptr;
}

std::size_t Lowering::offset_of(const Declarations::Parameter& parameter) const {
  return layout_->blocks[&parameter - model.parameters.data()].offset;
}

Symbols::Entry& Lowering::declare(const std::string& name, const Expr& symbol, Kind kind,
                                  std::vector<Expr>& group) {
  const int row = rows_of(group);
  group.push_back(leaves_[id_of(symbol)] = system.graph->input(symbol.shape()));
  return system.symbols->entries.emplace_back(Symbols::Entry{name, symbol, kind, row});
}

Expr Lowering::leaf(Id id, Use use) {
  if (running_.contains(id) && (use != Use::start || (*model.graph)[id].op != Op::parameter))
    return running_[id];
  if (const Declarations::Datum* datum = model.datum_of(id)) {
    if (events_using_.contains(id))
      fail("data '{}' has values only at its event's times, so nothing else can use it", datum->name);
    if (use != Use::observed)
      fail("data '{}' has values only at observations, so only Loss::observed can use it", datum->name);
    if (!leaves_.contains(id))
      fail("an expression uses data '{}', which the batch does not set", datum->name);
  }

  if (const Declarations::Feature* feature = model.feature_of(id);
      feature != nullptr && !leaves_.contains(id)) {
    if (!feature->dropout) system.unset_feature = feature->name;
    return system.graph->constant(1, type_of(feature->symbol));
  }
  if (!leaves_.contains(id)) leaves_[id] = shared_parameter((*model.graph)[id]);
  return leaves_[id];
}

Expr Lowering::shared_parameter(const Node& node) {
  const Declarations::Parameter* parameter = model.parameter_of(node);
  if (parameter == nullptr) {
    for (const Declarations::State& state : model.states) {
      if (state.rate && &node_of(*state.rate) == &node)
        fail("the rate of '{}' can stand only in Model::equation", state.name);
    }
    fail("an expression uses something that was declared in another copy of the model");
  }
  Expr leaf = system.graph->add({.op = Op::parameter,
                                 .type = model.resolved(node.type),
                                 .symbol = parameter_values,
                                 .offset = offset_of(*parameter) + node.offset});
  if (parameter->place < 0) system.weights.push_back(leaf);
  if (!parameter->frozen) system.trainable.push_back({leaf, parameter->scale, parameter->place < 0});
  return leaf;
}

}  // namespace costate::detail
