#include "solvers/linear/products.hpp"

#include <bit>
#include <cstdint>

#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {
namespace {

/// Every rule that can meet an infinite partial derivative multiplies by it through `scale` or `damp`.
Signature with_finite_partials(Graph& graph, Signature signature) {
  const std::vector<bool> linear = graph.dependents(ids_of(signature.inputs.back()));
  std::vector<Expr>& outputs = signature.outputs[0];
  std::vector<Expr> copies(graph.size());
  for (const Id id : graph.reachable(ids_of(outputs))) {
    Node node = graph[id];
    if (linear[id]) {
      for (Id& from : node.operands) from = id_of(copies[from]);
      if (node.op == Op::scale || node.op == Op::damp)
        node.operands[1] = id_of(apply(Op::finite, {graph.expr(node.operands[1])}));
    }
    copies[id] = node.operands == graph[id].operands ? graph.expr(id) : graph.add(std::move(node));
  }
  for (Expr& output : outputs) output = copies[id_of(output)];
  return signature;
}

/// In integers, which vectorise: only an exponent of all ones carries into the sign.
bool all_finite(const double* values, std::size_t count) {
  constexpr std::uint64_t unit = 1ULL << 52, exponent = 0x7FF * unit;
  std::uint64_t carries = 0;
  for (std::size_t i = 0; i < count; ++i)
    carries |= (std::bit_cast<std::uint64_t>(values[i]) & exponent) + unit;
  return carries >> 63 == 0;
}

}  // namespace

Signature product_signature(const StageEquations& equations, bool transposed) {
  const System& system = equations.system;
  const std::vector<Expr>&states = equations.states, &rates = equations.rates;
  std::vector<Expr> vector;
  vector.reserve(states.size());
  for (const Expr& state : states) vector.push_back(system.graph->input(state.shape()));
  return {{{system.time}, system.state, system.context, vector},
          {transposed ? vjp(rates, states, vector) : jvp(rates, states, vector)}};
}

Products::Products(const StageEquations& equations, bool transposed)
    : Products(equations.system, equations.workspace, equations.size(),
               product_signature(equations, transposed)) {}

Products::Products(const System& system, Workspace& workspace, int states, const Signature& signature)
    : states_(states),
      profile_{.entries = states_ + system.rows + system.context_rows},
      plain_(*system.graph, hot(signature), workspace),
      guarded_(*system.graph, hot(with_finite_partials(*system.graph, signature)), workspace) {
  for (const Id id : system.graph->reachable(ids_of(signature.outputs[0]))) {
    const Node& node = (*system.graph)[id];
    if (!node.per_lane) continue;
    profile_.entries += node.size();
    profile_.has_float = profile_.has_float || node.type.precision == Precision::f32;
    profile_.uses_gpu = profile_.uses_gpu || node.type.place != host;
  }
}

bool Products::multiply(int lanes, const double* t, const double* y, const double* context,
                        const double* vectors, double* result) {
  for (Program* program : {&plain_, &guarded_}) {
    program->run(lanes, {t, y, context, vectors}, {result});
    if (all_finite(result, states_ * lanes)) return true;
  }
  return false;
}

}  // namespace costate::detail
