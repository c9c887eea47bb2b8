// The interpolating adjoint's gradient by the parameters is the integral of (df/dp)' lambda, where lambda is
// the costate. This integrates it over the steps of the backward solve by Gauss quadrature. The nodes are
// collected, so that many are evaluated in one call.
#pragma once

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

struct GaussNode {
  double at, weight;
};

/// A rule on [0, 1], of higher order than a step whose interpolant has this many terms.
const std::vector<GaussNode>& gauss_rule(int terms);

class Quadrature {
 public:
  /// The program takes time, state, context and costate, and adds to the workspace's gradient.
  Quadrature(PreparedModel& prepared, Signature program);

  void begin();
  /// Adds a lane's step, whose costate is in units of `scale`. `state_at` writes the solution at a time.
  void add(const Round& round, int lane, double scale, const std::function<void(double, double*)>& state_at);
  void finish();

 private:
  /// A node is a row of `nodes_`: time, state, context and weighted costate.
  std::size_t node_size() const { return 1 + 2 * rows_ + context_rows_; }
  void flush();

  const Run& run_;
  std::size_t rows_, context_rows_, most_nodes_;
  Program program_;
  std::vector<double> nodes_, columns_;
};

}  // namespace costate::detail
