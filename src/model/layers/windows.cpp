#include "src/model/layers/windows.hpp"

#include <fmt/format.h>

#include <climits>
#include <cstdint>

#include "src/base/fail.hpp"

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
  return static_cast<int>(count);
}

Windows::Windows(std::string_view where, const std::vector<int>& input, int size, int stride, int padding,
                 Border border)
    : channels_(input[0]),
      size_(size),
      stride_(stride),
      padding_(padding),
      border_(border),
      from_(input.begin() + 1, input.end()) {
  if (from_.empty()) {
    fail("{}: it needs {{channels, length}} or {{channels, height, width}}, but gets {} features", where,
         input[0]);
  }
  if (size < 1 || stride < 1 || padding < 0) {
    fail("{}: size {} and stride {} must be positive, and padding {} not negative", where, size, stride,
         padding);
  }
  for (const int extent : from_) {
    const std::int64_t padded = extent + std::int64_t{2} * padding;
    if (padded > INT_MAX) fail("{}: a padding of {} is too large", where, padding);
    if (padded < size)
      fail("{}: a window of {} does not fit {} cells with a padding of {}", where, size, extent, padding);
    to_.push_back(static_cast<int>((padded - size) / stride + 1));
  }
  cells_ = entries_of(where, from_);
  positions_ = entries_of(where, to_);
  taps_ = entries_of(where, std::vector(from_.size(), size));
  entries_of(where, {channels_, taps_, positions_});
}

std::vector<int> Windows::output(int channels) const {
  std::vector<int> extents{channels};
  for (const int extent : to_) extents.push_back(extent);
  return extents;
}

int Windows::source(int row, int channel, int position, int tap) const {
  int cell = 0, step = 1;
  for (std::size_t axis = from_.size(); axis-- > 0; position /= to_[axis], tap /= size_) {
    const int extent = from_[axis];
    int at = position % to_[axis] * stride_ + tap % size_ - padding_;
    if (at < 0 || at >= extent) {
      if (border_ == Border::zeros) return -1;
      at = (at % extent + extent) % extent;
    }
    cell += at * step;
    step *= extent;
  }
  return (row * channels_ + channel) * cells_ + cell;
}

// The patches have a row for each channel and tap, and a column for each input and position. So the weight's
// cotangent is as small as the weight, and on the CPU the lanes are just further columns.
Expr Windows::convolve(const Expr& x, const Expr& weight, const Expr& bias) const {
  const int rows = x.shape().rows, outputs = weight.shape().rows;
  const int count = entries_of("a convolution's patches", {rows, channels_, taps_, positions_});
  const Shape shape{channels_ * taps_, rows * positions_};
  std::vector<SparseEntry> copies;
  for (int i = 0; i < count; ++i) {
    const int line = i / shape.columns, column = i % shape.columns;
    const int from = source(column / positions_, line / taps_, column % positions_, line % taps_);
    if (from >= 0) copies.push_back({i, from, 1});
  }
  const Expr y = matmul(weight, reshape(sparse_matmul(count, copies, x), shape)) + bias;

  std::vector<int> by_input(y.size());
  for (int i = 0; i < y.size(); ++i) {
    const int row = i / (outputs * positions_), channel = i / positions_ % outputs;
    by_input[i] = channel * shape.columns + row * positions_ + i % positions_;
  }
  return reshape(gather(y, by_input), {rows, outputs * positions_});
}

// Of equal entries the first wins, and so gets the whole cotangent, as in PyTorch.
Expr Windows::largest(const Expr& x) const {
  const Shape shape{x.shape().rows, channels_ * positions_};
  std::vector<int> indices(shape.size());
  Expr result;
  for (int tap = 0; tap < taps_; ++tap) {
    for (int i = 0; i < shape.size(); ++i)
      indices[i] = source(i / shape.columns, i % shape.columns / positions_, i % positions_, tap);
    result = tap == 0 ? gather(x, indices) : max(result, gather(x, indices));
  }
  return reshape(result, shape);
}

Expr Windows::mean(const Expr& x) const {
  const Shape shape{x.shape().rows, channels_ * positions_};
  std::vector<SparseEntry> shares;
  for (int i = 0; i < shape.size(); ++i) {
    for (int tap = 0; tap < taps_; ++tap) {
      shares.push_back(
          {i, source(i / shape.columns, i % shape.columns / positions_, i % positions_, tap), 1.0 / taps_});
    }
  }
  return reshape(sparse_matmul(shape.size(), shares, x), shape);
}

}  // namespace costate::detail
