// Moves cells between a caller's arrays and the library's buffers, on the device where those arrays lie. Each
// call has ended when it returns.
#pragma once

#include <costate/array_view.hpp>

#include "src/backend/cuda/kernel_set.hpp"
#include "src/embed/cell_copy.hpp"

namespace costate::detail {

/// The numbers of some cells, in ascending order.
using Cells = std::span<const long long>;

/// An array, or its entries from `first` on.
template <class T>
StridedCells strided(const ArrayView<T>& view, std::size_t first = 0) {
  using Plain = std::remove_const_t<T>;
  return {const_cast<Plain*>(view.data) + static_cast<std::ptrdiff_t>(first) * view.stride, view.stride,
          view.cell_stride, std::same_as<Plain, int> ? StridedCells::integers : StridedCells::doubles};
}

inline StridedCells strided(Numbers numbers, std::size_t stride, std::size_t cell_stride) {
  return {numbers.data, static_cast<long long>(stride), static_cast<long long>(cell_stride),
          numbers.precision == Precision::f32 ? StridedCells::floats : StridedCells::doubles};
}

class CellMover {
 public:
  explicit CellMover(Device device) : device(device), kernels_(device) {}

  /// So many entries of those cells, cell after cell.
  Buffer gather(StridedCells from, Cells cells, std::size_t size, Precision precision);
  /// `from` has only those cells.
  void scatter(StridedCells from, StridedCells to, Cells cells, std::size_t size,
               CellCopy::Action action = CellCopy::set);
  /// Chooses the cells of the updates that follow, which then need no memory.
  void select(Cells cells);
  /// Both have all cells.
  void update(StridedCells from, StridedCells to, std::size_t size, CellCopy::Action action = CellCopy::set);
  /// The cells that the action flags.
  std::vector<long long> find(const ArrayView<const double>& view, CellCopy::Action action);
  void run(const CellCopy& copy);

  /// The same numbers on the device. They last until the next such call.
  Numbers here(Numbers given);

  const Device device;

 private:
  StridedCells selected(StridedCells array) const;

  KernelSet kernels_;
  std::unique_ptr<Queue> queue_;
  Buffer listed_, moved_;
  long long first_ = 0;  // Of the selected cells, unless they are listed.
  std::size_t count_ = 0;
};

}  // namespace costate::detail
