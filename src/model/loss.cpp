// Missing data, and the usual terms of a loss.
#include <cmath>
#include <costate/loss.hpp>
#include <numbers>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate {

using detail::on_host;
using detail::Op;

namespace {

/// Positive in each entry of `value` that is computed from a missing one, given the same for its operands.
Expr gaps_of(const Expr& value, const std::vector<Expr>& operands) {
  const detail::Node& node = detail::node_of(value);
  if (node.is_data) return value != value;  // NOLINT(misc-redundant-expression)
  if (node.op == Op::concat) return concat(operands);
  if (node.op == Op::map) {
    detail::SparseMatrix pattern = *node.table;
    pattern.values = {};
    return detail::apply_map(pattern, operands[0], value.shape());
  }
  const bool entry_by_entry =
      is_elementwise(node.op) || node.op == Op::reshape || node.op == Op::cast || node.op == Op::transfer;
  Expr total = detail::graph_of(value)->constant(0, {value.shape()});
  for (const Expr& gaps : operands) total += entry_by_entry ? reshape(gaps, value.shape()) : sum(gaps);
  return total;
}

/// `term` where `measured` is there, and else zero.
Expr where_present(const Expr& measured, const Expr& term) {
  return select(present(on_host(measured)), term, 0);
}

/// A row and a column would broadcast to a matrix of all pairs.
void check_shapes(std::string_view where, std::initializer_list<Expr> arguments) {
  Shape common;
  for (const Expr& argument : arguments) {
    if (argument.size() == 1) continue;
    if (common.size() > 1 && argument.shape() != common)
      detail::fail("{}: arrays of {} and {} do not match", where, detail::describe(common),
                   detail::describe(argument.shape()));
    common = argument.shape();
  }
}

}  // namespace

Expr present(const Expr& data) {
  detail::Graph* graph = detail::graph_of(data);
  if (graph == nullptr) return 1;
  std::vector<Expr> gaps(graph->size());
  for (const detail::Id id : graph->reachable(detail::ids_of({&data, 1}))) {
    std::vector<Expr> operands;
    for (const detail::Id from : (*graph)[id].operands) operands.push_back(gaps[from]);
    gaps[id] = gaps_of(graph->expr(id), operands);
  }
  const detail::Type type = detail::type_of(data);
  return detail::move_to(cast(!gaps[detail::id_of(data)], type.precision), type.place, Memory::mapped);
}

Expr squared_error(const Expr& predicted, const Expr& measured, const Expr& weight) {
  check_shapes("squared_error", {predicted, measured, weight});
  return where_present(measured, on_host(weight) * square(on_host(predicted) - on_host(measured)));
}

Expr logarithmic_error(const Expr& predicted, const Expr& measured, const Expr& weight) {
  check_shapes("logarithmic_error", {predicted, measured, weight});
  return squared_error(log(on_host(predicted)), log(on_host(measured)), weight);
}

Expr gaussian_nll(const Expr& predicted, const Expr& measured, const Expr& sigma) {
  check_shapes("gaussian_nll", {predicted, measured, sigma});
  if (const auto number = detail::constant_value(sigma); number && !(*number > 0))
    detail::fail("gaussian_nll: sigma is {}; it must be positive", *number);
  const Expr spread = on_host(sigma);
  return where_present(measured, 0.5 * square((on_host(predicted) - on_host(measured)) / spread) +
                                     log(spread * std::sqrt(2 * std::numbers::pi)));
}

}  // namespace costate
