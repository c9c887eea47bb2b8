#include "src/backend/fused/plan.hpp"

#include <algorithm>
#include <climits>

#include "src/backend/cuda/warp_product.hpp"
#include "src/compile/schedule.hpp"
#include "src/graph/convolution.hpp"

namespace costate::detail::fused {
namespace {

/// The gradient of a parameter up to this size is summed by the threads that have its cotangent.
constexpr int most_private_gradient = 8;
/// A gradient is cut into parts only while those have no more entries than this in all.
constexpr int most_partial_entries = 1 << 22;

std::vector<Id> present(std::vector<Id> ids) {
  std::erase(ids, -1);
  return ids;
}

std::vector<Id> factors_of(const Contraction& c) { return present({c.left.node, c.right.node}); }

bool is_tiled(const Task& task) {
  const auto* sums = std::get_if<ContractionTask>(&task);
  return sums != nullptr && sums->division.is_tiled;
}

/// In a launch with tiles, each block takes as much of a processor as those need. Such a task is then faster
/// in a launch of its own.
bool has_many_light_blocks(const Task& task, const Target& target) {
  return !is_tiled(task) && blocks_of(task, target.lanes) > std::size_t{6} * target.processors;
}

}  // namespace

std::size_t blocks_of(const Task& task, std::size_t lanes) {
  if (const auto* sums = std::get_if<ContractionTask>(&task))
    return sums->division.blocks(sums->contraction, lanes);
  const auto& rows = std::get<RowTask>(task);
  return std::min(round_up(rows.rows.of(lanes), block_threads) / block_threads, rows.most_blocks);
}

/// A term of a parameter's gradient. If it has `rows`, a task with so many could take it as `outer`.
struct Plan::Summand {
  Contraction contraction;
  OuterSum outer;
  int rows = 0;
  std::optional<Division> division{};  ///< Unless it does.
};

Plan::Plan(const Graph& graph, const Function& function, Target target)
    : graph(graph), target(target), values(graph, function.given, target) {
  std::vector<Write> writes;
  for (const auto& [id, at] : function.wanted) split(id, at, writes);
  std::vector<Summand> sums = summands(function.gradients);
  std::vector<Id> roots(writes.size());
  std::ranges::transform(writes, roots.begin(), &Write::node);
  for (const Summand& sum : sums) std::ranges::copy(factors_of(sum.contraction), std::back_inserter(roots));
  values.classify(roots);
  for (Summand& sum : sums) {
    if (suits_threads(sum)) continue;
    sum.division.emplace(sum.contraction, target.lanes, target.processors,
                         std::clamp(most_partial_entries / graph[sum.outer.leaf].size(), 1, 256));
    values.prepare_factors(sum.contraction, *sum.division);
  }

  ready_.resize(graph.size());
  for (const Id id : values.order()) schedule(id);
  for (const Write& write : writes) add(write, true);
  for (const auto& [contraction, outer, rows, division] : sums) {
    const Precision precision = graph[contraction.left.node].type.precision;
    if (division) {
      add({contraction, *division, precision, -1, static_cast<int>(partials.size())}, true);
      partials.push_back({outer.leaf, division->is_tiled ? precision : Precision::f64, division->parts});
    } else {
      task_at(join(true, rows, present({outer.left, outer.right}))).sums.push_back(outer);
    }
  }
  gather_launches();
}

// The parts of a result are written where they are computed.
void Plan::split(Id id, Location to, std::vector<Write>& writes) const {
  id = values.alias(id);
  if (graph[id].op != Op::concat || values[id].kind == Value::given) return writes.push_back({id, to});
  for (const Id part : graph[id].operands) {
    split(part, to, writes);
    to.bytes += bytes_of(graph[part]);
  }
}

std::vector<Plan::Summand> Plan::summands(const std::vector<ParameterCotangent>& gradients) const {
  std::vector<Summand> sums;
  for (const auto& [leaf, cotangent] : gradients) {
    for (std::vector<Id> pending{id_of(cotangent)}; !pending.empty();) {
      const Id id = values.alias(pending.back());
      const Node& node = graph[id];
      pending.pop_back();
      if (node.op == Op::cast || (node.op == Op::add && node.size() > most_private_gradient)) {
        pending.insert(pending.end(), node.operands.begin(), node.operands.end());
      } else if (node.op != Op::constant || node.value != 0) {
        sums.push_back(summand(id_of(leaf), graph_of(leaf)->expr(id)));
      }
    }
  }
  return sums;
}

Plan::Summand Plan::summand(Id leaf, const Expr& term) const {
  const Node& node = node_of(term);
  const int size = node.size();
  if (is_kernel_gradient(term)) return {product_contraction(graph, id_of(term), true), {leaf}};
  if (const Term factors = node.op == Op::matmul ? terms_of(term)[0] : Term{}; factors.is_product) {
    return {gradient_contraction(factors),
            {leaf, id_of(factors.left), id_of(factors.right), factors.left.shape().columns,
             factors.right.shape().columns},
            factors.left.shape().rows};
  }
  if (const std::optional<AxisPattern> pattern = node.op == Op::map ? as_sums(*node.table) : std::nullopt) {
    const Id array = node.operands[0];
    return {sum_contraction(graph, array, *pattern, true),
            {leaf, array, -1, size},
            size == 1 || pattern->run == 1 ? graph[array].size() / size : 0};
  }
  return {sum_contraction(graph, id_of(term), {.count = size}, true), {leaf, id_of(term), -1, size}, 1};
}

bool Plan::suits_threads(const Summand& sum) const {
  if (sum.rows == 0 || std::max(sum.outer.rows, sum.outer.columns) > widest_row) return false;
  if (sum.rows == 1 && graph[sum.outer.leaf].size() <= most_private_gradient) return true;
  return std::ranges::all_of(factors_of(sum.contraction),
                             [&](Id id) {
                               return values[values.core(id)].kind != Value::member ||
                                      values[values.core(id)].rows == sum.rows;
                             }) &&
         std::ranges::any_of(factors_of(sum.contraction), [&](Id id) {
           return values[values.core(id)].kind == Value::member && graph[id].per_lane;
         });
}

Plan::Slot Plan::join(bool per_lane, int rows, const std::vector<Id>& own, const std::vector<Id>& others) {
  Slot slot{per_lane, 0, rows};
  const auto could_hold = [&](Id id) { return values[id].kind == Value::member && values[id].rows == rows; };
  for (const std::vector<Id>* ids : {&own, &others}) {
    for (const Id from : *ids) {
      const Id id = values.core(from);
      if (graph[id].per_lane != per_lane) continue;
      slot.level = std::max(slot.level, ready_[id] - (ids == &own && could_hold(id) ? 1 : 0));
    }
  }
  for (const Id from : own) {
    if (const Id id = values.core(from); !could_hold(id) || slots_.at(id) != slot) note_read(id, slot.level);
  }
  for (const Id from : others) note_read(from, slot.level);
  return slot;
}

void Plan::note_read(Id id, int level) {
  id = values.core(id);
  const Value& value = values[id];
  if (value.kind == Value::given) return;
  if (value.kind == Value::formula && !value.contraction) {
    for (const Id from : graph[id].operands) note_read(from, level);
    return;
  }
  Life& life = (value.kind == Value::formula ? contracted : stored)
                   .try_emplace(id, Life{ready_[id] - 1})
                   .first->second;
  life.last = std::max(life.last, level);
}

RowTask& Plan::task_at(const Slot& slot) {
  return row_tasks_.try_emplace(slot, RowTask{{static_cast<std::size_t>(slot.rows), slot.per_lane}})
      .first->second;
}

int Plan::add(const Write& write, bool per_lane) {
  const Slot slot = join(per_lane, values[values.core(write.node)].rows, {write.node});
  task_at(slot).writes.push_back(write);
  return slot.level;
}

int Plan::add(const ContractionTask& task, bool per_lane) {
  const Slot slot = join(per_lane, 0, {}, factors_of(task.contraction));
  contraction_tasks_.emplace(slot, task);
  return slot.level;
}

void Plan::schedule(Id id) {
  const Node& node = graph[id];
  const Value& value = values[id];
  if (value.kind == Value::given) return;
  if (value.kind == Value::assembled || value.kind == Value::transformed) return assemble(id);
  if (value.contraction) {
    const int level = add({*value.contraction, *value.division, node.type.precision, id}, node.per_lane);
    contracted[id] = {level, level + 1};
    ready_[id] = level + 1;
  }
  if (value.kind == Value::member) return schedule_member(id);
  for (const Id from : node.operands) {
    if (graph[from].per_lane == node.per_lane) ready_[id] = std::max(ready_[id], ready_[values.core(from)]);
  }
}

void Plan::schedule_member(Id id) {
  const Node& node = graph[id];
  const Value& value = values[id];
  Slot slot{node.per_lane, ready_[id], value.rows};
  if (value.layer && is_warp_product(value.layer->inputs, value.layer->outputs)) {
    add(Write{value.layer->weights, {}, id}, false);
    slot = join(true, value.rows, {value.layer->input});
  } else if (value.layer) {
    slot = join(true, value.rows, {value.layer->input}, {value.layer->weights});
  } else if (is_entrywise(node)) {
    slot = join(node.per_lane, value.rows, node.operands);
  } else if (!value.contraction) {
    slot = join(node.per_lane, value.rows, {}, node.operands);
  }
  task_at(slot).members.push_back(id);
  slots_.emplace(id, slot);
  ready_[id] = slot.level + 1;
}

void Plan::assemble(Id id) {
  const Node& node = graph[id];
  Location to{.stride = static_cast<std::size_t>(node.size())};
  int first = INT_MAX;
  for (const Id part : node.operands) {
    const int level = add(Write{part, to, id}, node.per_lane);
    first = std::min(first, level);
    ready_[id] = std::max(ready_[id], level + 1);
    to.bytes += bytes_of(graph[part]);
  }
  stored[id] = {first, ready_[id]};
}

void Plan::gather_launches() {
  std::map<std::pair<bool, int>, std::vector<Task>> levels;
  for (auto& [slot, task] : contraction_tasks_)
    levels[{slot.per_lane, slot.level}].emplace_back(std::move(task));
  for (auto& [slot, task] : row_tasks_) {
    int entries = 0;
    for (const OuterSum& sum : task.sums) entries += sum.rows * sum.columns;
    if (entries > 0)
      task.most_blocks = std::min<std::size_t>(blocks_of(task, target.lanes),
                                               target.processors * (entries <= 1024 ? 4UL : 2UL));
    for (OuterSum& sum : task.sums) {
      sum.partial = static_cast<int>(partials.size());
      partials.push_back({sum.leaf, Precision::f64, static_cast<int>(task.most_blocks) * block_warps});
    }
    levels[{slot.per_lane, slot.level}].emplace_back(std::move(task));
  }
  for (auto& [level, tasks] : levels) {
    std::vector<std::vector<Task>>& pass = level.first ? launches : shared_launches;
    const bool has_tiles = std::ranges::any_of(tasks, is_tiled);
    const auto rest = std::stable_partition(tasks.begin(), tasks.end(), [&](const Task& task) {
      return !has_tiles || !has_many_light_blocks(task, target);
    });
    for (const std::span<Task> some : {std::span(tasks.begin(), rest), std::span(rest, tasks.end())}) {
      for (std::size_t i = 0; i < some.size(); ++i) {
        if (i % most_tasks == 0) pass.emplace_back();
        pass.back().push_back(std::move(some[i]));
      }
    }
    for (const auto& [id, life] : stored) {
      if (values[id].kind == Value::transformed && level == std::pair(graph[id].per_lane, life.first))
        transforms.emplace(shared_launches.size() + launches.size() - 1, id);
    }
  }
}

}  // namespace costate::detail::fused
