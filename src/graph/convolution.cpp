#include "src/graph/convolution.hpp"

#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// Compiled code takes arrays of up to this size entry by entry.
constexpr std::size_t most_copied_entries = 128;

Shape shape_of(const Convolution& c) {
  if (c.gives == Convolution::kernel) return {c.outputs, c.depth()};
  return c.gives == Convolution::images ? Shape{c.count * c.inputs, c.windows.cells()}
                                        : Shape{c.count * c.outputs, c.windows.positions()};
}

/// The windows of one group, with a row for each channel and tap, and a column for each image and position.
/// So the kernel's cotangent is as small as the kernel.
Expr copy_windows(const Convolution& c, const Expr& images, int group) {
  const int taps = c.windows.taps(), positions = c.windows.positions();
  const Shape shape{c.depth(), c.count * positions};
  std::vector<SparseEntry> copies;
  for (int i = 0; i < shape.size(); ++i) {
    const int row = i / shape.columns, column = i % shape.columns;
    const int channel = column / positions * c.inputs + group * (c.inputs / c.groups) + row / taps;
    if (const int cell = c.windows.cell(column % positions, row % taps); cell >= 0)
      copies.push_back({i, channel * c.windows.cells() + cell, 1});
  }
  return apply_map(SparseMatrix::from_entries(shape.size(), images.size(), copies), images, shape);
}

Expr as_product(const Convolution& c, const Expr& images, const Expr& kernel) {
  const Shape weights{c.outputs / c.groups, c.depth()}, shape = shape_of(c);
  std::vector<Expr> parts;
  parts.reserve(c.groups);
  for (int group = 0; group < c.groups; ++group) {
    parts.push_back(matmul(reshape(slice(kernel, group * weights.size(), weights.size()), weights),
                           copy_windows(c, images, group)));
  }
  std::vector<int> by_image(shape.size());
  for (int i = 0; i < shape.size(); ++i) {
    const int row = i / shape.columns;
    by_image[i] = (row % c.outputs * c.count + row / c.outputs) * shape.columns + i % shape.columns;
  }
  return reshape(gather(concat(parts), by_image), shape);
}

}  // namespace

Expr convolve(const Convolution& convolution, const Expr& first, const Expr& second) {
  const Type type = type_of(first).with(shape_of(convolution));
  if (is_zero(first) || is_zero(second)) return graph_of(first)->constant(0, type);
  if (convolution.gives == Convolution::results && convolution.window_entries() <= most_copied_entries)
    return as_product(convolution, first, second);
  // A kernel of rank one, such as the probe's, gives the same channel again and again.
  const bool is_plain =
      convolution.gives == Convolution::results && convolution.count == 1 && convolution.groups == 1;
  if (const auto factors = outer_factors(second, false);
      factors && is_plain && factors->first.size() == convolution.outputs) {
    Convolution one = convolution;
    one.outputs = 1;
    return matmul(factors->first, convolve(one, first, factors->second));
  }
  return graph_of(first)->add({.op = Op::convolve,
                               .type = type,
                               .operands = {id_of(first), id_of(second)},
                               .convolution = std::make_shared<Convolution>(convolution)});
}

Expr convolution_cotangent(const Expr& y, int index, const Expr& other, const Expr& d) {
  const Convolution& own = *node_of(y).convolution;
  Convolution back = own;
  back.gives = own.operand(index);
  const Expr cotangent = back.operand(0) == own.gives ? convolve(back, d, other) : convolve(back, other, d);
  return reshape(cotangent, operand(y, index).shape());
}

bool is_kernel_gradient(const Expr& y) {
  const Node& node = node_of(y);
  return node.op == Op::convolve && node.convolution->gives == Convolution::kernel &&
         node_of(operand(y, 0)).per_lane && node_of(operand(y, 1)).per_lane;
}

}  // namespace costate::detail
