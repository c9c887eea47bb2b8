// The structure of a sparse LU factorisation whose pivots lie on the diagonal, as dense blocks.
//
// Neighbouring pivots that reach nearly the same rows form a supernode. Its *front* is the dense matrix of
// its pivots and those rows. Eliminating the pivots leaves an *update* of the other rows, which is added to
// the front of the parent. This is the multifrontal method; see Liu, SIAM Review 34 (1992).
#pragma once

#include <cstddef>

#include "src/graph/analysis/sparsity.hpp"

namespace costate::detail {

struct Supernodes {
  /// The most pivots in one. Their block is inverted as a whole.
  static constexpr int widest = 32;

  struct Node {
    int pivots = 0, rest = 0;   ///< The rows of its front.
    std::size_t first_row = 0;  ///< In `rows` and `in_parent`.
    /// Where its blocks lie among the factors: `pivots` lines as long as the front, then as many as the rest.
    std::size_t first_value = 0;
    std::size_t update = 0;  ///< Where its update waits for the parent.
    std::vector<int> children{};

    int size() const { return pivots + rest; }
    /// Lines are padded to whole vectors, which products are much faster with.
    int padded_pivots() const { return (pivots + 3) / 4 * 4; }
    int padded_rest() const { return (rest + 3) / 4 * 4; }
    int line() const { return padded_pivots() + padded_rest(); }
  };

  /// `order` lists the rows of a square pattern in the order in which they may be eliminated with little
  /// fill. The pattern is taken together with its transpose.
  Supernodes(const Pattern& pattern, std::span<const int> order);

  std::vector<Node> nodes;          ///< Children come before their parent.
  std::vector<int> rows;            ///< Of each front, by their numbers in the pattern.
  std::vector<int> in_parent;       ///< For each of those that is no pivot, its place in the parent's front.
  std::vector<std::size_t> places;  ///< For each entry of the pattern, where it starts among the factors.
  std::size_t values = 0, update_values = 0;
  double flops = 0;
};

}  // namespace costate::detail
