// Orders a graph's nodes for running, and splits them at transfers into segments of one device each.
#pragma once

#include <map>
#include <vector>

#include "src/compile/saved_activations.hpp"
#include "src/device/cpu/gemm.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {

/// What a program reads and computes.
struct Signature {
  /// Each group is one matrix of the caller's, in double on the host: a row for each entry of each
  /// expression, and a column for each lane.
  std::vector<std::vector<Expr>> inputs{}, outputs{};
  /// Summed over lanes and calls into the workspace's gradient.
  std::vector<ParameterCotangent> gradients{};
  const ActivationLayout* keeps = nullptr;     ///< Values to store.
  const ActivationLayout* restores = nullptr;  ///< Values to read instead of computing them.

  /// Each lane may have several tangents. The last rows of a group, as many as these lists say, then belong
  /// to a tangent. In the caller's matrix each of them is repeated in place, once for each direction.
  int directions = 1;
  std::vector<int> tangent_inputs{}, tangent_outputs{};

  /// It runs at every step, and so repays compiling. Its outputs must then lie apart from its inputs.
  bool is_hot = false;
  bool omits_zeros = false;  ///< Outputs that are the constant zero need not be written.
};

inline Signature hot(Signature signature) {
  signature.is_hot = true;
  return signature;
}

struct Call {
  int lanes = 1;
  const double* const* inputs = nullptr;
  double* const* outputs = nullptr;
  SavedActivations kept = nullptr;
};

struct Step {
  enum Kind : unsigned char {
    // These give `node` its value.
    compute,
    receive,
    restore,
    // These copy its value somewhere.
    send,    ///< `target` is the transfer's node.
    output,  ///< `target` is the group, and `row` the first row there.
    keep,
    defer,       ///< `target` indexes WeightGradientBuffer::stored.
    accumulate,  ///< Compiled code adds it to the gradient of the leaf `target`.
    add_kernel,  ///< Reads the operands of a convolution. `target` indexes WeightGradientBuffer::kernels.
  };
  Kind kind = compute;
  Id node = 0;
  int target = 0, row = 0;

  bool defines() const { return kind <= restore; }
};

struct Segment {
  Place place = host;
  int phase = 0;  ///< Segments of one phase do not depend on each other.
  std::vector<Step> steps;
};

/// Whether a node only gives another shape to consecutive entries of its operand.
inline bool is_view(const Node& node) {
  return node.op == Op::reshape || (node.op == Op::map && node.table->is_range());
}

/// A reshape or a slice is no step: it is a view of its root's entries.
struct View {
  Id root = 0;
  int first = 0;
};

struct Schedule {
  /// Of the signature's gradients, `deferred` is stored for later products, and `accumulated` and `kernels`
  /// are summed at once.
  Schedule(const Graph& graph, const Signature& signature, const std::vector<Expr>& deferred,
           const std::vector<ParameterCotangent>& accumulated = {}, const std::vector<Expr>& kernels = {});

  /// The roots of what a step reads.
  std::vector<Id> reads(const Step& step) const;

  bool is_restored(Id id) const { return restores && kept->contains(id); }

  const Graph& graph;
  const ActivationLayout* kept;
  bool restores;
  std::vector<View> views;
  std::vector<Segment> shared;  ///< Run when the parameters have changed.
  std::vector<Segment> lanes;   ///< Run in every call.
  std::vector<bool> escapes;    ///< Read outside the segment that defines it.
};

/// Offsets in a scratch area. A slot that is given back serves the next value of its size.
class Slots {
 public:
  std::size_t take(std::size_t bytes);
  void give(std::size_t offset, std::size_t bytes) { free_.emplace(round_up(bytes, 8), offset); }
  std::size_t size() const { return size_; }

 private:
  std::multimap<std::size_t, std::size_t> free_;
  std::size_t size_ = 0;
};

/// The shapes and strides of one lane's product, with no addresses.
Gemm product_of(const Graph& graph, Id matmul);

inline std::size_t bytes_of(const Node& node) { return node.size() * bytes_of(node.type.precision); }

}  // namespace costate::detail
