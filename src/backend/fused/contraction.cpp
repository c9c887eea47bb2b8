#include "src/backend/fused/contraction.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "src/backend/fused/device/tasks.hpp"
#include "src/compile/schedule.hpp"
#include "src/device/windows.hpp"

namespace costate::detail::fused {
namespace {

using fmt::format;
using Size = std::size_t;

Size divide_up(Size value, Size by) { return (value + by - 1) / by; }

/// `variable` counts lanes, and within each `count` items that lie `stride` apart. Gives its item's index.
std::string item_index(std::string_view variable, Size count, Size stride, const Node& array) {
  const Size size = array.size();
  if (!array.per_lane) return format("{} % {} * {}", variable, count, stride);
  if (count == 1 || count * stride == size) return format("{} * {}", variable, size / count);
  return format("{0} / {1} * {2} + {0} % {1} * {3}", variable, count, size, stride);
}

Contraction matmul_contraction(const Graph& graph, Id id) {
  const Gemm g = product_of(graph, id);
  const Id a = graph[id].operands[0], b = graph[id].operands[1];
  const Size m = g.m, n = g.n;
  const Extent depth{static_cast<Size>(g.k)};
  if (graph[a].per_lane == graph[b].per_lane) {
    return {{1, graph[a].per_lane},
            {m},
            {n},
            depth,
            {a, format("b * {} + i * {} + k * {}", graph[a].size(), g.a.row, g.a.column), g.a.column == 1},
            {b, format("b * {} + k * {} + j * {}", graph[b].size(), g.b.row, g.b.column), g.b.row == 1},
            format("b * {} + i * {} + j", m * n, n)};
  }
  if (graph[a].per_lane) {
    return {{},
            {m, true},
            {n},
            depth,
            {a, format("{} + k * {}", item_index("i", m, g.a.row, graph[a]), g.a.column), g.a.column == 1},
            {b, format("k * {} + j * {}", g.b.row, g.b.column), g.b.row == 1},
            format("i * {} + j", n)};
  }
  return {{},
          {n, true},
          {m},
          depth,
          {b, format("{} + k * {}", item_index("i", n, g.b.column, graph[b]), g.b.row), g.b.row == 1},
          {a, format("j * {} + k * {}", g.a.row, g.a.column), g.a.column == 1},
          format("{} + j * {}", item_index("i", n, 1, graph[id]), n)};
}

/// Where a periodic window passes a cell more than once with the same tap, each pass counts as a tap.
int passes_along(const Windows& windows, const Axis& axis) {
  return windows.periodic ? (axis.positions() - 1) * axis.stride / axis.extent + 1 : 1;
}

/// Statements that give `found`: the cell under `tap` at the position `from`; or with `backward`, the
/// position at which `tap` lies on the cell `from`. They return `no_cell` if there is none.
std::string window_statements(const Windows& windows, bool backward) {
  std::string text = "unsigned found = 0; ";
  int from_step = 1, tap_step = 1, found_step = 1, pass_step = windows.taps();
  for (auto axis = windows.axes.rbegin(); axis != windows.axes.rend(); ++axis) {
    if (*axis == Axis{}) continue;
    const int extent = axis->extent, positions = axis->positions(), passes = passes_along(windows, *axis);
    const int from_count = backward ? extent : positions;
    const std::string from = format("int(from / {} % {})", from_step, from_count),
                      shift = format("(int(tap / {} % {}) * {} - {})", tap_step, axis->size, axis->dilation,
                                     axis->padding);
    std::string at =
        backward ? format("{} - {}", from, shift) : format("{} * {} + {}", from, axis->stride, shift);
    if (windows.periodic) {
      at = axis->padding <= extent && axis->span() <= extent
               ? format("wrapped({}, {})", at, extent)
               : format("(({0}) % {1} + {1}) % {1}", at, extent);
    }
    if (backward && passes > 1) at += format(" + tap / {} % {} * {}", pass_step, passes, extent);
    const int stride = backward ? axis->stride : 1, end = backward ? positions : extent;
    const bool always_found = windows.periodic && (!backward || (stride == 1 && positions == extent));
    text += format("{{ const unsigned at = {}; ", at);
    if (!always_found) text += format("if (at % {0} != 0 || at / {0} >= {1}) return no_cell; ", stride, end);
    text += format("found += at / {} * {}; }} ", stride, found_step);
    from_step *= from_count, tap_step *= axis->size, found_step *= end, pass_step *= passes;
  }
  return text;
}

/// The batches are the groups, and then the lanes, unless those can be further images.
class ConvolutionIndices {
 public:
  ConvolutionIndices(const Graph& graph, Id id, bool sums_lanes)
      : graph_(graph),
        node_(graph[id]),
        c_(*node_.convolution),
        inputs_(c_.inputs / c_.groups),
        outputs_(c_.outputs / c_.groups),
        taps_(c_.windows.taps()),
        cells_(c_.windows.cells()),
        positions_(c_.windows.positions()),
        joins_lanes_(sums_lanes || (c_.gives != Convolution::kernel &&
                                    !graph[node_of(Convolution::kernel)].per_lane && node_.per_lane)) {}

  Contraction contraction() const {
    const Extent batches{static_cast<Size>(c_.groups), node_.per_lane && !joins_lanes_};
    const auto of_images = [&](Size each) { return Extent{c_.count * each, joins_lanes_}; };
    if (c_.gives == Convolution::results) {
      return {batches,
              of_images(positions_),
              {outputs_},
              {inputs_ * taps_},
              under_window(Convolution::images, taps_, false),
              {node_of(Convolution::kernel), kernel_index("j", "k")},
              results_index("i", "j")};
    }
    if (c_.gives == Convolution::kernel) {
      return {batches,
              {inputs_ * taps_},
              {outputs_},
              of_images(positions_),
              under_window(Convolution::images, taps_, true),
              {node_of(Convolution::results), results_index("k", "j")},
              kernel_index("j", "i")};
    }
    Size passed_taps = taps_;
    for (const Axis& axis : c_.windows.axes) passed_taps *= passes_along(c_.windows, axis);
    const std::string output = format("k / {}", passed_taps);
    return {batches,
            of_images(cells_),
            {inputs_},
            {outputs_ * passed_taps},
            under_window(Convolution::results, passed_taps, false),
            {node_of(Convolution::kernel), kernel_index(output, format("j * {0} + k % {0}", taps_))},
            index_in(Convolution::images, format("i / {}", cells_), "j", format("i % {}", cells_))};
  }

 private:
  Id node_of(Convolution::Array array) const { return node_.operands[c_.operand(0) == array ? 0 : 1]; }
  bool is_per_lane(Convolution::Array array) const {
    return array == c_.gives ? node_.per_lane : graph_[node_of(array)].per_lane;
  }

  /// In the images or the results.
  std::string index_in(Convolution::Array array, std::string image, std::string_view channel,
                       std::string_view cell) const {
    if (!is_per_lane(array)) image = format("{} % {}", image, c_.count);
    if (is_per_lane(array) && !joins_lanes_) image = format("b / {} * {} + {}", c_.groups, c_.count, image);
    const bool is_images = array == Convolution::images;
    return format("((({}) * {} + b % {}) * {} + {}) * {} + {}", image, c_.groups, c_.groups,
                  is_images ? inputs_ : outputs_, channel, is_images ? cells_ : positions_, cell);
  }

  std::string results_index(std::string_view position, std::string_view output) const {
    return index_in(Convolution::results, format("{} / {}", position, positions_), output,
                    format("{} % {}", position, positions_));
  }

  std::string kernel_index(std::string_view output, std::string_view term) const {
    const bool has_lanes = is_per_lane(Convolution::kernel) && !joins_lanes_;
    return format("({} * {} + {}) * {} + {}", has_lanes ? "b" : format("b % {}", c_.groups), outputs_, output,
                  inputs_ * taps_, term);
  }

  /// The position counts the images too.
  Factor under_window(Convolution::Array array, Size taps, bool along_depth) const {
    const bool backward = array == Convolution::results;
    const Size places = backward ? cells_ : positions_;
    const std::string search = window_statements(c_.windows, backward);
    return {
        node_of(array), "", along_depth,
        WindowText{static_cast<int>(taps), format("const unsigned from = position % {}; {}", places, search),
                   search.find("no_cell") != std::string::npos,
                   index_in(array, format("position / {}", places), "0", "found"),
                   backward ? positions_ : cells_}};
  }

  const Graph& graph_;
  const Node& node_;
  const Convolution& c_;
  const Size inputs_, outputs_, taps_, cells_, positions_;  // The first two are those of a group.
  const bool joins_lanes_;
};

int power_of_two(Size at_least, Size lowest, Size highest) {
  return static_cast<int>(std::clamp(std::bit_ceil(at_least), lowest, highest));
}

}  // namespace

std::string Extent::text() const { return times_lanes ? format("x.lanes * {}", each) : std::to_string(each); }

Contraction product_contraction(const Graph& graph, Id product, bool sums_lanes) {
  return graph[product].op == Op::matmul ? matmul_contraction(graph, product)
                                         : ConvolutionIndices(graph, product, sums_lanes).contraction();
}

Contraction gradient_contraction(const Term& term) {
  const Size depth = term.left.shape().rows, m = term.left.shape().columns, n = term.right.shape().columns;
  return {{},
          {m},
          {n},
          {depth, true},
          {id_of(term.left), item_index("k", depth, m, node_of(term.left)) + " + i", m == 1},
          {id_of(term.right), item_index("k", depth, n, node_of(term.right)) + " + j", n == 1},
          format("i * {} + j", n)};
}

Contraction sum_contraction(const Graph& graph, Id array, AxisPattern pattern, bool sums_lanes) {
  const Node& node = graph[array];
  const Size length = node.size() / pattern.count;
  const std::string term = node.per_lane ? "k" : format("k % {}", length);
  return {{1, node.per_lane && !sums_lanes},
          {static_cast<Size>(pattern.count)},
          {},
          {length, sums_lanes},
          {array,
           format("b * {0} + ({1} / {2} * {3} + i) * {2} + {1} % {2}", node.size(), term, pattern.run,
                  pattern.count),
           pattern.run > 4 || pattern.count == 1},
          {},
          format("b * {} + i", pattern.count)};
}

Contraction table_contraction(const Graph& graph, Id map) {
  const Node& node = graph[map];
  const Size rows = node.size();
  return {{1, node.per_lane},
          {rows},
          {},
          {divide_up(node.table->indices.size(), rows)},
          {node.operands[0], format("b * {}", node.table->columns)},
          {},
          format("b * {} + i", rows),
          map};
}

Division::Division(const Contraction& c, Size lanes, int processors, int most_parts) {
  constexpr Size most_thin = 4;
  const Size rows = c.rows.of(lanes), columns = c.columns.of(lanes), depth = c.depth.of(lanes);
  const auto cut = [&](Size wanted_blocks, Size least_terms) {
    const Size most = std::clamp<Size>(depth / least_terms, 1, most_parts);
    parts = static_cast<int>(std::clamp<Size>(wanted_blocks / blocks(c, lanes), 1, most));
    parts = static_cast<int>(divide_up(depth, round_up(divide_up(depth, parts), tile_depth)));
  };
  // A tile finds a window's cells once, which gains more than its empty columns cost.
  is_tiled = std::min(rows, columns) > (c.left.window ? 0 : most_thin);
  if (is_tiled) {
    tile_rows = power_of_two(rows, 16, 64);
    tile_columns = power_of_two(columns, 512 / tile_rows, 64);
    const auto is_idle = [&] {
      return blocks(c, lanes) * std::clamp<Size>(depth / 128, 1, most_parts) < processors / 2U;
    };
    if (is_idle() && tile_columns == 64) tile_columns = 32;
    if (is_idle() && tile_rows == 64 && tile_columns == 32) tile_columns = 16;
    // A launch mostly has two such tasks, and a processor has room for three blocks. A gradient may have more
    // parts, which are added only at the end of a pass.
    cut(Size{most_parts > 8 ? 4U : 3U} * processors / 2, Size{2} * tile_depth);
    return;
  }
  rows_first = rows >= columns;
  along_depth = (rows_first ? c.left : c.right).along_depth;
  const Size threads = Size{1024} * processors,
             side_by_side = along_depth ? 1 : power_of_two(std::max(rows, columns), 1, 32);
  slices = power_of_two(std::min(depth / 4, std::max<Size>(along_depth ? 32 : 1, threads / c.sums(lanes))), 1,
                        block_threads / side_by_side);
  cut(Size{4} * processors, Size{32} * slices);
}

Size Division::blocks(const Contraction& c, Size lanes) const {
  if (!is_tiled) return parts * divide_up(c.sums(lanes), block_threads / slices);
  return parts * c.batches.of(lanes) * divide_up(c.rows.of(lanes), tile_rows) *
         divide_up(c.columns.of(lanes), tile_columns);
}

}  // namespace costate::detail::fused
