#include "src/graph/build.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstdint>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/numbers.hpp"
#include "src/graph/convolution.hpp"
#include "src/graph/fourier.hpp"
#include "src/graph/linear_solve.hpp"
#include "src/graph/lookup.hpp"
#include "src/graph/rewrites/overflow.hpp"
#include "src/graph/routine.hpp"
#include "src/graph/size_limit.hpp"

namespace costate {
namespace detail {
namespace {

/// The first operand that is not a plain number, after checking that all such operands can be combined.
const Expr* anchor(std::string_view what, std::span<const Expr> operands) {
  const Expr* first = nullptr;
  for (const Expr& expr : operands) {
    if (graph_of(expr) == nullptr) continue;
    if (first == nullptr) first = &expr;
    if (graph_of(expr) != graph_of(*first))
      fail("{}: the operands are expressions of different models", what);
    if (type_of(expr).place != type_of(*first).place) {
      fail("{}: the operands are on different devices; move one with transfer", what);
    }
    if (type_of(expr).precision != type_of(*first).precision) {
      fail("{}: one operand is float and another double; convert one with cast", what);
    }
  }
  return first;
}

/// The result of an operation that one constant operand decides.
std::optional<Expr> shortcut(Op op, const std::vector<Expr>& x) {
  const auto is = [&](int index, double value) { return constant_value(x[index]) == value; };
  switch (op) {
    case Op::negate:
      if (node_of(x[0]).op == Op::negate) return operand(x[0], 0);
      break;
    case Op::add:
      if (is(0, 0)) return x[1];
      if (is(1, 0)) return x[0];
      break;
    case Op::subtract:
      if (is(0, 0)) return -x[1];
      if (is(1, 0)) return x[0];
      break;
    case Op::multiply:
      for (const int i : {0, 1}) {
        if (is(i, 0)) return x[i];
        if (is(i, 1)) return x[1 - i];
        if (is(i, -1)) return -x[1 - i];
      }
      break;
    case Op::scale:
    case Op::damp:
      if (constant_value(x[0]) || std::isfinite(constant_value(x[1]).value_or(NAN))) return x[0] * x[1];
      break;
    case Op::tanh_slope:
      if (is(0, 0)) return x[0];
      break;
    case Op::divide:
      if (is(1, 1)) return x[0];
      break;
    case Op::pow:
      if (is(1, 0)) return typed_like(1, x[0]);
      if (is(1, 1)) return x[0];
      if (is(1, 2)) return square(x[0]);
      break;
    case Op::select:
      if (constant_value(x[0])) return is(0, 0) ? x[2] : x[1];
      if (id_of(x[1]) == id_of(x[2])) return x[1];
      break;
    default: break;
  }
  return std::nullopt;
}

/// A gather whose entries all come from one operand of `a`, taken from that operand.
std::optional<Expr> gather_from_source(const SparseMatrix& table, const Expr& a, Shape shape) {
  const Node& node = node_of(a);
  std::vector<int> indices = table.indices;
  if (node.op == Op::map && node.table->is_gather()) {
    for (int& index : indices) index = node.table->indices[index];
    return apply_map(SparseMatrix::gather(std::move(indices), node.table->columns), operand(a, 0), shape);
  }
  if (node.op != Op::concat) return std::nullopt;
  const auto [lowest, highest] = std::ranges::minmax(indices);
  int first = 0;
  for (const Id id : node.operands) {
    const Expr part = graph_of(a)->expr(id);
    if (lowest >= first && highest < first + part.size()) {
      for (int& index : indices) index -= first;
      return apply_map(SparseMatrix::gather(std::move(indices), part.size()), part, shape);
    }
    first += part.size();
  }
  return std::nullopt;
}

Shape oriented(Shape shape, bool transposed) { return transposed ? Shape{shape.columns, shape.rows} : shape; }

}  // namespace

std::optional<std::pair<Expr, Expr>> outer_factors(const Expr& matrix, bool transposed) {
  const Node& node = node_of(matrix);
  const Shape shape = node.type.shape;
  if (node.op != Op::matmul || shape.rows == 1 || shape.columns == 1 ||
      operand(matrix, 0).size() != shape.rows) {
    return std::nullopt;
  }
  const Expr column = operand(matrix, transposed ? 1 : 0), row = operand(matrix, transposed ? 0 : 1);
  return std::pair(reshape(column, {column.size(), 1}), reshape(row, {1, row.size()}));
}

std::optional<double> constant_value(const Expr& expr) {
  if (graph_of(expr) == nullptr) return Access::number(expr);
  if (node_of(expr).op == Op::constant) return node_of(expr).value;
  return std::nullopt;
}

Expr typed_like(const Expr& expr, const Expr& like) {
  return graph_of(expr) != nullptr ? expr : graph_of(like)->constant(Access::number(expr), type_of(like));
}

std::string describe(Shape shape) { return fmt::format("{} x {}", shape.rows, shape.columns); }

void check_shape(std::string_view where, Shape shape) {
  if (shape.rows < 1 || shape.columns < 1 || std::int64_t{shape.rows} * shape.columns > INT_MAX) {
    fail("{}: an array of {} is not possible; it needs from 1 to 2^31 - 1 entries", where, describe(shape));
  }
  SizeLimit::check(shape.size());
}

Expr apply(Op op, std::vector<Expr> operands) {
  const DefaultArithmetic arithmetic;  // Constants are folded.
  const Expr* first = anchor(info(op).name, operands);
  Type type = first != nullptr ? type_of(*first) : Type{};
  Graph* graph = first != nullptr ? graph_of(*first) : nullptr;
  for (const Expr& expr : operands) {
    const Shape shape = expr.shape();
    const auto clash = [](int a, int b) { return a != b && a != 1 && b != 1; };
    if (clash(shape.rows, type.shape.rows) || clash(shape.columns, type.shape.columns)) {
      fail("{}: arrays of {} and {} do not match", info(op).name, describe(type.shape), describe(shape));
    }
    type.shape = {std::max(type.shape.rows, shape.rows), std::max(type.shape.columns, shape.columns)};
  }

  if (std::ranges::all_of(operands, [](const Expr& expr) { return constant_value(expr).has_value(); })) {
    operands.resize(3);
    const double value = with_type(type.precision, [&]<class T>(T) -> double {
      const auto at = [&](int index) { return static_cast<T>(*constant_value(operands[index])); };
      return evaluate(op, at(0), at(1), at(2));
    });
    return graph != nullptr ? graph->constant(value, type) : Expr(value);
  }

  for (Expr& expr : operands) {
    expr =
        graph_of(expr) != nullptr ? broadcast(expr, type.shape) : graph->constant(Access::number(expr), type);
  }
  if (std::optional<Expr> simpler = shortcut(op, operands)) return *simpler;
  if (std::optional<Expr> safer = without_overflow(op, operands)) return *safer;
  std::vector<Id> ids = ids_of(operands);
  if (op == Op::add || op == Op::multiply) std::ranges::sort(ids);
  return graph->add({.op = op, .type = type, .operands = std::move(ids)});
}

Expr apply_map(const SparseMatrix& table, const Expr& a, Shape shape) {
  Graph* graph = graph_of(a);
  if (graph == nullptr) {
    if (shape.size() == 1 && table.is_gather()) return a;
    fail("an array cannot be made of plain numbers alone; use Model::array");
  }
  const Node& node = node_of(a);
  const Type type = node.type.with(shape);
  if (node.op == Op::reshape) return apply_map(table, operand(a, 0), shape);
  if (is_zero(a) || table.indices.empty()) return graph->constant(0, type);
  if (table.is_gather()) {
    if (node.op == Op::constant) return graph->constant(node.value, type);
    if (table.is_range() && table.rows() == node.size()) return reshape(a, shape);
    if (std::optional<Expr> direct = gather_from_source(table, a, shape)) return *direct;
  }
  return graph->add(
      {.op = Op::map, .type = type, .operands = {id_of(a)}, .table = std::make_shared<SparseMatrix>(table)});
}

Expr move_to(const Expr& a, Place place, Memory memory) {
  Graph* graph = graph_of(a);
  if (graph == nullptr || type_of(a).place == place) return a;
  const Node& node = node_of(a);
  const Type type{node.type.shape, node.type.precision, place};
  if (node.op == Op::constant) return graph->constant(node.value, type);
  if (node.op == Op::map && node.table->columns == 1) {  // Send the one number, not its copies.
    return apply_map(*node.table, move_to(operand(a, 0), place, memory), type.shape);
  }
  return graph->add({.op = Op::transfer, .type = type, .operands = {id_of(a)}, .memory = memory});
}

Expr rebuild(const Node& node, Type type, const std::vector<Expr>& operands) {
  if (node.routine && node.routine->fourier &&
      node.routine->fourier->size() <= graph_of(operands[0])->largest_staged_transform)
    return in_stages(*node.routine->fourier, operands[0]);
  if (is_external(node.op)) return call_routine(node.op, node.routine, operands, type.shape);
  switch (node.op) {
    case Op::reshape: return reshape(operands[0], type.shape);
    case Op::map: return apply_map(*node.table, operands[0], type.shape);
    case Op::concat: return concat(operands);
    case Op::matmul: return matmul(operands[0], operands[1], node.transposed);
    case Op::convolve: return convolve(*node.convolution, operands[0], operands[1]);
    case Op::lookup: return entry_at(operands[0], operands[1]);
    case Op::solve: return solve_with({node.pattern, operands[0]}, operands[1], node.transposed.a);
    case Op::root:
      return graph_of(operands[0])
          ->add({.op = Op::root, .type = type, .operands = ids_of(operands), .root = node.root});
    case Op::cast: return cast(operands[0], type.precision);
    case Op::transfer: return move_to(operands[0], type.place, node.memory);
    default: return apply(node.op, operands);
  }
}

Expr with_operands(const Expr& y, const std::vector<Expr>& operands) {
  const Node& node = node_of(y);
  return ids_of(operands) == node.operands ? y : rebuild(node, node.type, operands);
}

std::vector<Expr> copy_into(Graph& target, std::span<const Expr> exprs, const std::function<Expr(Id)>& leaf,
                            const std::function<Type(Type)>& retype, std::span<const Id> cuts) {
  std::vector<Expr> result(exprs.begin(), exprs.end());
  const auto first = std::ranges::find_if(exprs, [](const Expr& expr) { return graph_of(expr) != nullptr; });
  if (first == exprs.end()) return result;
  const Graph& source = *graph_of(*first);
  std::vector<Expr> copies(source.size());
  for (const Id id : source.reachable(ids_of(exprs), cuts)) {
    const Node& node = source[id];
    const Type type = retype(node.type);
    std::vector<Expr> operands;
    operands.reserve(node.operands.size());
    for (const Id from : node.operands) operands.push_back(copies[from]);
    switch (std::ranges::binary_search(cuts, id) ? Op::input : node.op) {
      case Op::input:
      case Op::parameter: copies[id] = leaf(id); break;
      case Op::constant: copies[id] = target.constant(node.value, type); break;
      case Op::table: copies[id] = target.table(node.table->values, type); break;
      default: copies[id] = rebuild(node, type, operands);
    }
  }
  for (Expr& expr : result) {
    if (graph_of(expr) != nullptr) expr = copies[id_of(expr)];
  }
  return result;
}

std::vector<Expr> rewrite(std::span<const Expr> exprs, const Rewriting& rule) {
  if (exprs.empty()) return {};
  Graph& graph = *graph_of(exprs[0]);
  std::vector<Expr> copies(graph.size());
  for (const Id id : graph.reachable(ids_of(exprs))) {
    std::vector<Expr> operands;
    for (const Id from : graph[id].operands) operands.push_back(copies[from]);
    const std::optional<Expr> replaced = rule(graph.expr(id), operands);
    copies[id] = replaced ? *replaced : with_operands(graph.expr(id), operands);
  }
  std::vector<Expr> result;
  for (const Expr& expr : exprs) result.push_back(copies[id_of(expr)]);
  return result;
}

std::vector<Expr> substitute(std::span<const Expr> exprs, std::span<const Expr> leaves,
                             std::span<const Expr> values) {
  Graph& graph = *graph_of(leaves[0]);
  std::unordered_map<Id, Expr> replaced;
  for (std::size_t i = 0; i < leaves.size(); ++i)
    replaced[id_of(leaves[i])] = typed_like(values[i], leaves[i]);
  const auto leaf = [&](Id id) { return replaced.contains(id) ? replaced[id] : graph.expr(id); };
  return copy_into(graph, exprs, leaf, std::identity());
}

}  // namespace detail

using detail::graph_of;
using detail::node_of;
using detail::Op;
using detail::type_of;

Expr reshape(const Expr& a, Shape shape) {
  detail::check_shape("reshape", shape);
  if (shape.size() != a.size()) {
    detail::fail("reshape: {} does not have the entries of {}", detail::describe(a.shape()),
                 detail::describe(shape));
  }
  if (shape == a.shape()) return a;
  const detail::Node& node = node_of(a);
  if (node.op == Op::reshape) return reshape(detail::operand(a, 0), shape);
  if (node.op == Op::constant) return graph_of(a)->constant(node.value, node.type.with(shape));
  return graph_of(a)->add({.op = Op::reshape, .type = node.type.with(shape), .operands = {detail::id_of(a)}});
}

Expr concat(const std::vector<Expr>& parts) {
  if (parts.empty()) detail::fail("concat: there are no parts");
  if (parts.size() == 1) return reshape(parts[0], {parts[0].size(), 1});
  const Expr* first = detail::anchor("concat", parts);
  if (first == nullptr)
    detail::fail("concat: an array cannot be made of plain numbers alone; use Model::array");
  detail::Graph& graph = *graph_of(*first);
  detail::Node node{.op = Op::concat, .type = type_of(*first).with({0, 1})};
  for (const Expr& part : parts) {
    node.type.shape.rows += part.size();
    node.operands.push_back(detail::id_of(
        graph_of(part) != nullptr ? part : graph.constant(detail::Access::number(part), node.type.with({}))));
  }
  return std::ranges::all_of(parts, detail::is_zero) ? graph.constant(0, node.type)
                                                     : graph.add(std::move(node));
}

Expr matmul(const Expr& a, const Expr& b, Transposed transposed) {
  const Shape left = detail::oriented(a.shape(), transposed.a),
              right = detail::oriented(b.shape(), transposed.b);
  if (left.columns != right.rows) {
    detail::fail("matmul: {} times {} does not fit", detail::describe(left), detail::describe(right));
  }
  const Shape shape{left.rows, right.columns};
  detail::check_shape("matmul", shape);
  if (a.size() == 1 && b.size() == 1) return a * b;
  if (graph_of(a) == nullptr || graph_of(b) == nullptr) return reshape(a * b, shape);
  const std::vector<Expr> both{a, b};
  const detail::Type type = type_of(*detail::anchor("matmul", both)).with(shape);
  if (detail::is_zero(a) || detail::is_zero(b)) return graph_of(a)->constant(0, type);
  // A factor of rank one is applied as its two vectors, so that its matrix is never formed.
  if (const auto factors = detail::outer_factors(a, transposed.a)) {
    return matmul(factors->first, matmul(factors->second, b, {false, transposed.b}));
  }
  if (const auto factors = detail::outer_factors(b, transposed.b)) {
    return matmul(matmul(a, factors->first, {transposed.a, false}), factors->second);
  }
  return graph_of(a)->add(
      {.op = Op::matmul, .type = type, .operands = detail::ids_of(both), .transposed = transposed});
}

Expr cast(const Expr& a, Precision precision) {
  if (graph_of(a) == nullptr || type_of(a).precision == precision) return a;
  const detail::Node& node = node_of(a);
  const detail::Type type{node.type.shape, precision, node.type.place};
  if (node.op == Op::constant) return graph_of(a)->constant(node.value, type);
  if (node.op == Op::cast && precision == Precision::f32) return detail::operand(a, 0);
  return graph_of(a)->add({.op = Op::cast, .type = type, .operands = {detail::id_of(a)}});
}

}  // namespace costate
