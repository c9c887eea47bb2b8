// A part of a graph that is used several times with other inputs, as a step uses the right-hand side for each
// stage.
//
// A small one is copied for each use, so that it is simplified together with what surrounds it. A large one
// becomes an Op::call, and is compiled once. Calls have no derivative, and the interpreter cannot run them.
#pragma once

#include "src/graph/graph.hpp"

namespace costate::detail {

class Subgraph {
 public:
  /// `inputs` are all the per-lane leaves that `outputs` read. Both are in double on the host.
  Subgraph(std::vector<Expr> inputs, std::vector<Expr> outputs, bool is_copied);

  /// The entries of all outputs, one after the other, given those of all inputs.
  Expr operator()(const std::vector<Expr>& arguments) const;

 private:
  std::vector<Expr> inputs_, outputs_;
  std::shared_ptr<const Callee> callee_;  // Null if it is copied.
  std::vector<Id> shared_;                // What it reads that all lanes share.
};

/// `count` entries of an array from `first` on, as a column.
Expr entries_of(const Expr& array, int first, int count);

/// Consecutive entries of an array from `first` on, in the shapes of `like`.
std::vector<Expr> split_like(const Expr& array, std::span<const Expr> like, int first = 0);

}  // namespace costate::detail
