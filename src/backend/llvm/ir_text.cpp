#include "src/backend/llvm/ir_text.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "src/device/numbers.hpp"

namespace costate::detail {

std::string vector_type(std::string_view element, int width) {
  return width == 1 ? std::string(element) : fmt::format("<{} x {}>", width, element);
}

std::string Register::type() const {
  return vector_type(precision == Precision::f32 ? "float" : "double", width);
}

std::string Register::suffix() const {
  return fmt::format("{}f{}", width == 1 ? "" : fmt::format("v{}", width), 8 * bytes_of(precision));
}

Register literal(std::span<const double> numbers, Precision precision) {
  // The IR spells a float with the bits of the double that equals it.
  const auto one = [&](double number) {
    const double exact = precision == Precision::f32 ? static_cast<float>(number) : number;
    return Register{fmt::format("0x{:016X}", std::bit_cast<std::uint64_t>(exact)), precision};
  };
  const int width = static_cast<int>(numbers.size());
  if (width == 1) return one(numbers[0]);
  if (std::ranges::all_of(numbers, [](double number) { return std::bit_cast<std::uint64_t>(number) == 0; }))
    return {"zeroinitializer", precision, width};
  std::vector<std::string> entries(width);
  std::ranges::transform(numbers, entries.begin(), [&](double number) { return one(number).typed(); });
  return {fmt::format("<{}>", fmt::join(entries, ", ")), precision, width};
}

Register literal(double number, Precision precision, int width) {
  return literal(std::vector(width, number), precision);
}

Register IrText::arithmetic(std::string_view instruction, const Register& a, const Register& b) {
  return {assign("{} contract {}, {}", instruction, a.typed(), b.name), a.precision, a.width};
}

Register IrText::intrinsic(std::string_view name, const Register& a) {
  const std::string function = fmt::format("{} @llvm.{}.{}", a.type(), name, a.suffix());
  declarations_.insert(fmt::format("declare {}({})", function, a.type()));
  return {assign("call {}({})", function, a.typed()), a.precision, a.width};
}

Register IrText::convert(const Register& a, Precision precision) {
  if (a.precision == precision) return a;
  Register result{"", precision, a.width};
  result.name =
      assign("{} {} to {}", precision == Precision::f32 ? "fptrunc" : "fpext", a.typed(), result.type());
  return result;
}

Register IrText::select(const std::string& condition, const Register& a, const Register& b) {
  return {assign("select {} {}, {}, {}", vector_type("i1", a.width), condition, a.typed(), b.typed()),
          a.precision, a.width};
}

Register IrText::extract(const Register& vector, int index) {
  if (vector.width == 1) return vector;
  return {assign("extractelement {}, i32 {}", vector.typed(), index), vector.precision};
}

Register IrText::insert(const Register& vector, const Register& number, int index) {
  return {assign("insertelement {}, {}, i32 {}", vector.typed(), number.typed(), index), vector.precision,
          vector.width};
}

Register IrText::shuffle(const Register& a, const Register& b, std::span<const int> indices) {
  const int width = static_cast<int>(indices.size());
  return {assign("shufflevector {}, {}, <{} x i32> <i32 {}>", a.typed(), b.typed(), width,
                 fmt::join(indices, ", i32 ")),
          a.precision, width};
}

Register IrText::splat(const Register& number, int width) {
  if (width == 1) return number;
  const Register first = insert({"poison", number.precision, width}, number, 0);
  return {
      assign("shufflevector {}, {} poison, <{} x i32> zeroinitializer", first.typed(), first.type(), width),
      number.precision, width};
}

Register IrText::load(const std::string& pointer, Precision precision, int width, const std::string& mask) {
  Register result{"", precision, width};
  if (mask.empty()) {
    result.name = assign("load {}, ptr {}, align {}", result.type(), pointer, bytes_of(precision));
    return result;
  }
  const std::string function = fmt::format("{} @llvm.masked.load.{}.p0", result.type(), result.suffix());
  declarations_.insert(fmt::format("declare {}(ptr, i32, <{} x i1>, {})", function, width, result.type()));
  result.name = assign("call {}(ptr {}, i32 {}, <{} x i1> {}, {} zeroinitializer)", function, pointer,
                       bytes_of(precision), width, mask, result.type());
  return result;
}

void IrText::store(const Register& value, const std::string& pointer, const std::string& mask) {
  if (mask.empty())
    return line("store {}, ptr {}, align {}", value.typed(), pointer, bytes_of(value.precision));
  const std::string function = fmt::format("void @llvm.masked.store.{}.p0", value.suffix());
  declarations_.insert(
      fmt::format("declare {}({}, ptr, i32, <{} x i1>)", function, value.type(), value.width));
  line("call {}({}, ptr {}, i32 {}, <{} x i1> {})", function, value.typed(), pointer,
       bytes_of(value.precision), value.width, mask);
}

Register IrText::load_invariant(const std::string& pointer, Precision precision, int width) {
  Register result{"", precision, width};
  result.name =
      assign("load {}, ptr {}, align {}, !invariant.load !{{}}", result.type(), pointer, bytes_of(precision));
  return result;
}

}  // namespace costate::detail
