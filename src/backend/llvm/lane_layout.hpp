// How compiled code fills the CPU's vectors, and which nodes are small enough to be compiled.
//
// Compiled code has no loops: each entry of an array is written out. That suits scalars and short arrays,
// for which the interpreter's dispatch costs more than their arithmetic. A long array is left to the
// interpreter's loops and to the matrix products of the library, which are as fast as compiled code would be.
#pragma once

#include <optional>
#include "src/graph/graph.hpp"

namespace costate::detail {

struct LaneLayout {
  enum class Kind : unsigned char {
    one_lane,    ///< There is one lane, and a vector holds neighbouring entries of an array.
    members,     ///< A vector holds one entry of several members.
    directions,  ///< A vector holds one entry of several tangents of one member.
  };

  /// For one member or for several `side_by_side`, with that many tangents each.
  static LaneLayout of(bool side_by_side, int directions);

  /// The entries of one lane's array that share a vector.
  int entries_in_vector(Precision precision) const;

  /// The longest array that is compiled.
  int most_entries() const { return kind == Kind::one_lane ? 128 : 32; }

  /// The same for one whose entries are only joined, picked or written, or summed into a gradient.
  int most_listed_entries() const { return kind == Kind::one_lane ? 2048 : 256; }

  /// About how many instructions a node takes; or nothing, if it is not compiled.
  std::optional<std::size_t> cost_of(const Graph& graph, Id id) const;

  /// The same for all per-lane nodes that these are computed from.
  std::optional<std::size_t> cost_of(std::span<const Expr> values) const;

  Kind kind;
  int directions;
  int width;  ///< The lanes in a vector.
};

/// LLVM's time grows faster than a function's length, so longer programs are cut into blocks of this cost.
constexpr std::size_t most_block_cost = 2500;

}  // namespace costate::detail
