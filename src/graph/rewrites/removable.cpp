#include "src/graph/rewrites/removable.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// How many operations down a product or a sum is taken apart.
constexpr int reach = 6;
/// Within this of zero, a series of this degree is exact in double.
constexpr double radius = 0.1;
constexpr int degree = 10;

/// The factors above and below the bar of a fraction.
struct Fraction {
  explicit Fraction(const Expr& value) { add(value, 0, reach); }

  void add(const Expr& value, int side, int depth) {
    const Op op = depth > 0 ? node_of(value).op : Op::input;
    if (op != Op::multiply && op != Op::divide && op != Op::negate) return sides[side].push_back(value);
    add(operand(value, 0), side, depth - 1);
    if (op == Op::negate) {
      factor = -factor;
    } else {
      add(operand(value, 1), op == Op::divide ? 1 - side : side, depth - 1);
    }
  }

  Expr value() const {
    Expr result = factor;
    for (const Expr& above : sides[0]) result = result * above;
    for (const Expr& below : sides[1]) result = result / below;
    return result;
  }

  std::array<std::vector<Expr>, 2> sides;
  double factor = 1;
};

/// A sum of nodes with constant weights. The constant term has the key -1.
using Terms = std::map<Id, double>;

void add_terms(const Expr& value, double weight, int depth, Terms& terms) {
  const Op op = depth > 0 ? node_of(value).op : Op::input;
  const auto constant = [&](int index) { return constant_value(operand(value, index)); };
  const auto descend = [&](int index, double by) {
    add_terms(operand(value, index), weight * by, depth - 1, terms);
  };
  if (const std::optional<double> number = constant_value(value)) {
    terms[-1] += weight * *number;
  } else if (op == Op::add || op == Op::subtract) {
    descend(0, 1);
    descend(1, op == Op::add ? 1 : -1);
  } else if (op == Op::negate) {
    descend(0, -1);
  } else if (op == Op::multiply && constant(0)) {
    descend(1, constant(0).value_or(1));
  } else if ((op == Op::multiply || op == Op::divide) && constant(1)) {
    descend(0, op == Op::multiply ? constant(1).value_or(1) : 1 / constant(1).value_or(1));
  } else {
    terms[id_of(value)] += weight;
  }
}

Terms terms_in(const Expr& value) {
  Terms terms;
  add_terms(value, 1, reach, terms);
  return terms;
}

/// a / b, if the two are in a fixed proportion and are no constants.
std::optional<double> proportion(const Expr& a, const Expr& b) {
  const Terms of_a = terms_in(a), of_b = terms_in(b);
  if (of_a.rbegin()->first < 0) return std::nullopt;
  const double ratio = of_a.rbegin()->second / of_b.rbegin()->second;
  const bool holds = std::ranges::equal(of_a, of_b, [&](const auto& x, const auto& y) {
    return x.first == y.first && std::abs(x.second - ratio * y.second) <= 1e-15 * std::abs(x.second);
  });
  return holds && ratio != 0 ? std::optional(ratio) : std::nullopt;
}

/// A factor that is `weight * (exp(z) - 1)` or `sin(z)`.
struct SimpleZero {
  Expr z;
  double weight;
  bool is_sine;

  /// The factor over z.
  Expr series() const {
    Expr sum = 1;
    for (int n = degree; is_sine && n > 0; n -= 2) sum = 1 - square(z) * sum * (1.0 / (n * (n + 1)));
    for (int n = degree; !is_sine && n > 0; --n) sum = 1 + z * sum * (1.0 / (n + 1));
    return weight * sum;
  }
};

std::optional<SimpleZero> simple_zero(const Expr& factor) {
  const Op op = node_of(factor).op;
  if (op == Op::sin) return SimpleZero{operand(factor, 0), 1, true};
  if (op == Op::expm1) return SimpleZero{operand(factor, 0), 1, false};
  if (op != Op::add && op != Op::subtract) return std::nullopt;
  const Terms terms = terms_in(factor);
  if (terms.size() != 2 || !terms.contains(-1)) return std::nullopt;
  const auto [id, weight] = *terms.rbegin();
  const Expr term = graph_of(factor)->expr(id);
  if (node_of(term).op != Op::exp || weight != -terms.at(-1)) return std::nullopt;
  return SimpleZero{operand(term, 0), weight, false};
}

/// Cancels a factor of z against one of `others`, and gives what is left of z.
std::optional<Expr> cancel(const Expr& z, std::vector<Expr>& others) {
  Fraction rest(z);
  for (Expr& own : rest.sides[0]) {
    for (Expr& other : others) {
      const std::optional<double> ratio = proportion(own, other);
      if (!ratio) continue;
      own = *ratio;
      other = 1;
      return rest.value();
    }
  }
  return std::nullopt;
}

std::optional<Expr> with_limit(const Expr& quotient) {
  Fraction fraction(quotient);
  for (int side = 0; side < 2; ++side) {
    for (Expr& factor : fraction.sides[side]) {
      const std::optional<SimpleZero> zero = simple_zero(factor);
      if (!zero) continue;
      const std::optional<Expr> rest = cancel(zero->z, fraction.sides[1 - side]);
      if (!rest) continue;
      factor = *rest * zero->series();
      return select(zero->z < radius && zero->z > -radius, fraction.value(), quotient);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<Expr> without_removable_singularities(std::span<const Expr> exprs) {
  return rewrite(exprs, [](const Expr& y, const std::vector<Expr>& operands) -> std::optional<Expr> {
    const Op op = node_of(y).op;
    return op == Op::multiply || op == Op::divide ? with_limit(with_operands(y, operands)) : std::nullopt;
  });
}

}  // namespace costate::detail
