// Writes the body of one function in LLVM's textual IR. It has no branches and no loops.
//
// Names are numbers, so nothing that a user wrote reaches the compiler.
#pragma once

#include <fmt/format.h>

#include <costate/buffer.hpp>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace costate::detail {

/// One number, or with a `width` above 1 a vector of them: a register of the IR, or a literal.
struct Register {
  std::string name;
  Precision precision = Precision::f64;
  int width = 1;

  /// "double", or "<8 x double>".
  std::string type() const;
  /// The type and the name, as an instruction's operand wants them.
  std::string typed() const { return type() + ' ' + name; }
  /// "f64", or "v8f64", as in the names of intrinsics.
  std::string suffix() const;
};

/// The type of `width` values of the type `element`.
std::string vector_type(std::string_view element, int width);

Register literal(std::span<const double> numbers, Precision precision);
/// The same number in every place.
Register literal(double number, Precision precision, int width);

class IrText {
 public:
  /// The intrinsics that the function calls are added to `declarations`.
  explicit IrText(std::set<std::string>& declarations) : declarations_(declarations) {}

  /// Appends an instruction that has no result.
  template <class... Args>
  void line(fmt::format_string<Args...> instruction, Args&&... args) {
    fmt::format_to(std::back_inserter(text_), instruction, std::forward<Args>(args)...);
    text_ += '\n';
  }

  /// Appends an instruction, and gives the name of its result.
  template <class... Args>
  std::string assign(fmt::format_string<Args...> instruction, Args&&... args) {
    std::string name = fmt::format("%v{}", names_++);
    text_ += name + " = ";
    line(instruction, std::forward<Args>(args)...);
    return name;
  }

  /// "fadd", "fsub", "fmul" or "fdiv". A product and a sum may be fused, and nothing else is assumed.
  Register arithmetic(std::string_view instruction, const Register& a, const Register& b);
  /// An intrinsic of one operand, such as "sqrt".
  Register intrinsic(std::string_view name, const Register& a);
  Register convert(const Register& a, Precision precision);
  /// `condition` has a truth value for each place of `a` and `b`.
  Register select(const std::string& condition, const Register& a, const Register& b);

  Register extract(const Register& vector, int index);
  Register insert(const Register& vector, const Register& number, int index);
  /// Picks places from `a`, and beyond its width from `b`, which has the same.
  Register shuffle(const Register& a, const Register& b, std::span<const int> indices);
  Register splat(const Register& number, int width);

  /// The address that lies some bytes further. They are a number or an integer register.
  template <class Bytes>
  std::string offset(const std::string& pointer, const Bytes& bytes) {
    return assign("getelementptr i8, ptr {}, i64 {}", pointer, bytes);
  }

  /// A `mask`, unless it is empty, says which places are read or written. The others read as zero.
  Register load(const std::string& pointer, Precision precision, int width, const std::string& mask = "");
  void store(const Register& value, const std::string& pointer, const std::string& mask = "");
  /// From memory that does not change during the call, so that the compiler may read it again at will.
  Register load_invariant(const std::string& pointer, Precision precision, int width);
  /// Room on the stack.
  std::string allocate(std::size_t bytes) { return assign("alloca [{} x i8], align 64", bytes); }

  const std::string& text() const { return text_; }

 private:
  std::set<std::string>& declarations_;
  std::string text_;
  int names_ = 0;
};

}  // namespace costate::detail
