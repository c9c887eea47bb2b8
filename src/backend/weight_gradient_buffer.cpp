#include "src/backend/weight_gradient_buffer.hpp"

#include <algorithm>
#include <utility>

#include "src/device/transfer.hpp"
#include "src/graph/convolution.hpp"
#include "src/graph/derivatives.hpp"

namespace costate::detail {

WeightGradientBuffer::WeightGradientBuffer(Workspace& workspace,
                                           const std::vector<ParameterCotangent>& cotangents)
    : workspace_(workspace) {
  for (const auto& [leaf, cotangent] : cotangents) {
    const Numbers target = workspace.gradient_of(node_of(leaf), device_of(type_of(leaf).place));
    for (const Term& term : terms_of(cotangent)) {
      if (!term.is_product && is_kernel_gradient(term.left) && type_of(term.left).place == host) {
        kernels_.push_back(term.left);
        kernel_gradients_.push_back(target);
        continue;
      }
      const int first = store(term.left);
      sums_.push_back(term.is_product ? Sum{first, store(term.right), target} : Sum{-1, first, target});
    }
  }
}

int WeightGradientBuffer::store(const Expr& value) {
  const auto found = std::ranges::find(stored_, id_of(value), id_of);
  if (found != stored_.end()) return static_cast<int>(found - stored_.begin());
  stored_.push_back(value);
  return static_cast<int>(stored_.size()) - 1;
}

std::size_t WeightGradientBuffer::rows_for(std::size_t lanes) const {
  std::size_t row_bytes = 0;
  bool on_gpu = false;
  for (const Expr& value : stored_) {
    row_bytes += value.size() * bytes_of(type_of(value).precision);
    on_gpu = on_gpu || type_of(value).place != host;
  }
  // A GPU wants few, large products; a CPU wants its rows still in the cache.
  const std::size_t budget = on_gpu ? std::size_t{256} << 20 : std::size_t{1} << 20;
  // Those products take processors from all who share the GPU, so sharers make them more rarely.
  const std::size_t calls = on_gpu ? 32 * workspace_.gpu_sharers : 0;
  return std::max(lanes, std::min(std::max<std::size_t>(256, calls * lanes), budget / row_bytes));
}

void WeightGradientBuffer::reserve(int lanes) {
  if (stored_.empty()) return;
  workspace_.wait();
  const std::size_t capacity = std::max(rows_for(lanes), row_);
  rows_.resize(stored_.size());
  for (std::size_t i = 0; i < stored_.size(); ++i) {
    const Type type = type_of(stored_[i]);
    const std::size_t width = type.shape.size();
    if (row_ == 0) rows_[i] = {};
    Buffer grown = detail::uninitialised(capacity * width, type.precision, device_of(type.place));
    if (row_ > 0) copy(numbers(rows_[i]).part(0, row_ * width), numbers(grown).part(0, row_ * width));
    rows_[i] = std::move(grown);
    Buffer& ones = ones_[{type.place, type.precision}];
    if (ones.size() < capacity)
      ones = Buffer(std::vector<double>(capacity, 1), type.precision, device_of(type.place));
  }
}

void WeightGradientBuffer::make_room(int lanes) {
  if (lanes > widest_) limit_ = rows_for(widest_ = lanes);
  if (row_ + lanes > limit_) flush();
}

void WeightGradientBuffer::flush() {
  const auto count = static_cast<std::ptrdiff_t>(std::exchange(row_, 0));
  if (count == 0) return;
  for (const Sum& sum : sums_) {
    const Type type = type_of(stored_[sum.right]);
    Gemm gemm{.precision = type.precision, .m = 1, .n = type.shape.size(), .k = count, .accumulate = true};
    void* left = ones_.at({type.place, type.precision}).data();
    if (sum.left >= 0) {
      gemm.m = stored_[sum.left].shape().columns;
      gemm.n = type.shape.columns;
      gemm.k = count * type.shape.rows;
      left = rows(sum.left);
    }
    gemm.a = {left, 1, gemm.m};
    gemm.b = {rows(sum.right), gemm.n, 1};
    gemm.c = {sum.target.data, gemm.n, 1};
    const OnDevice current(sum.target.device);
    type.place == host ? host_gemm(gemm) : workspace_.queue(type.place).gemm(gemm);
  }
}

}  // namespace costate::detail
