#include "src/engine/ensemble/equations.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "sensitivity/forward/jacobian.hpp"
#include "src/backend/cuda/function_text.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/lookup.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

using Exprs = KernelEquations::Exprs;

void limit_thread(std::string_view what, std::size_t count, std::size_t most) {
  if (count > most)
    throw TooLarge(fmt::format("the model is too large for one thread: it has {} {}, and a thread takes {}",
                               count, what, most));
}

KernelEquations::KernelEquations(const PreparedModel& prepared, Job job, Sensitivity sensitivity)
    : graph(*prepared.system.graph),
      job(job),
      scores(job >= Job::loss),
      differentiates(job != Job::solve && job != Job::loss),
      reverses(scores && differentiates && sensitivity == Sensitivity::discrete),
      probes(reverses && prepared.options.probe && prepared.options.fixed_step == 0),
      by_initial(differentiates && prepared.options.by_initial),
      rows(prepared.system.first_own_row),
      data(prepared.system.data),
      observed(prepared.system.observed) {
  const System& system = prepared.system;
  if (const std::string obstacle = obstacle_to_text(graph); !obstacle.empty()) throw TooLarge(obstacle);
  for (const Expr& leaf : system.state) {
    (rows_of(y) < rows ? y : own).push_back(leaf);
    if (rows_of(states) < system.symbols->states) states.push_back(leaf);
    if (rows_of(coupled) < system.coupled_rows) coupled.push_back(leaf);
  }
  rhs = stepped(system.rhs);
  residual = stepped(system.residual);
  initial = stepped(system.initial);
  if (job == Job::pullback) score_by_cotangents(system);
  check_size(prepared);
  if (probes || (differentiates && !reverses) || system.features.any()) add_sizes(system);
  if (probes) add_probe(prepared);
  if (differentiates && !reverses) add_directions(prepared);
}

Exprs KernelEquations::with_tangents(const Exprs& values, Tangent Direction::*tangent) const {
  Exprs all = values;
  for (const Direction& direction : directions) all = joined(all, (direction.*tangent).of(values));
  return all;
}

Exprs KernelEquations::inputs_like(const Exprs& leaves) const {
  Exprs inputs;
  for (const Expr& leaf : leaves) inputs.push_back(graph.input(leaf.shape()));
  return inputs;
}

Exprs KernelEquations::ones_in(const Exprs& leaves, std::span<const int> which) const {
  return filled(leaves, [&](int at) { return std::ranges::count(which, at) > 0 ? 1 : 0; });
}

Exprs KernelEquations::filled(const Exprs& leaves, const std::function<double(int)>& number) const {
  Exprs values;
  int row = 0;
  for (const Expr& leaf : leaves) {
    std::vector<double> entries(leaf.size());
    for (double& entry : entries) entry = number(row++);
    values.push_back(graph.table(std::move(entries), type_of(leaf)));
  }
  return values;
}

void KernelEquations::check_size(const PreparedModel& prepared) const {
  const System& system = prepared.system;
  limit_thread("states", rows - system.events.switches, most_kernel_states);
  limit_thread("switches and kinks", system.events.switches, most_kernel_switches);
  limit_thread("parameters", prepared.workspace.values().size(), most_kernel_parameters);
  limit_thread("values for each member", rows_of(own) + system.context_rows + rows_of(data),
               2 * most_kernel_entries);
  const Effort effort = effort_of(
      graph,
      joined(joined(joined(rhs, initial), joined(system.events.act, system.events.guards)), {observed}));
  limit_thread("operations", effort.statements, most_kernel_operations);
  limit_thread("unknowns in one system of equations", effort.most_unknowns, most_small_unknowns);
  limit_thread("entries in one array", effort.largest_array, most_kernel_entries);
  for (const Expr& lookup : lookups_in(differentiates ? system.events.jump : Exprs{}))
    limit_thread("entries in one array", operand(lookup, 0).size(), most_kernel_entries);
}

void KernelEquations::score_by_cotangents(const System& system) {
  data = inputs_like(states);
  for (std::size_t i = 0; i < states.size(); ++i) observed += sum(data[i] * states[i]);
  observed = select(system.marks[mark_counts], observed, 0);
}

void KernelEquations::add_sizes(const System& system) {
  if (by_initial) state_sizes_ = inputs_like(y);
  sizes = joined(system.sizes.leaves, state_sizes_);
  const Exprs values = joined(system.sizes.values, by_initial ? stepped(system.sizes.of_rows) : Exprs{});
  size_values = substitute(values, y, initial);
}

void KernelEquations::add_direction(const System& system, const Seeds& seeds, const Exprs& given,
                                    const Expr& size) {
  // The member's own parameters are not stepped, so their tangents stay as they start.
  const Exprs state = joined(inputs_like(y), {given.begin() + std::ssize(y), given.end()});
  directions.push_back({{system, seeds, state}, {system, seeds, given}, size});
}

void KernelEquations::add_probe(const PreparedModel& prepared) {
  const System& system = prepared.system;
  const std::vector<double> start = probe_start(system, prepared.options.seed, by_initial);
  Exprs given = filled(system.state, [&](int row) { return start[row]; });
  for (std::size_t i = 0; i < state_sizes_.size(); ++i) given[i] *= state_sizes_[i];
  for (std::size_t i = 0; i < own.size(); ++i) given[y.size() + i] *= system.sizes.of(own[i]);
  add_direction(system, probe_seeds(system, prepared.options.seed), given, 1);
}

void KernelEquations::add_directions(const PreparedModel& prepared) {
  const System& system = prepared.system;
  const std::vector<int> given_rows = prepared.differentiated_rows();
  shared = shared_directions(system);
  limit_thread("states times forward sensitivities", rows * (1 + shared.size() + given_rows.size()),
               most_kernel_width);
  for (const System::Trainable& parameter : system.trainable) {
    for (int entry = 0; entry < parameter.leaf.size(); ++entry) {
      add_direction(system, entry_seeds(parameter, entry), one_hot(system.state, -1),
                    on_host(system.sizes.of(parameter.leaf)[entry]));
    }
  }
  for (int row = 0; by_initial && row < system.live_rows; ++row)
    add_direction(system, {}, one_hot(system.state, row), concat(state_sizes_)[row]);
  int row = rows;
  for (const Expr& leaf : own) {
    for (int entry = 0; entry < leaf.size(); ++entry)
      add_direction(system, {}, one_hot(system.state, row++), on_host(system.sizes.of(leaf)[entry]));
  }
}

}  // namespace costate::detail
