// CPU loops are compiled twice, for the baseline and for AVX2 with FMA, and one is picked at run time.
#pragma once

#if defined(__x86_64__)
#define COSTATE_AVX2 __attribute__((target("avx2,fma")))
#else
#define COSTATE_AVX2
#endif

namespace costate::detail {

inline bool has_avx2() {
#if defined(__x86_64__)
  static const bool found = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return found;
#else
  return false;
#endif
}

/// The two builds of `Body`, which must be inlined always.
template <auto Body>
struct Versions;

template <class Result, class... Args, Result (*Body)(Args...)>
struct Versions<Body> {
  static Result baseline(Args... args) { return Body(args...); }
  COSTATE_AVX2 static Result avx2(Args... args) { return Body(args...); }
  static auto best() { return has_avx2() ? &avx2 : &baseline; }
};

}  // namespace costate::detail
