#include "src/backend/interpreter/vector_functions.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "src/base/isa.hpp"
#include "src/device/numbers.hpp"

namespace costate::detail {
namespace {

/// The name follows the vector ABI of x86-64: the instruction set, the lanes, and a "v" for each operand.
void* find_function(Op op, int bytes, int lanes) {
  static void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;
  return dlsym(library, fmt::format("_ZGV{}N{}{}_{}{}", bytes == 64 ? 'e' : 'd', lanes,
                                    op == Op::pow || op == Op::hypot ? "vv" : "v", info(op).name,
                                    bytes == 4 * lanes ? "f" : "")
                            .c_str());
}

/// Only a function that is built for vectors of that size passes them in registers, so this is a macro. The
/// last entries are padded to a whole vector, so that a result does not depend on where its operand lies.
#define COSTATE_VECTOR_LOOP(bytes, target)                                                                  \
  template <class T, Op Which>                                                                              \
  struct Loop##bytes {                                                                                      \
    typedef T Pack __attribute__((vector_size(bytes)));                                                     \
    static constexpr std::size_t lanes = (bytes) / sizeof(T);                                               \
    static inline Pack (*function)(Pack, Pack) = nullptr;                                                   \
    target static void run(std::size_t count, void* out, const void* a, const void* b, const void* /*c*/) { \
      const T *first = static_cast<const T*>(a), *second = static_cast<const T*>(b);                        \
      T* result = static_cast<T*>(out);                                                                     \
      Pack x, y;                                                                                            \
      for (; count >= lanes; count -= lanes, first += lanes, second += lanes, result += lanes) {            \
        std::memcpy(&x, first, bytes);                                                                      \
        std::memcpy(&y, second, bytes);                                                                     \
        x = function(x, y);                                                                                 \
        std::memcpy(result, &x, bytes);                                                                     \
      }                                                                                                     \
      if (count == 0) return;                                                                               \
      for (std::size_t i = 0; i < lanes; ++i)                                                               \
        x[i] = first[std::min(i, count - 1)], y[i] = second[std::min(i, count - 1)];                        \
      x = function(x, y);                                                                                   \
      for (std::size_t i = 0; i < count; ++i) result[i] = x[i];                                             \
    }                                                                                                       \
  };
COSTATE_VECTOR_LOOP(32, COSTATE_AVX2)
COSTATE_VECTOR_LOOP(64, COSTATE_AVX512)
#undef COSTATE_VECTOR_LOOP

template <class Loop>
ElementwiseLoop found(Op op) {
  static const bool exists = [&] {
    void* address = find_function(op, sizeof(typename Loop::Pack), Loop::lanes);
    Loop::function = reinterpret_cast<decltype(Loop::function)>(address);
    return address != nullptr;
  }();
  return exists ? Loop::run : nullptr;
}

template <class T, Op... Known>
ElementwiseLoop loop_among(Op op) {
  ElementwiseLoop loop = nullptr;
  ((loop = op != Known            ? loop
           : vector_bytes() == 64 ? found<Loop64<T, Known>>(op)
                                  : found<Loop32<T, Known>>(op)),
   ...);
  return loop;
}

}  // namespace

ElementwiseLoop vector_function_loop(Op op, Precision precision) {
  if (vector_bytes() < 32) return nullptr;
  return with_type(precision, [&]<class T>(T) {
    using enum Op;
    return loop_among<T, pow, expm1, log, log1p, sin, cos, tan, atan, sinh, cosh, asinh, hypot, erf>(op);
  });
}

}  // namespace costate::detail
