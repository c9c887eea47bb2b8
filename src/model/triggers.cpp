#include "src/model/triggers.hpp"

#include <cmath>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

bool is(const Expr& value, Op op) { return node_of(value).op == op; }

/// The divisor, if the value is what `mod` makes: a - b floor(a / b), or with b = 1, a - floor(a).
std::optional<Expr> modulus_of(const Expr& value) {
  if (!is(value, Op::subtract)) return std::nullopt;
  const Expr a = operand(value, 0), multiple = operand(value, 1);
  if (is(multiple, Op::floor) && same(operand(multiple, 0), a)) return typed_like(1, a);
  for (int i = 0; is(multiple, Op::multiply) && i < 2; ++i) {
    const Expr b = operand(multiple, i), count = operand(multiple, 1 - i);
    if (is(count, Op::floor) && same(operand(count, 0), a / b)) return std::optional(b);
  }
  return std::nullopt;
}

void check(const Expr& value, const Expr& level) {
  const std::optional<double> number = constant_value(level);
  const bool is_negative = number && *number < 0, at_most_zero = number && *number <= 0;
  if (const std::optional<Expr> modulus = modulus_of(value);
      modulus && (at_most_zero || same(*modulus, level))) {
    fail(
        "mod(a, b) stays between 0 and b, so it crosses neither. For an event at each wrap, write that it "
        "falls through b / 2; or for times, write a timed event");
  }
  const bool is_even = is(value, Op::abs) || is(value, Op::square) ||
                       (is(value, Op::multiply) && same(operand(value, 0), operand(value, 1)));
  if (is_even && at_most_zero)
    fail(
        "a magnitude or a square never passes through {}; let the value itself cross 0, or choose a level "
        "above 0",
        *number);
  if ((is(value, Op::exp) && at_most_zero) || ((is(value, Op::sqrt) || is(value, Op::relu)) && is_negative))
    fail("{} never reaches {}; choose a level above 0", info(node_of(value).op).name, *number);
  if ((is(value, Op::sin) || is(value, Op::cos)) && number && std::abs(*number) >= 1) {
    fail("{} never passes through {}; for an event at its peaks, let its derivative cross 0",
         info(node_of(value).op).name, *number);
  }
}

}  // namespace

void require_crossable(const Expr& value) {
  check(value, typed_like(0, value));
  if (is(value, Op::negate)) require_crossable(operand(value, 0));
  for (int i = 0; is(value, Op::subtract) && i < 2; ++i) check(operand(value, i), operand(value, 1 - i));
}

}  // namespace costate::detail
