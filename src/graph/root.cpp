#include "src/graph/root.hpp"

#include <algorithm>
#include <map>

#include "src/base/fail.hpp"
#include "src/base/random.hpp"
#include "src/graph/analysis/error_bounds.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/subgraph.hpp"

namespace costate {
namespace detail {
namespace {

using Exprs = std::vector<Expr>;

/// What the residual reads that does not depend on the unknown, other than plain numbers.
Exprs arguments_of(const Expr& residual, const Expr& unknown) {
  Graph& graph = *graph_of(residual);
  const std::vector<bool> is_inside = graph.dependents(ids_of({&unknown, 1}));
  std::set<Id> found;
  for (const Id id : graph.reachable(ids_of({&residual, 1}))) {
    for (const Id from : is_inside[id] ? graph[id].operands : std::vector<Id>()) {
      if (!is_inside[from] && graph[from].op != Op::constant && graph[from].op != Op::table)
        found.insert(from);
    }
  }
  Exprs arguments;
  for (const Id id : found) arguments.push_back(graph.expr(id));
  return arguments;
}

/// The residual in the graph of `own`, which gets its two leaves.
Expr copy_residual(RootEquations& own, const Expr& residual, const Expr& unknown, const Exprs& arguments) {
  own.unknown = own.graph->input({unknown.size(), 1});
  own.arguments = own.graph->input({std::max(rows_of(arguments), 1), 1});
  std::map<Id, Expr> given{{id_of(unknown), reshape(own.unknown, unknown.shape())}};
  const Exprs parts = split_like(own.arguments, arguments);
  for (std::size_t i = 0; i < parts.size(); ++i) given[id_of(arguments[i])] = parts[i];
  return copy_into(
      *own.graph, {&residual, 1}, [&](Id id) { return given.at(id); },
      [](Type type) { return Type{type.shape}; }, ids_of(arguments))[0];
}

/// The signs have unrelated weights, so that no two changes cancel.
Expr signs_of_denominators(const RootEquations& own) {
  Graph& graph = *own.graph;
  const std::vector<bool> moves = graph.dependents(ids_of({&own.unknown, 1}));
  Exprs denominators;
  for (const Id id : graph.reachable(ids_of({&own.residual, 1}))) {
    const Node& node = graph[id];
    const bool is_reciprocal =
        node.op == Op::pow && constant_value(graph.expr(node.operands[1])).value_or(0) < 0;
    if (node.op != Op::divide && !is_reciprocal) continue;
    const Expr denominator = graph.expr(node.operands[is_reciprocal ? 0 : 1]);
    if (moves[id_of(denominator)]) denominators.push_back(denominator);
  }
  if (denominators.empty()) return graph.constant(0, type_of(own.unknown));
  const Expr all = concat(denominators);
  const Pattern readers = whole_pattern(all, own.unknown);
  Random random(1);
  std::vector<SparseEntry> weights;
  for (int unknown = 0; unknown < readers.columns(); ++unknown) {
    for (const int denominator : readers.column(unknown))
      weights.push_back({unknown, denominator, 1 + random.uniform()});
  }
  return sparse_matmul(own.unknown.size(), weights, sign(all));
}

void derive(RootEquations& own) {
  Graph& graph = *own.graph;
  own.jacobian = ExprMatrix::jacobian(own.residual, own.unknown, whole_pattern(own.residual, own.unknown));
  own.rounding = error_bounds({&own.residual, 1}, [&](Id id) {
    return graph[id].per_lane && !rearranges(graph[id].op) ? abs(graph.expr(id)) : 0;
  })[0];
  own.rounding = concat({own.rounding, signs_of_denominators(own)});
  own.direction = graph.input(own.arguments.shape());
  own.tangent = jvp({&own.residual, 1}, {&own.arguments, 1}, {&own.direction, 1})[0];
  own.weights = graph.input(own.residual.shape());
  own.cotangent = vjp({&own.residual, 1}, {&own.arguments, 1}, {&own.weights, 1})[0];
}

/// An expression of the equations of y, at that root. `other` stands for its third leaf.
Expr at_root(const Expr& y, const Expr& inner, const Expr& other = {}) {
  const RootEquations& own = *node_of(y).root;
  const auto leaf = [&](Id id) {
    return id == id_of(own.unknown) ? y : id == id_of(own.arguments) ? operand(y, 1) : other;
  };
  return copy_into(*graph_of(y), {&inner, 1}, leaf, std::identity())[0];
}

ExprMatrix jacobian_at(const Expr& y) {
  const ExprMatrix& inner = node_of(y).root->jacobian;
  return {inner.pattern, at_root(y, inner.entries)};
}

}  // namespace

Expr root_of(const Expr& residual, const Expr& unknown, const Expr& guess) {
  const Matching matching(whole_pattern(residual, unknown));
  if (const auto free = std::ranges::find(matching.row_of_column, -1); free != matching.row_of_column.end())
    fail("root: no entry of the residual is left to determine entry {} of the unknown",
         free - matching.row_of_column.begin());
  Exprs arguments = arguments_of(residual, unknown);
  const auto own = std::make_shared<RootEquations>();
  own->residual = gather(copy_residual(*own, residual, unknown, arguments), matching.row_of_column);
  derive(*own);

  Graph& graph = *graph_of(unknown);
  for (Expr& argument : arguments) argument = on_host(argument);
  const Expr start = reshape(on_host(guess), own->unknown.shape());
  const Expr given = arguments.empty() ? graph.constant(0, {}) : concat(arguments);
  return reshape(
      graph.add(
          {.op = Op::root, .type = type_of(start), .operands = {id_of(start), id_of(given)}, .root = own}),
      unknown.shape());
}

Expr root_tangent(const Expr& y, const Expr& d) {
  if (is_zero(d)) return 0;
  return -solve_with(jacobian_at(y), at_root(y, node_of(y).root->tangent, d));
}

Expr root_cotangent(const Expr& y, const Expr& d) {
  return at_root(y, node_of(y).root->cotangent, -solve_with(jacobian_at(y), d, true));
}

}  // namespace detail

Expr root(const std::function<Expr(const Expr&)>& residual, const Expr& guess) {
  using namespace detail;
  // A plain number belongs to no model, but the residual of one shows which model is meant.
  Graph* graph = graph_of(graph_of(guess) != nullptr ? guess : residual(guess));
  if (graph == nullptr)
    fail("root: the residual and the guess are plain numbers; give the guess by Model::array");
  const Expr start = graph_of(guess) != nullptr ? guess : graph->constant(Access::number(guess), {});
  const Expr unknown = graph->input(start.shape());
  const Expr value = typed_like(residual(placed_like(unknown, node_of(start))), unknown);
  if (graph_of(value) != graph) fail("root: the residual and the guess are expressions of different models");
  if (value.size() != unknown.size())
    fail("root: the residual has {} entries, but the guess has {}", value.size(), unknown.size());
  return placed_like(root_of(value, unknown, start), node_of(start));
}

}  // namespace costate
