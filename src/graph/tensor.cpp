// The graph knows only matrices, so each operation on a Tensor becomes a map of its entries. A GPU's kernels
// recognise those that follow an axis; see src/backend/fused/map_pattern.hpp.
#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <costate/tensor.hpp>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/graph/size_limit.hpp"

namespace costate {

using detail::fail;

namespace {

using Extents = std::vector<int>;

std::string describe(const Extents& extents) { return fmt::format("[{}]", fmt::join(extents, ", ")); }

int size_of(std::string_view where, const Extents& extents) {
  int size = 1;
  for (const int extent : extents) {
    if (extent < 1 || extent > INT_MAX / size)
      fail("{}: an array of {} must have between 1 and {} entries", where, describe(extents), INT_MAX);
    size *= extent;
  }
  detail::SizeLimit::check(size);
  return size;
}

Extents strides_of(const Extents& extents) {
  Extents strides(extents.size());
  std::exclusive_scan(extents.rbegin(), extents.rend(), strides.rbegin(), 1, std::multiplies());
  return strides;
}

/// An array seen as [before, length, after], with the axis in the middle.
struct Axis {
  Axis(std::string_view where, const Extents& extents, int axis) : resized(extents) {
    const int rank = static_cast<int>(extents.size());
    if (axis < -rank || axis >= rank)
      fail("{}: an array of {} has no axis {}", where, describe(extents), axis);
    number = (axis + rank) % rank;
    length = extents[number];
    after = strides_of(extents)[number];
    before = size_of(where, extents) / length / after;
  }

  /// The array's extents, with another length of this axis.
  const Extents& with(int other_length) { return resized[number] = other_length, resized; }

  /// The entries of an array in which this axis has `count` indices. `source(outer, i)` is the first entry of
  /// the run that each takes.
  std::vector<int> sources(int count, const auto& source) const {
    std::vector<int> found;
    found.reserve(static_cast<std::size_t>(before) * count * after);
    for (int outer = 0; outer < before; ++outer) {
      for (int i = 0; i < count; ++i) {
        for (int inner = 0, first = source(outer, i); inner < after; ++inner) found.push_back(first + inner);
      }
    }
    return found;
  }
  int start(int outer, int i) const { return (outer * length + i) * after; }

  Extents resized;
  int number, before, length, after;
};

/// The array of these extents whose indices move through `entries` by these strides.
Expr strided(const Expr& entries, const Extents& extents, const Extents& strides) {
  std::vector<int> sources{0};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    std::vector<int> finer;
    finer.reserve(sources.size() * extents[axis]);
    for (const int first : sources) {
      for (int i = 0; i < extents[axis]; ++i) finer.push_back(first + i * strides[axis]);
    }
    sources = std::move(finer);
  }
  return gather(entries, sources);
}

Extents of_rank(Extents extents, std::size_t rank) {
  extents.insert(extents.begin(), rank - extents.size(), 1);
  return extents;
}

/// A scalar stays one.
Expr repeated(const Tensor& a, const Extents& extents) {
  const Extents own = of_rank(a.extents(), extents.size());
  if (own == extents || a.entries().size() == 1) return a.entries();
  Extents strides = strides_of(own);
  for (std::size_t axis = 0; axis < own.size(); ++axis) strides[axis] *= own[axis] > 1 ? 1 : 0;
  return strided(a.entries(), extents, strides);
}

/// Joins the two halves of an axis until one index is left.
Tensor folded(std::string_view where, Tensor a, int axis, Expr (*join)(const Expr&, const Expr&)) {
  for (int length = Axis(where, a.extents(), axis).length; length > 1; length -= length / 2) {
    const int half = length / 2;
    const Tensor joined = a.slice(axis, 0, half).map(a.slice(axis, half, half), join);
    a = length % 2 == 0 ? joined : joined.concat(axis, a.slice(axis, length - 1, 1));
  }
  return a;
}

}  // namespace

Tensor::Tensor(const Expr& entries, Extents extents) : extents_(std::move(extents)) {
  if (size_of("Tensor", extents_) != entries.size())
    fail("Tensor: {} entries do not make an array of {}", entries.size(), describe(extents_));
  entries_ = costate::reshape(entries, {entries.size(), 1});
}

Tensor::Tensor(const Expr& array)
    : Tensor(array, array.shape().columns > 1 ? Extents{array.shape().rows, array.shape().columns}
                    : array.size() > 1        ? Extents{array.size()}
                                              : Extents{}) {}

Tensor Tensor::map(const std::function<Expr(const Expr&)>& function) const {
  return {function(entries_), extents_};
}

Tensor Tensor::map(const Tensor& other, const std::function<Expr(const Expr&, const Expr&)>& function) const {
  const std::size_t rank = std::max(extents_.size(), other.extents_.size());
  Extents both = of_rank(extents_, rank);
  const Extents others = of_rank(other.extents_, rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (both[axis] != others[axis] && both[axis] != 1 && others[axis] != 1)
      fail("Tensor: arrays of {} and {} cannot be broadcast together", describe(extents_),
           describe(other.extents_));
    both[axis] = std::max(both[axis], others[axis]);
  }
  size_of("Tensor", both);
  return {function(repeated(*this, both), repeated(other, both)), both};
}

Tensor Tensor::sum(int axis) const {
  Axis along("Tensor::sum", extents_, axis);
  const std::vector<int> targets =
      along.sources(along.length, [&](int outer, int /*i*/) { return outer * along.after; });
  return {scatter_add(entries_, targets, along.before * along.after), along.with(1)};
}

Tensor Tensor::mean(int axis) const {
  const int length = Axis("Tensor::mean", extents_, axis).length;
  return sum(axis) / length;
}

Tensor Tensor::max(int axis) const { return folded("Tensor::max", *this, axis, costate::max); }
Tensor Tensor::min(int axis) const { return folded("Tensor::min", *this, axis, costate::min); }

// Any shift gives the same result. Unlike the largest entry, the logarithm of the sum has no kinks.
Tensor Tensor::softmax(int axis) const {
  const Tensor shift = folded("Tensor::softmax", *this, axis,
                              [](const Expr& a, const Expr& b) { return b + softplus(a - b); });
  const Tensor weights = (*this - shift.map(detail::detach)).map([](const Expr& x) { return exp(x); });
  return weights / weights.sum(axis);
}

Tensor Tensor::matmul(const Tensor& other, Transposed transposed) const {
  const auto leading = [](const Extents& extents) { return Extents(extents.begin(), extents.end() - 2); };
  const auto matrix = [](const Extents& extents) { return Shape{extents.end()[-2], extents.back()}; };
  if (extents_.size() < 2 || other.extents_.size() < 2 ||
      (other.extents_.size() > 2 && leading(other.extents_) != leading(extents_))) {
    fail(
        "Tensor::matmul: arrays of {} and {} must end in matrices, and the second have the other axes of the "
        "first, or none",
        describe(extents_), describe(other.extents_));
  }
  Shape a = matrix(extents_);
  const Shape b = matrix(other.extents_);
  Extents extents = leading(extents_);
  extents.insert(extents.end(), {transposed.a ? a.columns : a.rows, transposed.b ? b.rows : b.columns});
  size_of("Tensor::matmul", extents);
  if (other.extents_.size() == 2 && !transposed.a)
    a.rows = entries_.size() / a.columns;  // One product does all.
  const auto part = [](const Expr& entries, Shape shape, int index) {
    return costate::reshape(
        costate::slice(entries, index % (entries.size() / shape.size()) * shape.size(), shape.size()), shape);
  };
  std::vector<Expr> products(entries_.size() / a.size());
  for (int i = 0; i < std::ssize(products); ++i)
    products[i] = costate::matmul(part(entries_, a, i), part(other.entries_, b, i), transposed);
  return {costate::concat(products), extents};
}

Tensor Tensor::permute(const std::vector<int>& order) const {
  Extents extents, strides;
  std::vector<int> uses(extents_.size());
  for (const int axis : order) {
    const Axis along("Tensor::permute", extents_, axis);
    extents.push_back(along.length);
    strides.push_back(along.after);
    ++uses[along.number];
  }
  if (std::ranges::count(uses, 1) != std::ssize(uses))
    fail("Tensor::permute: {} must name each of the {} axes once", describe(order), uses.size());
  return {strided(entries_, extents, strides), extents};
}

Tensor Tensor::slice(int axis, int first, int count) const {
  Axis along("Tensor::slice", extents_, axis);
  if (first < 0 || count < 1 || count > along.length - first)
    fail("Tensor::slice: {} indices from {} do not lie in axis {} of {}", count, first, axis,
         describe(extents_));
  return {
      gather(entries_, along.sources(count, [&](int outer, int i) { return along.start(outer, first + i); })),
      along.with(count)};
}

Tensor Tensor::roll(int axis, int shift) const {
  const Axis along("Tensor::roll", extents_, axis);
  const long long ahead = static_cast<long long>(along.length) - shift % along.length;
  const auto source = [&](int outer, int i) {
    return along.start(outer, static_cast<int>((i + ahead) % along.length));
  };
  return {gather(entries_, along.sources(along.length, source)), extents_};
}

Tensor Tensor::concat(int axis, const Tensor& other) const {
  Axis own("Tensor::concat", extents_, axis), others("Tensor::concat", other.extents_, axis);
  if (own.with(1) != others.with(1))
    fail("Tensor::concat: arrays of {} and {} may differ only in axis {}", describe(extents_),
         describe(other.extents_), axis);
  const Expr both = costate::concat({entries_, other.entries_});
  const auto source = [&](int outer, int i) {
    return i < own.length ? own.start(outer, i) : entries_.size() + others.start(outer, i - own.length);
  };
  const int length = own.length + others.length;
  return {gather(both, own.sources(length, source)), own.with(length)};
}

}  // namespace costate
