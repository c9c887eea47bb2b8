#include "src/graph/analysis/error_bounds.hpp"

#include <algorithm>

#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {

Expr inherited_error(const Expr& y, std::vector<Expr> errors) {
  if (std::ranges::all_of(errors, is_zero)) return 0;
  const Node& node = node_of(y);
  if (is_identity(node.op)) return errors[0];
  if (node.op == Op::map) return apply_map(node.table->absolute(), errors[0], y.shape());
  if (rearranges(node.op)) return tangent_of(y, std::move(errors));
  Expr total;
  for (std::size_t i = 0; i < errors.size(); ++i) {
    if (is_zero(errors[i])) continue;
    if (is_product(node.op)) {
      total += i == 0 ? with_operands(y, {errors[0], abs(operand(y, 1))})
                      : with_operands(y, {abs(operand(y, 0)), errors[1]});
      continue;
    }
    std::vector<Expr> alone(errors.size());
    alone[i] = errors[i];
    total += node.op == Op::add || node.op == Op::subtract ? errors[i] : abs(tangent_of(y, alone));
  }
  return total;
}

std::vector<Expr> error_bounds(std::span<const Expr> outputs, const std::function<Expr(Id)>& own_error) {
  if (outputs.empty()) return {};
  Graph& graph = *graph_of(outputs[0]);
  std::vector<Expr> errors(graph.size());
  for (const Id id : graph.reachable(ids_of(outputs))) {
    std::vector<Expr> inherited;
    for (const Id from : graph[id].operands) inherited.push_back(errors[from]);
    errors[id] = inherited_error(graph.expr(id), std::move(inherited)) + own_error(id);
  }
  std::vector<Expr> result;
  for (const Expr& output : outputs) result.push_back(typed_like(errors[id_of(output)], output));
  return result;
}

}  // namespace costate::detail
