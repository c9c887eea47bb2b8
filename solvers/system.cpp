#include "solvers/system.hpp"

#include <algorithm>

#include <map>

#include "src/device/driver.hpp"
#include "src/device/fail.hpp"
#include "src/graph/build.hpp"
#include "src/graph/declarations.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {
namespace {

using Kind = Symbols::Kind;

bool same(const Expr& a, const Expr& b) { return graph_of(a) == graph_of(b) && id_of(a) == id_of(b); }

/// Copies a model into a system.
class Lowering {
 public:
  Lowering(System& system, const Declarations& model)
      : system_(system), model_(model), layout_(model.layout()) {
    leaves_[id_of(model.time)] = system.time;
  }

  void declare_states() {
    if (model_.states.empty()) fail("the model has no states");
    for (const Declarations::State& state : model_.states) {
      if (!state.derivative)
        fail("state '{}' has no derivative; give one with Model::derivative", state.name);
      declare(state.name, state.symbol, Kind::state);
    }
    system_.symbols->states = system_.rows;
  }

  void declare_integral() {
    system_.integral_row = system_.rows++;
    system_.state.push_back(system_.graph->input());
  }

  void declare_column(int column) {
    const Expr& symbol = system_.columns[column];
    model_.check_own("Batch::set", symbol);
    if (const Declarations::Parameter* parameter = model_.parameter_of(node_of(symbol))) {
      if (model_.resolved(type_of(symbol)).place != host)
        fail("Batch::set: '{}' is on a GPU, so members cannot have their own", parameter->name);
      declare(parameter->name, symbol, parameter->frozen ? Kind::own_constant : Kind::own_parameter).offset =
          offset_of(*parameter);
    } else if (const auto datum = find_datum(id_of(symbol)); datum != model_.data.end()) {
      declare(datum->name, symbol, Kind::data);
    }
    std::vector<Symbols::Entry>& entries = system_.symbols->entries;
    const auto entry =
        std::ranges::find_if(entries, [&](const Symbols::Entry& e) { return same(e.symbol, symbol); });
    if (entry == entries.end())
      fail("Batch::set: the expression is not a state, a parameter, a constant or data of this model");
    entry->column = column;
  }

  std::vector<Expr> copy(std::span<const Expr> exprs, bool takes_data) {
    const auto leaf = [&](Id id) {
      if (const auto datum = find_datum(id); datum != model_.data.end()) {
        if (!takes_data)
          fail("data '{}' has values only at observations, so only Loss::observed can use it", datum->name);
        if (!leaves_.contains(id)) fail("the loss uses data '{}', which the batch does not set", datum->name);
      }
      if (!leaves_.contains(id)) leaves_[id] = shared_parameter((*model_.graph)[id]);
      return leaves_[id];
    };
    std::vector<Expr> copies =
        copy_into(*system_.graph, exprs, leaf, [&](Type type) { return model_.resolved(type); });
    for (Expr& expr : copies) expr = typed_like(expr, system_.time);
    return copies;
  }

  /// A term of the loss, as one number.
  Expr copy_term(std::string_view name, const Expr& term, bool takes_data) {
    model_.check_own(name, term);
    if (graph_of(term) == nullptr) return typed_like(term, system_.time);
    return sum(on_host(copy(std::span(&term, 1), takes_data)[0]));
  }

 private:
  std::vector<Declarations::Datum>::const_iterator find_datum(Id id) const {
    return std::ranges::find(model_.data, id,
                             [](const Declarations::Datum& datum) { return id_of(datum.symbol); });
  }

  std::size_t offset_of(const Declarations::Parameter& parameter) const {
    return layout_->blocks[&parameter - model_.parameters.data()].offset;
  }

  Symbols::Entry& declare(const std::string& name, const Expr& symbol, Kind kind) {
    const Expr leaf = leaves_[id_of(symbol)] = system_.graph->input(symbol.shape());
    int& rows = kind == Kind::data           ? system_.data_rows
                : kind == Kind::own_constant ? system_.context_rows
                                             : system_.rows;
    (kind == Kind::data           ? system_.data
     : kind == Kind::own_constant ? system_.context
                                  : system_.state)
        .push_back(leaf);
    rows += symbol.size();
    return system_.symbols->entries.emplace_back(Symbols::Entry{name, symbol, kind, rows - symbol.size()});
  }

  Expr shared_parameter(const Node& node) {
    const Declarations::Parameter* parameter = model_.parameter_of(node);
    if (parameter == nullptr)
      fail("an expression uses something that was declared in another copy of the model");
    Expr leaf = system_.graph->add({.op = Op::parameter,
                                    .type = model_.resolved(node.type),
                                    .symbol = parameter_values,
                                    .offset = offset_of(*parameter) + node.offset});
    if (!parameter->frozen) system_.trainable.push_back({leaf, parameter->scale, parameter->place < 0});
    return leaf;
  }

  System& system_;
  const Declarations& model_;
  std::shared_ptr<const Layout> layout_;
  std::map<Id, Expr> leaves_;
};

void check_precision(const System& system) {
  const Graph& graph = *system.graph;
  const bool has_float = std::ranges::any_of(graph.reachable(ids_of(system.rhs)), [&](Id id) {
    return graph[id].per_lane && graph[id].type.precision == Precision::f32;
  });
  system.stepping.check_precision(has_float ? Precision::f32 : Precision::f64,
                                  has_float ? "the float values in the right-hand side" : "double");
}

}  // namespace

const Symbols::Entry* Symbols::find(const Expr& symbol) const {
  const auto found =
      std::ranges::find_if(entries, [&](const Entry& entry) { return same(entry.symbol, symbol); });
  return found == entries.end() ? nullptr : &*found;
}

System::System(const Model& model, const Members& batch, const Loss& loss, const Options& options)
    : stepping(options) {
  const Declarations& declared = Declarations::of(model);
  Lowering lowering(*this, declared);
  lowering.declare_states();
  if (!is_zero(loss.integral)) lowering.declare_integral();
  for (const Members::Column& column : batch.columns) {
    columns.push_back(column.symbol);
    lowering.declare_column(static_cast<int>(columns.size()) - 1);
  }

  for (std::size_t i = 0; i < declared.states.size(); ++i) {
    rhs.push_back(*declared.states[i].derivative);
    initial.push_back(symbols->entries[i].column < 0 ? declared.states[i].initial : 0);
  }
  rhs = lowering.copy(rhs, false);
  initial = lowering.copy(initial, false);
  if (integral_row >= 0) rhs.push_back(lowering.copy_term("Loss::integral", loss.integral, false));
  while (rhs.size() < state.size()) rhs.push_back(typed_like(0, state[rhs.size()]));
  initial.resize(state.size());
  for (std::size_t i = 0; i < state.size(); ++i) initial[i] += state[i];
  observed = lowering.copy_term("Loss::observed", loss.observed, true);
  penalty = lowering.copy_term("Loss::penalty", loss.penalty, false);
  if (node_of(penalty).per_lane) fail("Loss::penalty is added once, so it can use shared parameters only");

  const auto states = static_cast<std::size_t>(symbols->states);
  std::vector<double>& atol = stepping.atol;
  if (atol.size() != 1 && atol.size() != states)
    fail("Options::atol has {} entries, but the model has {} states", atol.size(), states);
  atol.resize(rows, std::ranges::min(atol));
  check_precision(*this);

  devices = {Device::cpu()};
  for (Id id = 0; id < graph->size(); ++id) {
    const Device device = device_of((*graph)[id].type.place);
    if (std::ranges::find(devices, device) != devices.end()) continue;
    require_present(device);
    devices.push_back(device);
  }
}

bool System::serves(const Members& batch) const {
  return std::ranges::equal(batch.columns, columns, same, &Members::Column::symbol);
}

void System::check(const Members& batch) const {
  batch.check_spans();
  for (const Symbols::Entry& entry : symbols->entries) {
    if (entry.column < 0) continue;
    const std::size_t given = batch.columns[entry.column].values->size(), size = entry.symbol.size();
    const bool is_data = entry.kind == Kind::data;
    const std::size_t items = is_data ? batch.observations() : batch.count;
    if (given == items * size || (!is_data && given == size)) continue;
    fail("Batch::set: '{}' was given {} values, but needs {} for each of {} {}", entry.name, given, size,
         items, is_data ? "observations" : "members, or for all together");
  }
}

std::vector<System::Trainable> System::trainable_in(std::span<const Expr> exprs) const {
  const std::vector<Id> used = graph->reachable(ids_of(exprs));
  std::vector<Trainable> result;
  std::ranges::copy_if(trainable, std::back_inserter(result), [&](const Trainable& parameter) {
    return std::ranges::binary_search(used, id_of(parameter.leaf));
  });
  return result;
}

std::vector<ParameterCotangent> System::parameter_cotangents(std::span<const Expr> exprs,
                                                             std::span<const Expr> cotangents) const {
  std::vector<Expr> leaves;
  for (const Trainable& parameter : trainable_in(exprs)) leaves.push_back(parameter.leaf);
  const std::vector<Expr> bars = vjp(exprs, leaves, cotangents);
  std::vector<ParameterCotangent> result;
  for (std::size_t i = 0; i < leaves.size(); ++i) result.push_back({leaves[i], bars[i]});
  return result;
}

std::vector<Expr> System::like_state() const {
  std::vector<Expr> inputs;
  for (const Expr& leaf : state) inputs.push_back(graph->input(leaf.shape()));
  return inputs;
}

}  // namespace costate::detail
