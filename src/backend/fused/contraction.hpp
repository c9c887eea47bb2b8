// Matrix products, convolutions and long sums, all in one form: for each batch b, row i and column j, the sum
// over k of an entry of one array times an entry of another. Only their indices differ, and those are text.
//
// An array of all lanes has one lane after the other. Lanes become further rows, so that they share the
// weights; or further terms, for a gradient; or batches, if both arrays differ between them.
#pragma once

#include <optional>
#include <string>

#include "src/backend/fused/map_pattern.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail::fused {

struct Extent {
  std::size_t each = 1;
  bool times_lanes = false;

  std::size_t of(std::size_t lanes) const { return times_lanes ? each * lanes : each; }
  std::string text() const;
};

/// How a factor of a convolution finds its entries. The texts are of b, `position`, `tap` and `channel`.
struct WindowText {
  int taps;
  std::string statements;  ///< They give the cell as `found`, or return `no_cell`.
  bool has_border;         ///< They may.
  std::string cell;        ///< Its index in the first channel.
  std::size_t channel_stride;
};

struct Factor {
  Id node = -1;             ///< With none, it is 1.
  std::string index{};      ///< Of b, k, and i or j; unless it has a window.
  bool along_depth = true;  ///< Neighbours in k are neighbours in memory.
  std::optional<WindowText> window{};
};

struct Contraction {
  Extent batches{}, rows{}, columns{}, depth{};
  Factor left{}, right{};
  std::string result{};  ///< Its index, of b, i and j.
  /// For a sparse map with no pattern. Its row then gives the depth, the weight and the rest of the index.
  Id table = -1;

  std::size_t sums(std::size_t lanes) const { return batches.of(lanes) * rows.of(lanes) * columns.of(lanes); }
};

/// Of a matmul or a convolve node. With `sums_lanes`, the latter gives a kernel's gradient.
Contraction product_contraction(const Graph& graph, Id product, bool sums_lanes = false);

/// The sum of left' right over all lanes.
Contraction gradient_contraction(const Term& term);

/// The sums of an array along an axis, in each lane or over all.
Contraction sum_contraction(const Graph& graph, Id array, AxisPattern pattern, bool sums_lanes);

/// Of any other map.
Contraction table_contraction(const Graph& graph, Id map);

/// How a GPU shares out a contraction.
struct Division {
  bool is_tiled = false;
  int parts = 1;
  int tile_rows = 0, tile_columns = 0;         ///< If it is tiled.
  int slices = 1;                              ///< Otherwise, the threads for each sum.
  bool rows_first = true, along_depth = true;  ///< How those follow the larger factor through memory.

  /// `most_parts` limits the cutting of the sums, which keeps the GPU busy when there are few.
  Division(const Contraction& contraction, std::size_t lanes, int processors, int most_parts);

  std::size_t blocks(const Contraction& contraction, std::size_t lanes) const;
};

}  // namespace costate::detail::fused
