#include "src/backend/llvm/traced.hpp"

namespace costate::detail {

namespace {

/// A register; or a plain number, which takes the type of the register that it meets.
struct Traced {
  Traced(double number) : number(number) {}  // NOLINT(google-explicit-constructor)
  Traced(IrText& ir, Register value) : ir(&ir), value(std::move(value)) {}

  Register like(const Traced& other) const {
    return ir != nullptr ? value : literal(number, other.value.precision, other.value.width);
  }

  IrText* ir = nullptr;
  Register value{};
  double number = 0;
};

/// A truth value for each place of the register that was compared.
struct Condition {
  std::string name;
  Traced compared;
};

Traced register_among(const Traced& a, const Traced& b) { return a.ir != nullptr ? a : b; }

Traced arithmetic(std::string_view instruction, const Traced& a, const Traced& b) {
  const Traced typed = register_among(a, b);
  return {*typed.ir, typed.ir->arithmetic(instruction, a.like(typed), b.like(typed))};
}

Condition compare(std::string_view predicate, const Traced& a, const Traced& b) {
  const Traced typed = register_among(a, b);
  return {typed.ir->assign("fcmp {} {}, {}", predicate, a.like(typed).typed(), b.like(typed).name), typed};
}

Traced operator+(const Traced& a, const Traced& b) { return arithmetic("fadd", a, b); }
Traced operator-(const Traced& a, const Traced& b) { return arithmetic("fsub", a, b); }
Traced operator*(const Traced& a, const Traced& b) { return arithmetic("fmul", a, b); }
Traced operator/(const Traced& a, const Traced& b) { return arithmetic("fdiv", a, b); }
Traced operator-(const Traced& a) {
  return {*a.ir, {a.ir->assign("fneg {}", a.value.typed()), a.value.precision, a.value.width}};
}

Condition operator==(const Traced& a, const Traced& b) { return compare("oeq", a, b); }
Condition operator!=(const Traced& a, const Traced& b) { return compare("une", a, b); }
Condition operator<(const Traced& a, const Traced& b) { return compare("olt", a, b); }
Condition operator<=(const Traced& a, const Traced& b) { return compare("ole", a, b); }
Condition operator>(const Traced& a, const Traced& b) { return compare("ogt", a, b); }
Condition operator>=(const Traced& a, const Traced& b) { return compare("oge", a, b); }

Condition either(const Condition& a, const Condition& b) {
  const Traced& typed = a.compared;
  return {typed.ir->assign("or {} {}, {}", vector_type("i1", typed.value.width), a.name, b.name), typed};
}

Traced choose(const Condition& condition, const Traced& a, const Traced& b) {
  const Traced& typed = condition.compared;
  return {*typed.ir, typed.ir->select(condition.name, a.like(typed), b.like(typed))};
}

Traced magnitude(const Traced& a) { return {*a.ir, a.ir->intrinsic("fabs", a.value)}; }
Traced square_root(const Traced& a) { return {*a.ir, a.ir->intrinsic("sqrt", a.value)}; }
Traced round_down(const Traced& a) { return {*a.ir, a.ir->intrinsic("floor", a.value)}; }

using Formula = Traced (*)(const Traced& a, const Traced& b, const Traced& c);

/// Null if the operation's formula means nothing for a T.
template <class T>
Formula formula_of(Op op) {
  switch (op) {
#define COSTATE_CASE(name, operands, smoothness, value, ...)                                                \
  case Op::name:                                                                                            \
    if constexpr (requires(T a, T b, T c) { value; }) {                                                     \
      return [](const T& a, [[maybe_unused]] const T& b, [[maybe_unused]] const T& c) { return T(value); }; \
    }                                                                                                       \
    break;
    COSTATE_OPERATIONS(COSTATE_CASE)
#undef COSTATE_CASE
    default: break;
  }
  return nullptr;
}

}  // namespace

bool is_written_out(Op op) { return formula_of<Traced>(op) != nullptr; }

Register write_operation(IrText& ir, Op op, std::span<const Register> operands) {
  return formula_of<Traced>(op)({ir, operands[0]}, {ir, operands[1]}, {ir, operands[2]}).value;
}

}  // namespace costate::detail
