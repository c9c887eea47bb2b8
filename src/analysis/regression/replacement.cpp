#include "src/analysis/regression/replacement.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

/// The node that computes an entry, and its index there. Users of the entry may have gone straight to that
/// node.
std::pair<Id, int> source_of(const Graph& graph, Id id, int entry) {
  const Node& node = graph[id];
  if (node.op == Op::reshape) return source_of(graph, node.operands[0], entry);
  if (node.op == Op::map && node.table->is_gather())
    return source_of(graph, node.operands[0], node.table->indices[entry]);
  if (node.op != Op::concat) return {id, entry};
  auto part = node.operands.begin();
  for (; entry >= graph[*part].size(); ++part) entry -= graph[*part].size();
  return source_of(graph, *part, entry);
}

/// For each node that computes some of the target, where its entries lie in the target followed by that node.
std::map<Id, std::vector<int>> sources_of(const Expr& target) {
  const Graph& graph = *graph_of(target);
  std::map<Id, std::vector<int>> sources;
  for (int entry = 0; entry < target.size(); ++entry) {
    const auto [id, index] = source_of(graph, id_of(target), entry);
    const auto [at, is_new] = sources.try_emplace(id, graph[id].size());
    if (is_new) std::iota(at->second.begin(), at->second.end(), target.size());
    at->second[index] = entry;
  }
  return sources;
}

/// What is evaluated as a solve goes on.
std::vector<Expr*> running_expressions(Declarations& model, Loss& loss) {
  std::vector<Expr*> all{&loss.observed, &loss.integral, &loss.final};
  for (Declarations::State& state : model.states) {
    if (state.derivative) all.push_back(&*state.derivative);
  }
  for (Declarations::Equation& equation : model.equations) all.push_back(&equation.residual);
  for (Declarations::Event& event : model.events) {
    if (event.crossing) all.push_back(&event.crossing->value);
    for (Assignment& assignment : event.assignments) all.push_back(&assignment.value);
  }
  std::erase_if(all, [](const Expr* expr) { return graph_of(*expr) == nullptr; });
  return all;
}

std::vector<Expr> starting_expressions(const Declarations& model) {
  std::vector<Expr> all;
  all.reserve(model.states.size());
  for (const Declarations::State& state : model.states) all.push_back(state.initial);
  for (const Declarations::Input& input : model.inputs) all.push_back(input.values.value_or(0));
  for (const Declarations::Event& event : model.events) all.push_back(event.moving_times.value_or(0));
  return all;
}

/// The symbols of their parameters.
std::set<int> parameters_in(const Graph& graph, std::span<const Expr> exprs) {
  std::set<int> symbols;
  for (const Id id : graph.reachable(ids_of(exprs))) {
    if (graph[id].op == Op::parameter) symbols.insert(graph[id].symbol);
  }
  return symbols;
}

void retire(Declarations& model, const std::set<int>& used_before, const std::set<int>& used_now) {
  std::vector<Declarations::Parameter> kept;
  for (Declarations::Parameter& parameter : model.parameters) {
    const bool idle = used_before.contains(parameter.symbol) && !used_now.contains(parameter.symbol);
    parameter.frozen = parameter.frozen || idle;
    if (!idle || parameter.place >= 0) kept.push_back(std::move(parameter));
  }
  model.parameters = std::move(kept);
}

}  // namespace

void replace(std::string_view where, Model& model, Loss& loss, const Expr& target, const Expr& value) {
  Declarations& own = Declarations::edit(model);
  Graph& graph = *own.graph;
  const std::vector<Expr*> running = running_expressions(own, loss);
  std::vector<Id> roots(running.size());
  std::ranges::transform(running, roots.begin(), [](const Expr* expr) { return id_of(*expr); });
  const std::vector<Id> order = graph.reachable(roots);
  const std::map<Id, std::vector<int>> sources = sources_of(target);
  for (const auto& [id, entries] : sources) {
    if (graph[id].operands.empty())
      fail("{}: the expression to replace is a symbol or a number; pass what a network's call returned",
           where);
    if (!std::ranges::binary_search(order, id))
      fail("{}: no derivative, event or loss uses the expression to replace; pass the very one that they use",
           where);
  }

  std::vector<Expr> copies(graph.size());
  for (const Id id : order) {
    const Node& node = graph[id];
    std::vector<Expr> operands;
    operands.reserve(node.operands.size());
    for (const Id from : node.operands) operands.push_back(copies[from]);
    copies[id] = operands.empty() ? graph.expr(id) : rebuild(node, node.type, operands);
    if (!sources.contains(id)) continue;
    const Expr there = move_to(cast(value, node.type.precision), node.type.place, Memory::mapped);
    copies[id] = reshape(gather(concat({there, copies[id]}), sources.at(id)), node.type.shape);
  }

  std::vector<Expr> all = starting_expressions(own);
  for (Expr* expr : running) all.push_back(*expr = copies[id_of(*expr)]);
  all.push_back(loss.penalty);
  retire(own, parameters_in(graph, {&target, 1}), parameters_in(graph, all));
}

}  // namespace costate::detail
