#include "src/graph/derivatives.hpp"

#include <algorithm>

#include "src/graph/build.hpp"
#include "src/graph/convolution.hpp"
#include "src/graph/lookup.hpp"
#include "src/graph/root.hpp"
#include "src/graph/routine.hpp"

namespace costate::detail {
namespace {

/// The rules of the table: d times the partial derivative of y by its operand number `index`.
class Rules {
 public:
  static Expr chain(const Expr& y, int index, const Expr& d) {
    const Node& node = node_of(y);
    const auto at = [&](int i) { return i < std::ssize(node.operands) ? operand(y, i) : Expr(); };
    const Expr a = at(0), b = at(1);
    switch (node.op) {
#define COSTATE_RULE(name, operands, smoothness, value, by_a, by_b, by_c) \
  case Op::name: return index == 0 ? Expr(by_a) : index == 1 ? Expr(by_b) : Expr(by_c);
      COSTATE_OPERATIONS(COSTATE_RULE)  // NOLINT(bugprone-branch-clone)
#undef COSTATE_RULE
      default: return 0;
    }
  }

 private:
  static Expr tanh_slope(const Expr& d, const Expr& y) { return apply(Op::tanh_slope, {d, y}); }
  static Expr polygamma(const Expr& a, const Expr& order) { return apply(Op::polygamma, {a, order}); }
  static Expr damp(const Expr& d, const Expr& partial) { return apply(Op::damp, {d, partial}); }
  static Expr select(const Expr& condition, const Expr& a, const Expr& b) {
    return apply(Op::select, {condition, a, b});
  }
};

/// A factor for the derivative of a product. Its loops know nothing of a zero that wins, so entries that
/// are not finite become zero. That hides nothing: such an entry spoils the product's own value, and so can
/// only meet a zero cotangent or a result that is reported.
Expr factor(const Expr& value) {
  const Op op = node_of(value).op;
  return op == Op::parameter || op == Op::table ? value : apply(Op::finite, {value});
}

/// The cotangent that y, with cotangent d, passes to its operand number `index`, which starts at entry
/// `first`.
Expr cotangent_of(const Expr& y, int index, int first, const Expr& d) {
  const Node& node = node_of(y);
  if (is_external(node.op)) return call_cotangent(y, index, d);
  const Type type = type_of(operand(y, index));
  const auto [ta, tb] = node.transposed;
  switch (node.op) {
    case Op::reshape:
    case Op::cast:
    case Op::transfer: return rebuild(node, type, {d});
    case Op::lookup: return index == 0 ? select(one_hot(operand(y, 1), type.shape), d, 0) : 0;
    case Op::solve: return solve_cotangent(y, index, d);
    case Op::root: return index == 0 ? 0 : root_cotangent(y, d);
    case Op::concat: return reshape(slice(d, first, type.shape.size()), type.shape);
    case Op::matmul: {
      const Expr other = factor(operand(y, 1 - index));
      if (index == 0) return ta ? matmul(other, d, {tb, true}) : matmul(d, other, {false, !tb});
      return tb ? matmul(d, other, {true, ta}) : matmul(other, d, {!ta, false});
    }
    case Op::convolve: return convolution_cotangent(y, index, factor(operand(y, 1 - index)), d);
    default: return Rules::chain(y, index, d);
  }
}

/// A node's cotangent while its users are being visited. What comes through maps is joined into one map,
/// or picking the n entries of an array one by one would cost n^2.
class Cotangent {
 public:
  void add(const Expr& d) { total_ += d; }

  void add_through(const SparseMatrix& map, const Expr& d) {
    for (const SparseEntry& entry : map.entries())
      entries_.push_back({entry.column, size_ + entry.row, entry.value});
    parts_.push_back(d);
    size_ += d.size();
  }

  Expr finish(const Expr& value) const {
    if (parts_.empty()) return typed_like(total_, value);
    return total_ + apply_map(SparseMatrix::from_entries(value.size(), size_, entries_), concat(parts_),
                              value.shape());
  }

 private:
  Expr total_;
  std::vector<Expr> parts_;
  std::vector<SparseEntry> entries_;
  int size_ = 0;
};

/// For each node of the graph, whether it is one of these.
std::vector<bool> among(const Graph& graph, std::span<const Expr> nodes) {
  std::vector<bool> found(graph.size());
  for (const Id id : ids_of(nodes)) found[id] = true;
  return found;
}

}  // namespace

Expr tangent_of(const Expr& y, std::vector<Expr> d) {
  const Node& node = node_of(y);
  Expr total;
  if (is_elementwise(node.op)) {
    for (int i = 0; i < std::ssize(d); ++i) {
      if (!is_zero(d[i])) total += Rules::chain(y, i, d[i]);
    }
  } else if (is_external(node.op)) {
    for (int i = 0; i < std::ssize(d); ++i) {
      if (!is_zero(d[i])) total += call_tangent(y, i, d[i]);
    }
  } else if (is_product(node.op)) {
    if (!is_zero(d[0])) total += rebuild(node, node.type, {d[0], factor(operand(y, 1))});
    if (!is_zero(d[1])) total += rebuild(node, node.type, {factor(operand(y, 0)), d[1]});
  } else if (is_implicit(node.op)) {
    total = node.op == Op::solve ? solve_tangent(y, d[0], d[1]) : root_tangent(y, d[1]);
  } else if (node.op == Op::lookup) {
    total = entry_at(d[0], operand(y, 1));
  } else {  // A linear operation is its own derivative.
    for (int i = 0; i < std::ssize(d); ++i) d[i] = typed_like(d[i], operand(y, i));
    total = rebuild(node, node.type, d);
  }
  return typed_like(total, y);
}

std::vector<Expr> jvp(std::span<const Expr> outputs, std::span<const Expr> inputs,
                      std::span<const Expr> tangents) {
  if (outputs.empty()) return {};
  Graph& graph = *graph_of(outputs[0]);
  std::vector<Id> order = graph.reachable(ids_of(outputs)), detached;
  // What is only read through `detach` need not have a derivative at all.
  std::ranges::copy_if(order, std::back_inserter(detached),
                       [&](Id id) { return graph[id].op == Op::detach; });
  if (!detached.empty()) order = graph.reachable(ids_of(outputs), detached);
  std::vector<Expr> tangent(graph.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    tangent[id_of(inputs[i])] = typed_like(tangents[i], inputs[i]);
  const std::vector<bool> is_input = among(graph, inputs);
  for (const Id id : order) {
    if (is_input[id]) continue;
    std::vector<Expr> d;
    for (const Id from : graph[id].operands) d.push_back(tangent[from]);
    if (!std::ranges::all_of(d, is_zero)) tangent[id] = tangent_of(graph.expr(id), std::move(d));
  }
  std::vector<Expr> result;
  for (const Expr& output : outputs) result.push_back(typed_like(tangent[id_of(output)], output));
  return result;
}

std::vector<Expr> vjp(std::span<const Expr> outputs, std::span<const Expr> inputs,
                      std::span<const Expr> cotangents) {
  if (inputs.empty()) return {};
  Graph& graph = *graph_of(inputs[0]);
  const std::vector<Id> order = graph.reachable(ids_of(outputs));
  const std::vector<bool> active = graph.dependents(ids_of(inputs)), is_input = among(graph, inputs);
  std::vector<Cotangent> cotangent(graph.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) cotangent[id_of(outputs[i])].add(cotangents[i]);
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const Node& node = graph[*id];
    if (!active[*id] || is_input[*id]) continue;
    const Expr y = graph.expr(*id), d = cotangent[*id].finish(y);
    if (is_zero(d)) continue;
    for (int i = 0, first = 0; i < std::ssize(node.operands); first += graph[node.operands[i++]].size()) {
      const Id to = node.operands[i];
      if (!active[to]) continue;
      node.op == Op::map ? cotangent[to].add_through(*node.table, d)
                         : cotangent[to].add(cotangent_of(y, i, first, d));
    }
  }
  std::vector<Expr> result;
  for (const Expr& input : inputs) result.push_back(cotangent[id_of(input)].finish(input));
  return result;
}

std::vector<Term> terms_of(const Expr& cotangent) {
  std::vector<Term> terms;
  std::vector<Expr> pending{cotangent};
  while (!pending.empty()) {
    const Expr expr = pending.back();
    pending.pop_back();
    if (is_zero(expr)) continue;
    const Node& node = node_of(expr);
    const Shape shape = node.type.shape;
    if (node.op == Op::add && shape.columns > 1) {
      pending.push_back(operand(expr, 0));
      pending.push_back(operand(expr, 1));
      continue;
    }
    const int depth = node.op == Op::matmul ? operand(expr, 0).size() / shape.rows : 0;
    if (depth == 1 || (depth > 1 && node.transposed == Transposed{true, false})) {
      terms.push_back({reshape(operand(expr, 0), {depth, shape.rows}),
                       reshape(operand(expr, 1), {depth, shape.columns}), true});
    } else {
      terms.push_back({expr, {}, false});
    }
  }
  return terms;
}

}  // namespace costate::detail
