// CPU loops are compiled three times: for the baseline, for AVX2 with FMA, and for AVX-512. One is picked at
// run time.
#pragma once

#include <new>
#include <vector>

namespace costate::detail {

#if defined(__x86_64__)
#define COSTATE_AVX2 __attribute__((target("avx2,fma")))
#if defined(__clang__)
#define COSTATE_AVX512 __attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl"), min_vector_width(512)))
#else
#define COSTATE_AVX512 __attribute__((target("avx2,fma,avx512f,avx512dq,avx512vl,prefer-vector-width=512")))
#endif
#else
#define COSTATE_AVX2
#define COSTATE_AVX512
#endif

/// The size of the widest vectors that this processor has: 16, 32 or 64.
inline int vector_bytes() {
#if defined(__x86_64__)
  static const int found = [] {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 16;
    return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") ? 64 : 32;
  }();
  return found;
#else
  return 16;
#endif
}

/// Starts an array on a cache line, so that no wide vector of it lies across two.
template <class T>
struct LineAllocator {
  using value_type = T;  // NOLINT(readability-identifier-naming)
  static constexpr std::align_val_t line{64};

  LineAllocator() = default;
  template <class U>
  explicit LineAllocator(const LineAllocator<U>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), line)); }
  void deallocate(T* data, std::size_t /*count*/) { ::operator delete(data, line); }
  bool operator==(const LineAllocator&) const = default;
};

using AlignedDoubles = std::vector<double, LineAllocator<double>>;

/// The three builds of `Body`, which must be inlined always.
template <auto Body>
struct Versions;

template <class Result, class... Args, Result (*Body)(Args...)>
struct Versions<Body> {
  static Result baseline(Args... args) { return Body(args...); }
  COSTATE_AVX2 static Result avx2(Args... args) { return Body(args...); }
  COSTATE_AVX512 static Result avx512(Args... args) { return Body(args...); }
  static auto best() { return vector_bytes() == 64 ? &avx512 : vector_bytes() == 32 ? &avx2 : &baseline; }
};

}  // namespace costate::detail
