#include "src/system/system.hpp"

#include <algorithm>

#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/system/computed_weights.hpp"
#include "src/system/dynamics.hpp"
#include "src/system/first_steps.hpp"
#include "src/system/lowering.hpp"

namespace costate::detail {
namespace {

using Kind = Symbols::Kind;

void lower_loss(Lowering& lowering, const Loss& loss, const Dynamics& dynamics) {
  System& system = lowering.system;
  for (int mark = 0; mark < marks; ++mark) system.marks.push_back(system.graph->input());
  const std::vector<Expr>& terms = dynamics.results;
  const auto along = [&](const Expr& term) {
    return dynamics.second_order ? dynamics.second_order->tangent(term) : term;
  };
  system.observed_entries = along(terms[0]);
  const Expr observed = sum(system.observed_entries);
  Expr last = terms[1];
  if (system.events.first_stop < system.events.guard_count()) {
    const Expr time = system.time + select(system.marks[mark_stopped], system.events.lag, 0);
    last = substitute({&last, 1}, {&system.time, 1}, {&time, 1})[0];
  }
  system.final = last = along(last);
  if (system.integral_row >= 0) last += system.state[system.events.before.size() - 1];
  system.observes = !is_zero(observed);
  system.observed = select(system.marks[mark_counts], observed, 0) + select(system.marks[mark_last], last, 0);
  system.penalty = along(lowering.copy_term("Loss::penalty", loss.penalty, Lowering::Use::start));
  if (node_of(system.penalty).per_lane)
    fail("Loss::penalty is added once, so it can use shared parameters only");
}

/// Calls in events are left out, since what they take at an output says nothing.
void lower_network_inputs(Lowering& lowering, const Loss& loss) {
  const Declarations& model = lowering.model;
  if (model.graph->network_calls.empty()) return;
  std::vector<Expr> roots = joined({loss.observed, loss.integral, loss.final}, model.dynamics());
  for (const Declarations::State& state : model.states) roots.push_back(state.initial);
  const std::vector<Id> used = model.graph->reachable(ids_of(roots));
  for (const NetworkCall& call : model.graph->network_calls) {
    if (!std::ranges::binary_search(used, call.output)) continue;
    const Expr input = lowering.copy(model.graph->expr(call.input), Lowering::Use::observed);
    lowering.system.network_inputs.push_back({call.network, on_host(input), call.inputs});
  }
}

bool may_use_gpu(const Declarations& model, const Options& options) {
  for (Id id = 0; id < model.graph->size(); ++id) {
    if (model.resolved((*model.graph)[id].type).place != host) return true;
  }
  return is_on_gpus(options.ensemble) || !(options.states.is_automatic() || options.states.is_cpu());
}

void check_precision(const System& system) {
  const Graph& graph = *system.graph;
  const bool has_float = std::ranges::any_of(graph.reachable(ids_of(system.rhs)), [&](Id id) {
    return graph[id].per_lane && graph[id].type.precision == Precision::f32;
  });
  system.stepping.check_precision(has_float ? Precision::f32 : Precision::f64,
                                  has_float ? "the float values in the right-hand side" : "double");
}

/// A step of order 8 takes twice the evaluations of one of order 5, and repays them at tight tolerances;
/// sooner, if the equations cost less than the control of a step. It does not if something else keeps the
/// steps short, if rounding in float hides its accuracy, or if its stages would spill from the registers of a
/// GPU. And its error estimate is poor on a pulse.
bool suits_high_order(const System& system, const Options& options) {
  constexpr double tight = 1e-7, tight_if_cheap = 1e-5;
  constexpr int most_cheap_entries = 40;
  const Stepping& stepping = system.stepping;
  const bool has_features = system.features.any();
  int entries = 0;
  for (const Id id : system.graph->reachable(ids_of(system.rhs))) {
    const Node& node = (*system.graph)[id];
    if (node.type.precision == Precision::f32 || (has_features && id == id_of(system.time))) return false;
    if (node.per_lane)
      entries += is_opaque(node.op) || node.type.place != host ? most_cheap_entries : node.size();
  }
  const bool has_other_limits = system.has_constraints() || stepping.step > 0 || options.max_step > 0 ||
                                system.events.any() || stepping.one_sided() || first_step_row(system) >= 0;
  const double tolerance = std::max(stepping.rtol, stepping.automatic_atol ? 0 : stepping.least_atol);
  return tolerance <= (entries <= most_cheap_entries && !has_features ? tight_if_cheap : tight) &&
         !has_other_limits && !is_on_gpus(options.ensemble);
}

}  // namespace

const Symbols::Entry* Symbols::find(const Expr& symbol) const {
  const auto found =
      std::ranges::find_if(entries, [&](const Entry& entry) { return same(entry.symbol, symbol); });
  return found == entries.end() ? nullptr : &*found;
}

std::vector<double> Symbols::pick(std::string_view where, const Expr& state,
                                  std::span<const double> vectors) const {
  const Entry* entry = find(state);
  if (entry == nullptr || entry->kind != Kind::state)
    fail("{}: the expression is not a state of the solved model", where);
  std::vector<double> result;
  for (std::size_t at = entry->row; at < vectors.size(); at += states)
    result.insert(result.end(), &vectors[at], &vectors[at] + state.size());
  return result;
}

System::System(const Model& model, const BatchData& batch, const Loss& loss, const Options& options)
    : stepping(options) {
  // On a GPU, small ones fuse with what surrounds them, and fit an ensemble's kernel.
  if (may_use_gpu(Declarations::of(model), options)) graph->largest_staged_transform = 128;
  Lowering lowering(*this, Declarations::of(model));
  lowering.declare_states();
  for (const BatchData::Column& column : batch.columns) {
    columns.push_back(column.symbol);
    lowering.declare_column(static_cast<int>(columns.size()) - 1);
  }
  for (const BatchData::Schedule& schedule : batch.schedules) schedules.push_back(schedule.symbol);
  context_rows = rows_of(context);
  data_rows = rows_of(data);
  const Dynamics dynamics = lower_dynamics(lowering, loss, options.by_initial);
  if (has_constraints()) stepping.keep_to_constraints();
  lower_loss(lowering, loss, dynamics);
  lower_network_inputs(lowering, loss);

  const auto states = static_cast<std::size_t>(symbols->states);
  std::vector<double>& atol = stepping.atol;
  if (atol.size() != 1 && atol.size() != states)
    fail("Options::atol has {} entries, but the model has {} states", atol.size(), states);
  atol.resize(rows, stepping.least_atol);
  sizes = ParameterSizes(*this, dynamics.readers.rates);
  if (stepping.step == 0) features = features_of(*this, dynamics);
  // Explicit fixed steps use a tolerance for nothing but the search for crossings.
  if (!dynamics.loose_kinks.empty())
    stepping.probe_weight = std::clamp(static_cast<int>(stepping.rtol / 1e-7), 1, 10);
  const bool uses_tolerance = stepping.step == 0 || stepping.kind == Method::esdirk || !events.guards.empty();
  if (stepping.automatic_atol && uses_tolerance)
    scales = scales_of(*this, dynamics.moving, dynamics.readers, dynamics.positive, dynamics.constraints);
  check_precision(*this);
  computed_weights = computed_weights_of(*this);
  stepping.suits_high_order = dynamics.loose_kinks.empty() && suits_high_order(*this, options);

  devices = {Device::cpu()};
  for (Id id = 0; id < graph->size(); ++id) {
    const Device device = device_of((*graph)[id].type.place);
    if (std::ranges::find(devices, device) != devices.end()) continue;
    require_usable(device);
    devices.push_back(device);
  }
}

bool System::serves(const BatchData& batch) const {
  return std::ranges::equal(batch.columns, columns, same, &BatchData::Column::symbol) &&
         std::ranges::equal(batch.schedules, schedules, same, &BatchData::Schedule::symbol);
}

void System::check(const BatchData& batch) const {
  batch.check_spans();
  if (!unset_feature.empty())
    fail("the model uses the feature '{}', which the batch does not set", unset_feature);
  for (const Symbols::Entry& entry : symbols->entries) {
    if (entry.column < 0) continue;
    const std::size_t given = batch.columns[entry.column].values->size(), size = entry.symbol.size();
    const bool is_data = entry.kind == Kind::data;
    const std::size_t items = is_data ? batch.first_datum(batch.count) : batch.count;
    if (given == items * size || (!is_data && given == size)) continue;
    fail("Batch::set: '{}' was given {} values, but needs {} for each of {} {}", entry.name, given, size,
         items, is_data ? "observations" : "members, or for all together");
  }
}

std::vector<int> System::differentiated_rows(bool by_initial) const {
  std::vector<int> result;
  for (int row = 0; by_initial && row < live_rows; ++row) result.push_back(row);
  for (int row = first_own_row; row < rows; ++row) result.push_back(row);
  return result;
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
                                                             std::span<const Expr> cotangents,
                                                             std::span<const Expr> cuts) const {
  const std::vector<Id> used = graph->reachable(ids_of(exprs), ids_of(cuts));
  std::vector<Expr> leaves(cuts.begin(), cuts.end());
  for (const Trainable& parameter : trainable) leaves.push_back(parameter.leaf);
  std::erase_if(leaves, [&](const Expr& leaf) { return !std::ranges::binary_search(used, id_of(leaf)); });
  const std::vector<Expr> bars = vjp(exprs, leaves, cotangents);
  std::vector<ParameterCotangent> result;
  result.reserve(leaves.size());
  for (std::size_t i = 0; i < leaves.size(); ++i) result.push_back({leaves[i], bars[i]});
  return result;
}

bool System::has_roots() const {
  const std::vector<bool> reads_state = graph->dependents(ids_of(state));
  return std::ranges::any_of(graph->reachable(ids_of(rhs)), [&](Id id) {
    const Node& node = (*graph)[id];
    return is_root(*graph, node) && reads_state[node.operands[0]];
  });
}

std::vector<Expr> System::like_state() const {
  std::vector<Expr> inputs;
  inputs.reserve(state.size());
  for (const Expr& leaf : state) inputs.push_back(graph->input(leaf.shape()));
  return inputs;
}

}  // namespace costate::detail
