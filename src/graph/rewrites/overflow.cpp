#include "src/graph/rewrites/overflow.hpp"

#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// How many operations below a numerator or a denominator an exponential is looked for.
constexpr int reach = 4;

/// factor * exponential + rest
struct Split {
  Expr factor, rest;
};

bool is_sum(Op op) { return op == Op::add || op == Op::subtract; }

/// The exponentials that `value` is made of by sums and products.
void find_exponentials(const Expr& value, int depth, std::vector<Expr>& found) {
  const Node& node = node_of(value);
  if (node.op == Op::exp) found.push_back(value);
  if (depth == 0 || !(is_sum(node.op) || node.op == Op::multiply || node.op == Op::negate)) return;
  for (int i = 0; i < std::ssize(node.operands); ++i) find_exponentials(operand(value, i), depth - 1, found);
}

int occurrences(const Expr& value, const Expr& exponential) {
  std::vector<Expr> found;
  find_exponentials(value, reach, found);
  int count = 0;
  for (const Expr& other : found) count += same(other, exponential) ? 1 : 0;
  return count;
}

/// Of a value in which the exponential occurs once.
Split split(const Expr& value, const Expr& exponential) {
  if (same(value, exponential)) return {1, 0};
  const Op op = node_of(value).op;
  const int index = op == Op::negate || occurrences(operand(value, 0), exponential) > 0 ? 0 : 1;
  const auto [factor, rest] = split(operand(value, index), exponential);
  if (op == Op::negate) return {-factor, -rest};
  const Expr other = operand(value, 1 - index);
  if (op == Op::multiply) return {factor * other, rest * other};
  if (op == Op::add) return {factor, rest + other};
  return index == 0 ? Split{factor, rest - other} : Split{-factor, other - rest};
}

/// value / exponential. The quotient of two exponentials is formed as one.
Expr over(const Expr& value, const Expr& exponential) {
  const Op op = graph_of(value) != nullptr ? node_of(value).op : Op::constant;
  if (is_sum(op))
    return apply(op, {over(operand(value, 0), exponential), over(operand(value, 1), exponential)});
  const Expr exponent = operand(exponential, 0);
  if (op == Op::exp) return exp(operand(value, 0) - exponent);
  return constant_value(value) ? value * exp(-exponent) : scale(value, exp(-exponent));
}

/// (a E + b) / (c E + d) = a / (c + d / E) + b / (c E + d), in which E can only overflow under a division.
std::optional<Expr> quotient(const Expr& top, const Expr& bottom) {
  const bool squared = node_of(bottom).op == Op::square;
  const Expr root = squared ? operand(bottom, 0) : bottom;
  if (!is_sum(node_of(root).op)) return std::nullopt;
  std::vector<Expr> exponentials;
  find_exponentials(top, reach, exponentials);
  for (const Expr& exponential : exponentials) {
    if (occurrences(top, exponential) != 1 || occurrences(root, exponential) != 1) continue;
    const auto [a, b] = split(top, exponential);
    const auto [c, d] = split(root, exponential);
    // Where the two terms can cancel, the sum of the new ones would lose the digits that the old form keeps.
    if (!is_zero(b) && !(constant_value(b) && constant_value(d))) continue;
    const Expr result = a / (c + over(d, exponential)) + (is_zero(b) ? 0 : b / root);
    return squared ? result / root : result;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Expr> without_overflow(Op op, const std::vector<Expr>& operands) {
  if (op == Op::divide) return quotient(operands[0], operands[1]);
  if (op != Op::log && op != Op::log1p) return std::nullopt;
  const Expr& argument = operands[0];
  const auto is_exponential = [](const Expr& value) { return node_of(value).op == Op::exp; };
  if (op == Op::log1p)
    return is_exponential(argument) ? softplus(operand(argument, 0)) : std::optional<Expr>();
  for (int i = 0; node_of(argument).op == Op::add && i < 2; ++i) {
    const Expr first = operand(argument, i), second = operand(argument, 1 - i);
    if (!is_exponential(first)) continue;
    if (constant_value(second) == 1.0) return softplus(operand(first, 0));
    if (is_exponential(second)) return operand(second, 0) + softplus(operand(first, 0) - operand(second, 0));
  }
  return std::nullopt;
}

}  // namespace costate::detail
