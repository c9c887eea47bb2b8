#include "src/embed/cell_mover.hpp"

#include <costate/embed.hpp>
#include <utility>

#include "src/base/guest.hpp"
#include "src/device/transfer.hpp"
#include "src/embed/arrays.hpp"

namespace costate {
namespace detail {
namespace {

constexpr const char* source = R"(#include "src/embed/cell_copy.hpp"
using namespace costate::detail;
COSTATE_KERNEL(copy_cells, CellCopy, copy_cell_entry, argument.size * argument.count)
)";

}  // namespace

void CellMover::run(const CellCopy& copy) {
  if (copy.size * copy.count == 0) return;
  if (device.is_cpu()) {
    for (long long cell = 0; std::cmp_less(cell, copy.count); ++cell) {
      for (long long entry = 0; std::cmp_less(entry, copy.size); ++entry) copy.run(entry, cell);
    }
    return;
  }
  const OnDevice current(device);
  if (!queue_) {
    kernels_.add({source, {{"copy_cells"}}});
    queue_ = current->open_queue();
  }
  queue_->launch(kernels_[0], grid_of(copy.size * copy.count), bytes_of_argument(copy));
  queue_->wait();
}

void CellMover::select(Cells cells) {
  count_ = cells.size();
  first_ = cells.empty() ? 0 : cells.front();
  const bool has_gaps = !cells.empty() && cells.back() - cells.front() >= std::ssize(cells);
  listed_ = has_gaps ? uninitialised(cells.size(), Precision::f64, device) : Buffer();
  copy({const_cast<long long*>(cells.data()), listed_.size(), Precision::f64, Device::cpu()},
       numbers(listed_));
}

StridedCells CellMover::selected(StridedCells array) const {
  array.first = first_;
  array.listed = listed_.size() > 0 ? static_cast<const long long*>(listed_.data()) : nullptr;
  return array;
}

Buffer CellMover::gather(StridedCells from, Cells cells, std::size_t size, Precision precision) {
  Buffer buffer = uninitialised(cells.size() * size, precision, device);
  select(cells);
  run({selected(from), strided(numbers(buffer), 1, size), size, count_, CellCopy::set});
  return buffer;
}

void CellMover::scatter(StridedCells from, StridedCells to, Cells cells, std::size_t size,
                        CellCopy::Action action) {
  select(cells);
  run({from, selected(to), size, count_, action});
}

void CellMover::update(StridedCells from, StridedCells to, std::size_t size, CellCopy::Action action) {
  run({selected(from), selected(to), size, count_, action});
}

// A GPU writes its few flags straight to the host.
std::vector<long long> CellMover::find(const ArrayView<const double>& view, CellCopy::Action action) {
  if (view.size * view.cells == 0) return {};
  const OnDevice current(device);
  Buffer flags(view.cells, Precision::f32, Device::cpu(), device.is_cpu() ? Memory::plain : Memory::mapped);
  run({strided(view), strided(numbers(flags), 0, 1), view.size, view.cells, action});
  std::vector<long long> found;
  for (long long cell = 0; std::cmp_less(cell, view.cells); ++cell) {
    if (static_cast<const float*>(flags.data())[cell] != 0) found.push_back(cell);
  }
  return found;
}

Numbers CellMover::here(Numbers given) {
  if (given.device == device) return given;
  moved_ = uninitialised(given.size, given.precision, device);
  copy(given, numbers(moved_));
  return numbers(moved_);
}

}  // namespace detail

Buffer read_array(const ArrayView<const double>& array) {
  const detail::DefaultArithmetic arithmetic;
  const ArrayView<const double> view = detail::as_cells("read_array: the array", array, array.size);
  detail::await(view);
  Buffer values = detail::uninitialised(view.size * view.cells, Precision::f64, view.device);
  detail::CellMover(view.device)
      .run({detail::strided(view), detail::strided(detail::numbers(values), 1, view.size), view.size,
            view.cells, detail::CellCopy::set});
  return values;
}

void write_array(const Buffer& values, const ArrayView<double>& array) {
  const detail::DefaultArithmetic arithmetic;
  const ArrayView<double> view = detail::as_cells("write_array: the array", array, array.size);
  if (values.size() != view.size * view.cells)
    detail::fail("write_array: there are {} values, but the array has room for {}", values.size(),
                 view.size * view.cells);
  detail::await(view);
  detail::CellMover mover(view.device);
  mover.run({detail::strided(mover.here(detail::numbers(values)), 1, view.size), detail::strided(view),
             view.size, view.cells, detail::CellCopy::set});
}

}  // namespace costate
