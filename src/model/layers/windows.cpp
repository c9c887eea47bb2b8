#include "src/model/layers/windows.hpp"

#include <fmt/format.h>

#include <climits>
#include <cstdint>

#include "src/base/fail.hpp"
#include "src/graph/convolution.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/size_limit.hpp"

namespace costate::detail {

int entries_of(std::string_view where, const std::vector<int>& extents) {
  std::int64_t count = 1;
  for (const int extent : extents) {
    count *= extent;
    if (count < 1 || count > INT_MAX) {
      fail("{}: an array of {} is not possible; it needs from 1 to 2^31 - 1 entries", where,
           fmt::join(extents, " x "));
    }
  }
  SizeLimit::check(static_cast<double>(count));
  return static_cast<int>(count);
}

Windows windows_of(std::string_view where, const std::vector<int>& input, const Conv& layer) {
  const int count = static_cast<int>(input.size()) - 1;
  if (count == 0) {
    fail(
        "{}: it needs {{channels, length}}, {{channels, height, width}} or {{channels, depth, height, "
        "width}}, "
        "but gets {} features",
        where, input[0]);
  }
  for (const auto& [name, given] : {std::pair("size", layer.size),
                                    {"stride", layer.stride},
                                    {"padding", layer.padding},
                                    {"dilation", layer.dilation}}) {
    if (given.axes != 0 && given.axes != count)
      fail("{}: its {} is for {} axes, but the input has {} beside its channels", where, name, given.axes,
           count);
  }
  Windows windows{.periodic = layer.border == Border::periodic};
  std::vector<int> padded_extents{input[0]};
  for (int i = 0; i < count; ++i) {
    const Axis axis{input[i + 1], layer.size[i], layer.stride[i], layer.dilation[i], layer.padding[i]};
    if (axis.size < 1 || axis.stride < 1 || axis.dilation < 1 || axis.padding < 0) {
      fail("{}: size {}, stride {} and dilation {} must be positive, and padding {} not negative", where,
           axis.size, axis.stride, axis.dilation, axis.padding);
    }
    const std::int64_t padded = axis.extent + std::int64_t{2} * axis.padding;
    const std::int64_t span = std::int64_t{axis.size - 1} * axis.dilation + 1;
    if (padded > INT_MAX / 2)
      fail("{}: {} cells with a padding of {} are too many", where, axis.extent, axis.padding);
    if (padded < span)
      fail("{}: a window of {} does not fit {} cells with a padding of {}", where, span, axis.extent,
           axis.padding);
    padded_extents.push_back(static_cast<int>(padded));
    windows.axes[windows.axes.size() - count + i] = axis;
  }
  entries_of(where, padded_extents);
  return windows;
}

std::vector<int> result_extents(const Windows& windows, const std::vector<int>& input, int channels) {
  std::vector<int> extents{channels};
  for (const Axis& axis : std::span(windows.axes).last(input.size() - 1)) extents.push_back(axis.positions());
  return extents;
}

std::vector<int> kernel_extents(const Windows& windows, const std::vector<int>& input, const Conv& layer) {
  std::vector<int> extents{layer.channels, input[0] / layer.groups};
  for (const Axis& axis : std::span(windows.axes).last(input.size() - 1)) extents.push_back(axis.size);
  return extents;
}

Expr convolve_rows(const Windows& windows, int groups, const Expr& x, const Expr& weight, const Expr& bias) {
  const auto [rows, entries] = x.shape();
  const int outputs = weight.shape().rows;
  const int size = entries_of("a convolution's results", {rows, outputs, windows.positions()});
  const Expr y = convolve({windows, rows, entries / windows.cells(), outputs, groups}, x, weight);
  std::vector<int> channels(y.shape().rows);
  for (int i = 0; i < std::ssize(channels); ++i) channels[i] = i % outputs;
  return reshape(graph_of(bias) != nullptr ? y + gather(bias, channels) : y, {rows, size / rows});
}

std::vector<int> transposed_extents(const std::vector<int>& input, const Conv& layer,
                                    PerAxis output_padding) {
  if (input.size() < 2 || input.size() > 4) fail("it needs channels followed by one to three extents");
  if (layer.groups < 1 || input[0] % layer.groups != 0 || layer.channels % layer.groups != 0)
    fail("{} groups do not divide both the {} channels that it gets and the {} that it gives", layer.groups,
         input[0], layer.channels);
  std::vector<int> extents{layer.channels};
  for (int i = 0; i + 1 < std::ssize(input); ++i) {
    if (output_padding[i] < 0 || output_padding[i] >= layer.stride[i])
      fail("its output padding is {}; it must be at least 0, and less than the stride", output_padding[i]);
    const double cells = (input[i + 1] - 1.0) * layer.stride[i] - 2.0 * layer.padding[i] +
                         (layer.size[i] - 1.0) * layer.dilation[i] + output_padding[i] + 1;
    if (cells < 1 || cells > INT_MAX) fail("its result would have {} cells along an axis", cells);
    extents.push_back(static_cast<int>(cells));
  }
  return extents;
}

Expr convolve_back(const Windows& windows, int groups, const Tensor& x, const Tensor& kernel,
                   const std::vector<int>& extents) {
  Graph& graph = *graph_of(x.entries());
  const int rows = extents[0], channels = x.extents()[1];
  const Type type = type_of(x.entries()).with({rows, entries_of("its result", extents) / rows});
  // A convolution is linear, so its pullback does not read these images.
  const Expr images = graph.add({.op = Op::input, .type = type, .symbol = graph.new_symbol()});
  const Expr results = convolve_rows(
      windows, groups, images, reshape(kernel.entries(), {channels, kernel.entries().size() / channels}), 0);
  const Expr cotangent = reshape(x.entries(), results.shape());
  return vjp({&results, 1}, {&images, 1}, {&cotangent, 1})[0];
}

namespace {

/// The shape of a pool's result, and for each of its entries that of `x` under each tap.
struct Pool {
  Pool(const Windows& windows, const Expr& x)
      : windows(windows), shape{x.shape().rows, x.shape().columns / windows.cells() * windows.positions()} {
    entries_of("a pool's windows", {shape.size(), windows.taps()});
  }

  int source(int entry, int tap) const {
    return entry / windows.positions() * windows.cells() + windows.cell(entry % windows.positions(), tap);
  }

  Windows windows;
  Shape shape;
};

}  // namespace

// Of equal entries the first wins, and so gets the whole cotangent, as in PyTorch.
Expr largest_in_windows(const Windows& windows, const Expr& x) {
  const Pool pool(windows, x);
  std::vector<int> indices(pool.shape.size());
  Expr result;
  for (int tap = 0; tap < windows.taps(); ++tap) {
    for (int i = 0; i < pool.shape.size(); ++i) indices[i] = pool.source(i, tap);
    result = tap == 0 ? gather(x, indices) : max(result, gather(x, indices));
  }
  return reshape(result, pool.shape);
}

Expr mean_in_windows(const Windows& windows, const Expr& x) {
  const Pool pool(windows, x);
  std::vector<SparseEntry> shares;
  for (int i = 0; i < pool.shape.size(); ++i) {
    for (int tap = 0; tap < windows.taps(); ++tap)
      shares.push_back({i, pool.source(i, tap), 1.0 / windows.taps()});
  }
  return reshape(sparse_matmul(pool.shape.size(), shares, x), pool.shape);
}

}  // namespace costate::detail
