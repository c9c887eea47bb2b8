#include "src/runtime/deferred.hpp"

#include <algorithm>
#include <utility>

#include "src/graph/derivatives.hpp"

namespace costate::detail {

Deferred::Deferred(Workspace& workspace, const std::vector<ParameterCotangent>& cotangents)
    : workspace_(workspace) {
  for (const auto& [leaf, cotangent] : cotangents) {
    const Numbers target = Vectors::entries(workspace.gradient(), node_of(leaf).offset, leaf.size());
    for (const Term& term : terms_of(cotangent)) {
      const int first = store(term.left);
      sums_.push_back(term.is_product ? Sum{first, store(term.right), target} : Sum{-1, first, target});
    }
  }
}

int Deferred::store(const Expr& value) {
  const auto found = std::ranges::find(stored_, id_of(value), id_of);
  if (found != stored_.end()) return static_cast<int>(found - stored_.begin());
  stored_.push_back(value);
  return static_cast<int>(stored_.size()) - 1;
}

void Deferred::reserve(int lanes) {
  if (stored_.empty()) return;
  flush();
  workspace_.wait();
  std::size_t row_bytes = 0;
  bool on_gpu = false;
  for (const Expr& value : stored_) {
    row_bytes += value.size() * bytes_of(type_of(value).precision);
    on_gpu = on_gpu || type_of(value).place != host;
  }
  // A GPU wants few, large products; a CPU wants its rows still in the cache.
  const std::size_t budget = on_gpu ? std::size_t{256} << 20 : std::size_t{1} << 20;
  const std::size_t wanted = std::max<std::size_t>(256, on_gpu ? 32 * static_cast<std::size_t>(lanes) : 0);
  const std::size_t capacity = std::max<std::size_t>(lanes, std::min(wanted, budget / row_bytes));
  rows_.clear();
  for (const Expr& value : stored_) {
    const Type type = type_of(value);
    rows_.push_back(Buffer::uninitialized(capacity * value.size(), type.precision, device_of(type.place)));
    Buffer& ones = ones_[{type.place, type.precision}];
    if (ones.size() < capacity)
      ones = Buffer(std::vector<double>(capacity, 1), type.precision, device_of(type.place));
  }
  capacity_ = capacity;
}

void Deferred::make_room(int lanes) {
  if (row_ + lanes > capacity_) flush();
}

void Deferred::flush() {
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
