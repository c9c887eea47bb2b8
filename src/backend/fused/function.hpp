// What a fused program computes, and where its arrays lie. All of it runs on one GPU, so transfers mean
// nothing here.
#pragma once

#include <vector>

#include "src/backend/fused/device/launch.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail::fused {

/// The entries of a node, in its own precision, one lane after the other.
struct Location {
  int array = array_scratch;
  std::size_t bytes = 0, bytes_for_each = 0;  ///< See Arrays::at.
  std::size_t stride = 0;                     ///< The entries from one lane to the next.
  int parts = 1;                              ///< The value is the sum of this many such arrays in a row.
};

struct Binding {
  Id node;
  Location at;
};

struct Function {
  /// Binds expressions that lie side by side in the caller's next matrix. Its lanes are `stride` entries
  /// apart, unless that is zero.
  Function& reads(std::span<const Expr> values, std::size_t stride = 0) {
    return bind(given, values, stride);
  }
  Function& writes(std::span<const Expr> values) { return bind(wanted, values, 0); }
  /// Says that the last matrix lies in the frame; see Launch.
  Function& in_frame() {
    framed |= 1U << (array_matrices + matrices - 1);
    return *this;
  }

  /// What a pullback computes. If this function stores any value on the way to that, it keeps it.
  void keep_for(const Function& pullback);

  /// Makes each sparse map that has both long and short rows the sum of two. A thread can then take a short
  /// row, and many threads a long one.
  void even_out_maps(Graph& graph);

  std::vector<Binding> given, wanted;
  std::vector<ParameterCotangent> gradients;  ///< Summed over lanes and calls.
  std::vector<Id> later;                      ///< See `keep_for`.
  unsigned framed = 1U << array_kept;
  int matrices = 0;

 private:
  Function& bind(std::vector<Binding>& bindings, std::span<const Expr> values, std::size_t stride);
};

/// What a function is compiled for.
struct Target {
  std::size_t lanes;  ///< At most.
  int processors;
  std::size_t shared_bytes;  ///< For one block.
};

}  // namespace costate::detail::fused
