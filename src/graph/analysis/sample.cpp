#include "src/graph/analysis/sample.hpp"

#include <map>

#include "src/device/cpu/gemm.hpp"
#include "src/graph/analysis/structure.hpp"

namespace costate::detail {
namespace {

using Values = std::vector<double>;

Values product(const Node& node, Values a, Values b) {
  const std::ptrdiff_t m = node.type.shape.rows, n = node.type.shape.columns, k = std::ssize(a) / m;
  Values c(node.size());
  host_gemm({.m = m,
             .n = n,
             .k = k,
             .a = node.transposed.a ? Strided{a.data(), 1, m} : Strided{a.data(), k, 1},
             .b = node.transposed.b ? Strided{b.data(), 1, k} : Strided{b.data(), n, 1},
             .c = {c.data(), n, 1}});
  return c;
}

}  // namespace

Values sample(const Expr& expr, const std::function<Values(const Node&)>& given) {
  const Graph& graph = *graph_of(expr);
  std::map<Id, Values> known;
  for (const Id id : graph.reachable(ids_of({&expr, 1}))) {
    const Node& node = graph[id];
    const auto at = [&](std::size_t i) -> Values& { return known[node.operands[i % node.operands.size()]]; };
    Values& out = known[id];
    if (is_elementwise(node.op)) {
      for (int i = 0; i < node.size(); ++i) out.push_back(evaluate(node.op, at(0)[i], at(1)[i], at(2)[i]));
    } else if (node.op == Op::map) {
      out.resize(node.size());
      for (const auto [row, column, weight] : node.table->entries()) out[row] += weight * at(0)[column];
    } else if (rearranges(node.op)) {
      for (const Id part : node.operands) out.insert(out.end(), known[part].begin(), known[part].end());
    } else {
      out = node.op == Op::constant ? Values(node.size(), node.value)
            : node.op == Op::table  ? node.table->values
            : node.op == Op::matmul ? product(node, at(0), at(1))
                                    : given(node);
    }
  }
  return known[id_of(expr)];
}

}  // namespace costate::detail
