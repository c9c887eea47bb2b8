#include "tests/support/random_graph.hpp"

#include <array>
#include <cmath>

namespace costate::test {
namespace {

int below(detail::Random& random, std::size_t count) {
  return static_cast<int>(random.uniform() * static_cast<double>(count));
}

class Generator {
 public:
  Generator(GraphBench& bench, std::uint64_t seed, const GraphPlacement& placement)
      : bench_(bench), placement_(placement), structure_(seed, "structure"), places_(seed, "places") {
    for (int i = 0; i < 3; ++i) values_.push_back(bench.input(shape()));
    move();
  }

  void grow() {
    if (below(places_, 4) == 0) move();
    const Expr a = here(values_.back());
    const int kind = pick(4);
    values_.push_back(kind == 0 ? unary(a) : kind == 1 ? binary(a) : kind == 2 ? rearranged(a) : product(a));
  }

  /// The end of the chain and a value from within it.
  Expr finish() {
    device_ = Device::cpu();
    precision_ = Precision::f64;
    return concat({here(values_.back()), here(values_[values_.size() / 2])});
  }

 private:
  int pick(std::size_t count) { return below(structure_, count); }
  int extent() { return std::array{1, 1, 2, 3, 5, 17}.at(pick(6)); }
  Shape shape() { return {extent(), extent()}; }

  std::vector<int> indices(int count, int limit) {
    std::vector<int> result(count);
    for (int& index : result) index = pick(limit);
    return result;
  }

  void move() {
    device_ = placement_.devices[below(places_, placement_.devices.size())];
    precision_ = placement_.floats && below(places_, 2) == 0 ? Precision::f32 : Precision::f64;
  }

  Expr here(const Expr& value) {
    constexpr std::array kinds{Memory::plain, Memory::pinned, Memory::mapped, Memory::unified};
    return cast(transfer(value, device_, kinds.at(below(places_, kinds.size()))), precision_);
  }

  /// A new parameter, a function of one that lives elsewhere, or entries of an earlier value.
  Expr other(Shape wanted) {
    const int kind = pick(4);
    if (kind == 0) return values_.insert(values_.begin(), bench_.parameter(wanted, device_, precision_))[0];
    if (kind == 1) {
      const Device device = placement_.devices[below(places_, placement_.devices.size())];
      return here(sin(bench_.parameter(wanted, device)));
    }
    const Expr earlier = here(values_[pick(values_.size())]);
    const bool fits = earlier.size() == wanted.size();
    return reshape(fits ? earlier : gather(earlier, indices(wanted.size(), earlier.size())), wanted);
  }

  Expr unary(const Expr& a) {
    switch (pick(7)) {
      case 0: return tanh(a);
      case 1: return sin(a);
      case 2: return a * sigmoid(a);
      case 3: return exp(-square(a));
      case 4: return softplus(a) - 0.5;
      case 5: return abs(a - 0.123);
      default: return select(a > 0.321, sqrt(a + 0.1), -a);  // The root is NaN where it is not taken.
    }
  }

  Expr binary(const Expr& a) {
    const auto [rows, columns] = a.shape();
    const Expr b = other({pick(3) == 0 ? 1 : rows, pick(3) == 0 ? 1 : columns});
    switch (pick(6)) {
      case 0: return a + b;
      case 1: return 0.7 * b - a;
      case 2: return a * cos(b);
      case 3: return a / (1 + square(b));
      case 4: return max(a, b - 0.789);
      default: return select(b < 0.234, a, a * b);
    }
  }

  Expr rearranged(const Expr& a) {
    const int size = a.size(), count = extent();
    switch (pick(6)) {
      case 0: return slice(a, size / 3, size - size / 3);
      case 1: return concat({other(shape()), 0.5, a});
      case 2: return gather(a, indices(count, size));
      case 3: return scatter_add(a, indices(size, count), count) / std::sqrt(size);
      case 4: return a - sum(a) * (0.5 / size);
      default:
        std::vector<SparseEntry> entries(2 * static_cast<std::size_t>(count));
        for (SparseEntry& entry : entries) entry = {pick(count), pick(size), 0.6 * structure_.near_one()};
        return sparse_matmul(count, entries, a);
    }
  }

  Expr product(const Expr& a) {
    const Transposed t{pick(2) == 0, pick(2) == 0};
    const bool on_left = pick(2) == 0;
    const int depth = (on_left ? !t.a : t.b) ? a.shape().columns : a.shape().rows, count = extent();
    const Expr b = other((on_left ? !t.b : t.a) ? Shape{depth, count} : Shape{count, depth});
    return atan((on_left ? matmul(a, b, t) : matmul(b, a, t)) / std::sqrt(depth));
  }

  GraphBench& bench_;
  const GraphPlacement& placement_;
  detail::Random structure_, places_;
  Device device_;
  Precision precision_ = Precision::f64;
  std::vector<Expr> values_;
};

}  // namespace

Expr random_graph(GraphBench& bench, std::uint64_t seed, int length, const GraphPlacement& placement) {
  Generator generator(bench, seed, placement);
  for (int i = 0; i < length; ++i) generator.grow();
  return generator.finish();
}

}  // namespace costate::test
