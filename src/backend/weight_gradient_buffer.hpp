// A parameter's gradient is a sum over all lanes of all calls. Forming a weight's share in each call
// would be a thin product that rewrites the whole matrix. Instead each call appends its layer inputs and
// cotangents as rows of a fixed buffer, and a few large GEMMs empty the buffer into the gradient. A
// convolution's share is no thin product, so each call adds that at once.
#pragma once

#include "src/backend/workspace.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {

class WeightGradientBuffer {
 public:
  WeightGradientBuffer(Workspace& workspace, const std::vector<ParameterCotangent>& cotangents);

  /// The values that each call stores, a row for each lane.
  const std::vector<Expr>& stored() const { return stored_; }
  std::byte* rows(int index) { return static_cast<std::byte*>(rows_[index].data()); }
  /// The cotangents of kernels, which each call adds to the gradient.
  const std::vector<Expr>& kernels() const { return kernels_; }
  std::byte* kernel_gradient(int index) { return static_cast<std::byte*>(kernel_gradients_[index].data); }
  /// The first free row.
  std::size_t row() const { return row_; }

  /// Allocates for calls of up to `lanes` lanes. The rows move.
  void reserve(int lanes);
  /// Flushes unless `lanes` more rows fit. That depends only on the calls since `discard`, so that the
  /// rounding of a gradient does not depend on earlier passes.
  void make_room(int lanes);
  void advance(int lanes) { row_ += lanes; }
  /// Queues the products that add the stored rows to the workspace's gradient.
  void flush();
  void discard() { row_ = 0, widest_ = 0; }

 private:
  /// target += left' right, or with no left factor the sum of the rows of right.
  struct Sum {
    int left, right;
    Numbers target;
  };

  int store(const Expr& value);
  std::size_t rows_for(std::size_t lanes) const;

  Workspace& workspace_;
  std::vector<Expr> stored_, kernels_;
  std::vector<Numbers> kernel_gradients_;
  std::vector<Sum> sums_;
  std::vector<Buffer> rows_;
  std::map<std::pair<Place, Precision>, Buffer> ones_;
  std::size_t row_ = 0, limit_ = 0;
  int widest_ = 0;
};

}  // namespace costate::detail
