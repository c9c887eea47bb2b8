// Copies entries of cells between two arrays of any layout, on the host or on a GPU. Freestanding.
#pragma once

#include "src/backend/cuda/warp.hpp"

namespace costate::detail {

struct StridedCells {
  enum Type : int { floats, doubles, integers };

  COSTATE_PORTABLE long long place(long long entry, long long cell) const {
    return entry * stride + (listed != nullptr ? listed[cell] : first + cell) * cell_stride;
  }
  COSTATE_PORTABLE double get(long long at) const {
    return type == doubles ? static_cast<const double*>(data)[at] : static_cast<const float*>(data)[at];
  }
  COSTATE_PORTABLE void set(long long at, double value) const {
    if (type == doubles) static_cast<double*>(data)[at] = value;
    if (type == floats) static_cast<float*>(data)[at] = static_cast<float>(value);
    if (type == integers) static_cast<int*>(data)[at] = static_cast<int>(value);
  }

  void* data;
  long long stride, cell_stride;
  Type type = doubles;
  const long long* listed = nullptr;  ///< The cells that take part, unless they follow `first`.
  long long first = 0;
};

struct CellCopy {
  enum Action : int {
    set,
    add,
    set_finite,       ///< What is not finite becomes 0.
    flag_not_finite,  ///< Writes 1 where the number is not finite, and else nothing.
    flag_no_size,     ///< The same, and where it is negative.
  };

  COSTATE_PORTABLE void run(long long entry, long long cell) const {
    const double value = from.get(from.place(entry, cell));
    const long long at = to.place(entry, cell);
    const bool is_finite = value - value == 0;
    if (action < flag_not_finite)
      return to.set(at, action == add ? to.get(at) + value : action == set || is_finite ? value : 0);
    if (!is_finite || (action == flag_no_size && value < 0)) to.set(at, 1);
  }

  StridedCells from, to;
  unsigned long long size, count;  ///< Of each cell, and of the cells.
  Action action;
};

COSTATE_PORTABLE void copy_cell_entry(const CellCopy& copy, unsigned long long thread) {
  if (thread < copy.size * copy.count)
    copy.run(static_cast<long long>(thread % copy.size), static_cast<long long>(thread / copy.size));
}

}  // namespace costate::detail
