// The layers that slide a window over the channels of a line, an image or a volume. Each function takes a
// matrix with one input in each row. A convolution is an operation of the graph, and pools are sparse maps.
#pragma once

#include <costate/expr.hpp>
#include <costate/layers.hpp>
#include <string_view>

#include "src/device/windows.hpp"

namespace costate::detail {

/// The windows of a layer over an input with these extents. Throws, starting with `where`, unless the input
/// has channels and they fit it.
Windows windows_of(std::string_view where, const std::vector<int>& input, const Conv& layer);

/// The extents of a result with this many channels, and of the kernel that gives it.
std::vector<int> result_extents(const Windows& windows, const std::vector<int>& input, int channels);
std::vector<int> kernel_extents(const Windows& windows, const std::vector<int>& input, const Conv& layer);

/// `weight` has a row for each channel of the result, and `bias` is a column or zero.
Expr convolve_rows(const Windows& windows, int groups, const Expr& x, const Expr& weight, const Expr& bias);
/// The extents of the images that a convolution with the windows of `layer` takes to those of `input`, with
/// the channels of `layer`. Throws unless there are such.
std::vector<int> transposed_extents(const std::vector<int>& input, const Conv& layer, PerAxis output_padding);
/// The transpose of that convolution, applied to `x`. The first axis of `x` and of `extents` counts the rows.
Expr convolve_back(const Windows& windows, int groups, const Tensor& x, const Tensor& kernel,
                   const std::vector<int>& extents);

Expr largest_in_windows(const Windows& windows, const Expr& x);
Expr mean_in_windows(const Windows& windows, const Expr& x);

/// The product of the extents. Throws unless they are positive and an array can hold so many.
int entries_of(std::string_view where, const std::vector<int>& extents);

}  // namespace costate::detail
