// The table of elementwise operations: the one place that says what each computes and how it is
// differentiated. The interpreter, the GPU kernels and generated code all expand it.
//
//   X(name, operands, smoothness, value, rule for a, rule for b, rule for c)
//
// The value is written over numbers a, b, c of type T. A rule is written over expressions: the operands,
// the result y, and d. It multiplies d by the partial derivative, which for an elementwise operation serves
// both ways: d is the operand's tangent in a jvp and the result's cotangent in a vjp. Rules multiply through
// `scale`, in which a zero d wins over NaN and infinity. In `damp` a zero partial derivative wins too, so
// that 1 / (1 + exp(x)) and exp(log(x)) keep their derivative where the inner one is infinite.
#pragma once

#include "src/graph/elementary.hpp"
#include "src/graph/gamma.hpp"

// clang-format off
#define COSTATE_OPERATIONS(X) \
  X(copy,       1, smooth, a,                                    d, 0, 0) \
  X(detach,     1, smooth, a,                                    0, 0, 0) \
  X(stiff,      1, smooth, a,                                    d, 0, 0) \
  X(nonstiff,   1, smooth, a,                                    d, 0, 0) \
  X(negate,     1, smooth, -a,                                   -d, 0, 0) \
  X(add,        2, smooth, a + b,                                d, d, 0) \
  X(subtract,   2, smooth, a - b,                                d, -d, 0) \
  X(multiply,   2, smooth, (a * b),                              scale(d, b), scale(d, a), 0) \
  X(divide,     2, smooth, a / b,                                scale(d, 1 / b), damp(d, -y / b), 0) \
  X(scale,      2, smooth, choose(a == 0, T(0), a * b),          scale(d, b), scale(d, a), 0) \
  X(damp,       2, smooth, choose(either(a == 0, b == 0), T(0), a * b), damp(d, b), damp(d, a), 0) \
  X(pow,        2, smooth, ::pow(a, b),                          damp(d, scale(b, pow(a, b - 1))), damp(d, scale(y, log(a))), 0) \
  X(square,     1, smooth, (a * a),                              scale(d, 2 * a), 0, 0) \
  X(sqrt,       1, smooth, square_root(a),                       scale(d, 0.5 / y), 0, 0) \
  X(exp,        1, smooth, elementary::exp(a),                   damp(d, y), 0, 0) \
  X(expm1,      1, smooth, ::expm1(a),                           damp(d, exp(a)), 0, 0) \
  X(log,        1, smooth, ::log(a),                             scale(d, 1 / a), 0, 0) \
  X(log1p,      1, smooth, ::log1p(a),                           scale(d, 1 / (1 + a)), 0, 0) \
  X(sin,        1, smooth, ::sin(a),                             scale(d, cos(a)), 0, 0) \
  X(cos,        1, smooth, ::cos(a),                             scale(d, -sin(a)), 0, 0) \
  X(tan,        1, smooth, ::tan(a),                             scale(d, 1 + square(y)), 0, 0) \
  X(atan,       1, smooth, ::atan(a),                            scale(d, 1 / (1 + square(a))), 0, 0) \
  X(sinh,       1, smooth, ::sinh(a),                            scale(d, cosh(a)), 0, 0) \
  X(cosh,       1, smooth, ::cosh(a),                            scale(d, sinh(a)), 0, 0) \
  X(tanh,       1, smooth, elementary::tanh(a),                  tanh_slope(d, y), 0, 0) \
  X(tanh_slope, 2, smooth, choose(a == 0, T(0), a * (1 - b * b)), tanh_slope(d, b), scale(d, -2 * scale(a, b)), 0) \
  X(asinh,      1, smooth, ::asinh(a),                           scale(d, 1 / hypot(a, 1)), 0, 0) \
  X(hypot,      2, smooth, ::hypot(a, b),                        scale(d, scale(a, 1 / y)), scale(d, scale(b, 1 / y)), 0) \
  X(lgamma,     1, smooth, log_gamma(a),                         scale(d, polygamma(a, 0)), 0, 0) \
  X(polygamma,  2, smooth, gamma_derivative(a, b),               scale(d, polygamma(a, b + 1)), 0, 0) \
  X(erf,        1, smooth, ::erf(a),                             scale(d, 1.1283791670955126 * exp(-square(a))), 0, 0) \
  X(sigmoid,    1, smooth, 1 / (1 + elementary::exp(-a)),        scale(d, y * (1 - y)), 0, 0) \
  X(elu,        1, smooth, a > 0 ? a : ::expm1(a),               damp(d, exp(min(a, 0))), 0, 0) \
  X(softplus,   1, smooth, (a < 0 ? T(0) : a) + ::log1p(elementary::exp(-::fabs(a))), scale(d, sigmoid(a)), 0, 0) \
  X(finite,     1, smooth, choose(a - a == 0, a, T(0)),          d, 0, 0) \
  X(abs,        1, kink,   magnitude(a),                         select(a == 0, 0, scale(d, sign(a))), 0, 0) \
  X(relu,       1, kink,   choose(a < 0, T(0), a),               select(y, d, 0), 0, 0) \
  X(min,        2, kink,   choose(either(a <= b, a != a), a, b), select(a <= b, d, 0), select(a <= b, 0, d), 0) \
  X(max,        2, kink,   choose(either(a >= b, a != a), a, b), select(a >= b, d, 0), select(a >= b, 0, d), 0) \
  X(select,     3, smooth, choose(a != 0, b, c),                 0, select(a, d, 0), select(a, 0, d)) \
  X(sign,       1, jump,   choose(a > 0, T(1), choose(a < 0, T(-1), a)), 0, 0, 0) \
  X(floor,      1, jump,   round_down(a),                        0, 0, 0) \
  X(less,       2, jump,   choose(a < b, T(1), T(0)),            0, 0, 0) \
  X(less_equal, 2, jump,   choose(a <= b, T(1), T(0)),           0, 0, 0) \
  X(equal,      2, jump,   choose(a == b, T(1), T(0)),           0, 0, 0) \
  X(not_equal,  2, jump,   choose(a != b, T(1), T(0)),           0, 0, 0)
// clang-format on

namespace costate::detail {

/// `select` counts as smooth because it jumps only where its condition does.
enum class Smoothness : unsigned char { smooth, kink, jump };

enum class Op : unsigned char {
#define COSTATE_ENUMERATE(name, ...) name,
  COSTATE_OPERATIONS(COSTATE_ENUMERATE)
#undef COSTATE_ENUMERATE
  // Leaves.
  input,
  parameter,
  constant,  ///< One number in every entry.
  table,     ///< Given entries.
  // Linear in each operand; their rules are in derivatives.cpp.
  reshape,
  map,  ///< A constant sparse matrix: slices, gathers, scatter-adds, sums and broadcasts.
  concat,
  cast,
  transfer,
  matmul,
  convolve,  ///< See convolution.hpp.
  lookup,    ///< Entry b of the array a, which all lanes share; see lookup.hpp.
  // Defined by an equation, in double on the host.
  solve,  ///< See linear_solve.hpp.
  root,   ///< See root.hpp.
  // The user's routine f, on the host; see routine.hpp.
  external,      ///< f(a)
  external_jvp,  ///< f'(a) b
  external_vjp,  ///< The transpose of f'(a), times b.
  call,          ///< Another part of the graph, applied to the first operand; see subgraph.hpp.
};

COSTATE_PORTABLE constexpr bool is_elementwise(Op op) { return op < Op::input; }
/// Its value is its operand.
COSTATE_PORTABLE constexpr bool is_identity(Op op) { return op <= Op::nonstiff; }
/// Each entry of a product is a sum of products of an entry of one operand and an entry of the other.
COSTATE_PORTABLE constexpr bool is_product(Op op) { return op == Op::matmul || op == Op::convolve; }
COSTATE_PORTABLE constexpr bool is_implicit(Op op) { return op == Op::solve || op == Op::root; }
/// No formula tells the analyses of a graph how its value depends on its operands.
COSTATE_PORTABLE constexpr bool is_opaque(Op op) { return op >= Op::solve && op <= Op::external_vjp; }
COSTATE_PORTABLE constexpr bool is_external(Op op) { return op >= Op::external && op <= Op::external_vjp; }

/// op::name(a, b, c) is the value of an operation, and also the text that generated code calls.
namespace op {

// The formulas use these in place of what cannot be overloaded, so that src/backend/llvm/traced.cpp can
// evaluate them on values that write instructions.
template <class T>
COSTATE_PORTABLE T choose(bool condition, T a, T b) {
  return condition ? a : b;
}
COSTATE_PORTABLE bool either(bool a, bool b) { return (static_cast<int>(a) | static_cast<int>(b)) != 0; }
template <class T>
COSTATE_PORTABLE T magnitude(T a) {
  return ::fabs(a);
}
template <class T>
COSTATE_PORTABLE T square_root(T a) {
  return ::sqrt(a);
}
template <class T>
COSTATE_PORTABLE T round_down(T a) {
  return ::floor(a);
}

#define COSTATE_DEFINE(name, operands, smoothness, value, ...)                             \
  template <class T>                                                                       \
  COSTATE_PORTABLE T name(T a, [[maybe_unused]] T b = T(0), [[maybe_unused]] T c = T(0)) { \
    return static_cast<T>(value);                                                          \
  }
COSTATE_OPERATIONS(COSTATE_DEFINE)
#undef COSTATE_DEFINE
}  // namespace op

template <class T>
COSTATE_PORTABLE T evaluate(Op which, T a, T b, T c) {
  switch (which) {
#define COSTATE_CASE(name, ...) \
  case Op::name: return op::name(a, b, c);
    COSTATE_OPERATIONS(COSTATE_CASE)
#undef COSTATE_CASE
    default: return a;
  }
}

struct OperationInfo {
  const char* name;
  Smoothness smoothness;
};

/// For elementwise operations only.
COSTATE_PORTABLE constexpr OperationInfo info(Op which) {
  constexpr OperationInfo table[] = {
#define COSTATE_INFO(name, operands, smoothness, ...) {#name, Smoothness::smoothness},
      COSTATE_OPERATIONS(COSTATE_INFO)
#undef COSTATE_INFO
  };
  return table[static_cast<int>(which)];
}

}  // namespace costate::detail
