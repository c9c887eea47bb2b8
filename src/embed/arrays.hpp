// Checking and reading a caller's arrays.
#pragma once

#include <algorithm>
#include <cmath>
#include <costate/array_view.hpp>
#include <optional>

#include "src/base/fail.hpp"
#include "src/device/stream.hpp"

namespace costate::detail {

/// Whether the caller has left it out.
template <class T>
bool is_absent(const ArrayView<T>& view) {
  return view.data == nullptr && view.size == 0;
}

/// The array with `size` entries for each cell. Throws unless it can be read so, with this many cells.
template <class T>
ArrayView<T> as_cells(std::string_view what, ArrayView<T> view, std::size_t size,
                      std::optional<std::size_t> cells = {}) {
  if (view.size != size && view.cells == 1 && size > 0 && view.size % size == 0) {
    view.cells = view.size / size;
    view.cell_stride = static_cast<std::ptrdiff_t>(size) * view.stride;
    view.size = size;
  }
  if (view.size != size) {
    fail("{} has {} entries{}, but a cell takes {}", what, view.size, view.cells == 1 ? "" : " for each cell",
         size);
  }
  if (size == 0) view.cells = cells.value_or(view.cells);
  if (cells && view.cells != *cells)
    fail("{} holds {} cells of {} entries, but {} cells are needed", what, view.cells, size, *cells);
  if (view.data == nullptr && size > 0 && view.cells > 0) fail("{} is a null pointer", what);
  if (view.cells >> 31 != 0) fail("{} has {} cells; the most is 2^31 - 1", what, view.cells);
  if (std::is_const_v<T> || size == 0 || view.cells == 0) return view;

  // Either the cells lie one after the other, or the entries do.
  const auto step = [](std::ptrdiff_t stride) { return static_cast<std::size_t>(std::abs(stride)); };
  const std::size_t along = step(view.stride), across = step(view.cell_stride);
  const bool apart =
      (size == 1 || along > 0) && (view.cells == 1 || across > 0) &&
      (size == 1 || view.cells == 1 || across > (size - 1) * along || along > (view.cells - 1) * across);
  if (!apart) {
    fail("{} is written to, but with the strides {} and {} its {} x {} entries run into each other", what,
         view.stride, view.cell_stride, size, view.cells);
  }
  return view;
}

/// The same for a call that takes arrays in the host's memory only.
template <class T>
ArrayView<T> as_host_cells(std::string_view what, const ArrayView<T>& view, std::size_t size,
                           std::optional<std::size_t> cells = {}) {
  if (!view.device.is_cpu()) fail("{} is on {}, but must be in the host's memory", what, view.device.name());
  return as_cells(what, view, size, cells);
}

/// Waits for the caller's work on it, if it lies on a GPU.
template <class T>
void await(const ArrayView<T>& view) {
  require_definite(view.device);
  if (view.device.is_cpu()) return;
  require_usable(view.device);
  await_stream(view.device, view.stream);
}

/// Whether it is cell after cell, with no gaps.
template <class T>
bool is_packed(const ArrayView<T>& view) {
  return (view.size <= 1 || view.stride == 1) &&
         (view.cells <= 1 || view.cell_stride == static_cast<std::ptrdiff_t>(view.size));
}

template <class T>
bool is_finite_in(const ArrayView<T>& view, std::size_t cell) {
  for (std::size_t i = 0; i < view.size; ++i) {
    if (!std::isfinite(view(i, cell))) return false;
  }
  return true;
}

/// The size of equal chunks of at most `most` cells; the last may be a little smaller.
inline std::size_t even_chunk(std::size_t cells, std::size_t most) {
  return cells <= most ? cells : (cells - 1) / ((cells - 1) / most + 1) + 1;
}

/// What an object's pointer refers to. Throws if the object has been moved from.
template <class Pointer>
auto& alive(const Pointer& state) {
  if (!state) fail("the object has been moved from");
  return *state;
}

}  // namespace costate::detail
