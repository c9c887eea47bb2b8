// A strided view of the caller's own array, on the CPU or a GPU. Function and the solvers that run inside
// your time loop take their arrays in this form.
#pragma once

#include <concepts>
#include <costate/device.hpp>
#include <cstddef>
#include <span>

namespace costate {

namespace detail {
template <class Matrix>
concept StridedMatrix = requires(Matrix& matrix) {
  matrix.data() + matrix.rowStride() * matrix.rows() + matrix.colStride() * matrix.cols();
};
}  // namespace detail

/// Numbers that stay in your memory: `size` entries for each of `cells` cells, with entry i of cell c at
/// data[i * stride + c * cell_stride]. Where a call wants n entries for each cell, one long vector stands for
/// cell after cell.
template <class T>
struct ArrayView {
  ArrayView() = default;
  ArrayView(T* data, std::size_t size) : data(data), size(size) {}
  ArrayView(T* data, std::size_t size, std::size_t cells, std::ptrdiff_t stride, std::ptrdiff_t cell_stride)
      : data(data), size(size), cells(cells), stride(stride), cell_stride(cell_stride) {}

  // NOLINTBEGIN(google-explicit-constructor, bugprone-forwarding-reference-overload)
  /// A span, a vector or an array.
  template <class Range>
  requires(std::constructible_from<std::span<T>, Range&> && !detail::StridedMatrix<Range>)
      ArrayView(Range&& range)
      : ArrayView(std::span<T>(range).data(), std::span<T>(range).size()) {}
  /// An Eigen vector, or a matrix or block with a column for each cell.
  template <detail::StridedMatrix Matrix>
  ArrayView(Matrix&& matrix)
      : ArrayView(matrix.data(), matrix.rows(), matrix.cols(), matrix.rowStride(), matrix.colStride()) {}
  template <std::same_as<std::remove_const_t<T>> Writable>
  ArrayView(const ArrayView<Writable>& other)
      : ArrayView(ArrayView(other.data, other.size, other.cells, other.stride, other.cell_stride)
                      .on(other.device, other.stream)) {}
  // NOLINTEND(google-explicit-constructor, bugprone-forwarding-reference-overload)

  /// Says that `data` is an address on a GPU. A call waits for the work that is queued on the cudaStream_t.
  ArrayView on(Device gpu, void* cuda_stream = nullptr) const {
    ArrayView result = *this;
    result.device = gpu;
    result.stream = cuda_stream;
    return result;
  }

  T& operator()(std::size_t entry, std::size_t cell = 0) const {
    return data[static_cast<std::ptrdiff_t>(entry) * stride +
                static_cast<std::ptrdiff_t>(cell) * cell_stride];
  }

  T* data = nullptr;
  std::size_t size = 0, cells = 1;
  std::ptrdiff_t stride = 1, cell_stride = 0;
  Device device;
  void* stream = nullptr;
};

}  // namespace costate
