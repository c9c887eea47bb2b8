#include "src/graph/rewrites/gates.hpp"

#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// A value that is `rest` where the condition holds, and zero elsewhere.
struct Gated {
  Expr condition, rest;
};

std::optional<Gated> gate_of(const Expr& value, bool is_condition) {
  if (is_condition) return Gated{value, 1};
  const Op op = node_of(value).op;
  if (op == Op::select && is_zero(operand(value, 2))) return Gated{operand(value, 0), operand(value, 1)};
  return std::nullopt;
}

}  // namespace

std::vector<Expr> with_gates_as_choices(std::span<const Expr> exprs) {
  if (exprs.empty()) return {};
  std::vector<bool> is_condition(graph_of(exprs[0])->size());  // It is 0 or 1.
  return rewrite(exprs, [&](const Expr& y, const std::vector<Expr>& operands) -> std::optional<Expr> {
    const Node& node = node_of(y);
    const Op op = node.op;
    const bool joins = op == Op::multiply || op == Op::max || (op == Op::map && node.table->is_gather());
    is_condition[id_of(y)] = is_comparison(op) || (joins && is_condition[node.operands.front()] &&
                                                   is_condition[node.operands.back()]);
    if (is_condition[id_of(y)]) return std::nullopt;
    const int gating_operands = op == Op::multiply ? 2 : op == Op::divide || op == Op::negate ? 1 : 0;
    for (int i = 0; i < gating_operands; ++i) {
      const std::optional<Gated> gated = gate_of(operands[i], is_condition[node.operands[i]]);
      if (!gated) continue;
      std::vector<Expr> inner = operands;
      inner[i] = gated->rest;
      return select(gated->condition, apply(op, inner), 0);
    }
    return std::nullopt;
  });
}

}  // namespace costate::detail
