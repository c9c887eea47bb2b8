#include "src/graph/subgraph.hpp"

#include <algorithm>

#include "src/graph/build.hpp"

namespace costate::detail {

Expr entries_of(const Expr& array, int first, int count) {
  return apply_map(SparseMatrix::range(first, count, array.size()), array, {count, 1});
}

std::vector<Expr> split_like(const Expr& array, std::span<const Expr> like, int first) {
  std::vector<Expr> parts;
  parts.reserve(like.size());
  for (const Expr& part : like) {
    parts.push_back(reshape(entries_of(array, first, part.size()), part.shape()));
    first += part.size();
  }
  return parts;
}

Subgraph::Subgraph(std::vector<Expr> inputs, std::vector<Expr> outputs, bool is_copied)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)) {
  if (is_copied) return;
  callee_ = std::make_shared<Callee>(Callee{ids_of(inputs_), ids_of(outputs_)});
  // As operands of each call, they are computed before it, and only when the parameters change.
  const Graph& graph = *graph_of(inputs_[0]);
  std::set<Id> read(callee_->outputs.begin(), callee_->outputs.end());
  for (const Id id : graph.reachable(callee_->outputs)) {
    if (graph[id].per_lane) read.insert(graph[id].operands.begin(), graph[id].operands.end());
  }
  std::ranges::copy_if(read, std::back_inserter(shared_), [&](Id id) { return !graph[id].per_lane; });
}

Expr Subgraph::operator()(const std::vector<Expr>& arguments) const {
  const Expr all = concat(arguments);
  if (!callee_) return concat(substitute(outputs_, inputs_, split_like(all, inputs_)));
  Node call{
      .op = Op::call, .type = {.shape = {rows_of(outputs_), 1}}, .operands = {id_of(all)}, .callee = callee_};
  call.operands.insert(call.operands.end(), shared_.begin(), shared_.end());
  return graph_of(all)->add(std::move(call));
}

}  // namespace costate::detail
