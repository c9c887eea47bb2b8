#include "src/graph/analysis/intervals.hpp"

#include <cmath>
#include <numbers>

#include "src/graph/analysis/error_bounds.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

using std::numbers::pi;

/// Where the gamma function is lowest.
constexpr double gamma_minimum = 1.4616321449683623;

Interval hull(const Expr& a, const Expr& b) { return {min(a, b), max(a, b)}; }
Interval hull(const Interval& a, const Interval& b) { return {min(a.low, b.low), max(a.high, b.high)}; }

Interval product(const Interval& a, const Interval& b) {
  const auto times = [&](const Expr& factor) { return hull(scale(factor, b.low), scale(factor, b.high)); };
  if (a.is_point()) return times(a.low);
  return b.is_point() ? product(b, a) : hull(times(a.low), times(a.high));
}

/// Whether one of phase, phase + period, ... lies in the interval.
Expr passes(const Interval& a, double phase, double period) {
  return floor((a.low - phase) / period) < floor((a.high - phase) / period);
}

/// Of sin or cos, which has its largest value at `crest`.
Interval wave(Op op, const Interval& a, double crest) {
  const Interval ends = hull(apply(op, {a.low}), apply(op, {a.high}));
  return {select(passes(a, crest + pi, 2 * pi), -1, ends.low),
          select(passes(a, crest, 2 * pi), 1, ends.high)};
}

Interval power(const Interval& base, const Interval& exponent) {
  const auto with = [&](const Expr& n) {
    const Expr inner = pow(min(max(base.low, 0), base.high), n), lowest = pow(base.low, n);
    return hull(hull(select(lowest == lowest, lowest, inner), pow(base.high, n)), {inner, inner});
  };
  return exponent.is_point() ? with(exponent.low) : hull(with(exponent.low), with(exponent.high));
}

/// Products and sparse maps go by centres and radii.
Interval linear(const Expr& y, const std::vector<Interval>& operands) {
  std::vector<Expr> centres, radii;
  for (const Interval& a : operands) {
    centres.push_back(a.is_point() ? a.low : (a.low + a.high) / 2);
    radii.push_back(a.width() / 2);
  }
  const Node& node = node_of(y);
  const Expr centre = rebuild(node, node.type, centres);
  if (node.op == Op::map) {
    const Expr radius = inherited_error(y, radii);
    return {centre - radius, centre + radius};
  }
  Expr radius;
  if (!is_zero(radii[0])) radius += with_operands(y, {radii[0], operands[1].farthest()});
  if (!is_zero(radii[1])) radius += with_operands(y, {abs(centres[0]), radii[1]});
  return {centre - radius, centre + radius};
}

/// Of an operation that does not fall as an operand rises.
Interval monotone(const Node& node, const std::vector<Interval>& operands) {
  std::vector<Expr> lows, highs;
  for (const Interval& a : operands) {
    lows.push_back(a.low);
    highs.push_back(a.high);
  }
  return {rebuild(node, node.type, lows), rebuild(node, node.type, highs)};
}

}  // namespace

Interval reciprocal(const Interval& a) {
  if (a.is_point()) return {1 / a.low, 1 / a.low};
  const Expr has_pole = a.low < 0 && a.high > 0;
  return {select(has_pole || (a.high == 0 && a.low < 0), -HUGE_VAL, 1 / a.high),
          select(has_pole || a.low == 0, HUGE_VAL, 1 / a.low)};
}

Interval enclose(const Expr& y, const std::vector<Interval>& operands) {
  const Node& node = node_of(y);
  const Interval &a = operands.front(), &b = operands.back();
  switch (node.op) {
    case Op::negate: return {-a.high, -a.low};
    case Op::subtract: return {a.low - b.high, a.high - b.low};
    case Op::multiply:
      if (node.operands[0] == node.operands[1]) return {square(a.nearest()), square(a.farthest())};
      return product(a, b);
    case Op::scale:
    case Op::damp: return product(a, b);
    case Op::tanh_slope: return product(a, {1 - square(b.farthest()), 1 - square(b.nearest())});
    case Op::hypot: return monotone(node, {{a.nearest(), a.farthest()}, {b.nearest(), b.farthest()}});
    case Op::lgamma:
      return hull(hull(lgamma(a.low), lgamma(a.high)),
                  hull(lgamma(a.low), lgamma(min(max(a.low, gamma_minimum), a.high))));
    case Op::polygamma: return hull(apply(node.op, {a.low, b.low}), apply(node.op, {a.high, b.low}));
    case Op::divide: return product(a, reciprocal(b));
    case Op::pow: return power(a, b);
    case Op::square:
    case Op::abs:
    case Op::cosh: return monotone(node, {{a.nearest(), a.farthest()}});
    case Op::sqrt:
    case Op::log: return monotone(node, {{relu(a.low), relu(a.high)}});
    case Op::log1p: return monotone(node, {{max(a.low, -1), max(a.high, -1)}});
    case Op::sin: return wave(Op::sin, a, pi / 2);
    case Op::cos: return wave(Op::cos, a, 0);
    case Op::tan: {
      const Expr has_pole = passes(a, pi / 2, pi);
      return {select(has_pole, -HUGE_VAL, tan(a.low)), select(has_pole, HUGE_VAL, tan(a.high))};
    }
    case Op::map: return node.table->values.empty() ? monotone(node, operands) : linear(y, operands);
    case Op::matmul:
    case Op::convolve: return linear(y, operands);
    default: return monotone(node, operands);
  }
}

}  // namespace costate::detail
