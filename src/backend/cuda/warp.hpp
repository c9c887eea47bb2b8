// What the threads of a warp do together: votes, sums, and products on the tensor cores. Freestanding. The
// tests also run this on the CPU, where a warp is one thread.
#pragma once

#include "src/base/portable.hpp"

namespace costate::detail {

/// A tensor core multiplies a 16 x 8 matrix by an 8 x 8 one.
constexpr int fragment_rows = 16, fragment_side = 8;

COSTATE_PORTABLE constexpr int fragments_in(int entries, int side = fragment_side) {
  return (entries + side - 1) / side;
}

/// Where a thread's entry i of a result lies; see Fragment.
COSTATE_PORTABLE int result_row(int lane, int i) { return lane / 4 + i / 2 * 8; }
COSTATE_PORTABLE int result_column(int lane, int i) { return lane % 4 * 2 + i % 2; }

#if defined(__CUDA_ARCH__)

/// Waits until the kernel before this one has ended, and lets the next one get ready. Nothing may be read
/// before it, so such a kernel must not use loads that the compiler takes for constant.
COSTATE_PORTABLE void follow_earlier_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Defines a kernel that calls `body(argument, thread)` in each of its threads. Its twin on the CPU makes
/// `threads` such calls.
#define COSTATE_KERNEL(name, Argument, body, threads)                          \
  extern "C" __global__ void name(const __grid_constant__ Argument argument) { \
    costate::detail::follow_earlier_kernel();                                  \
    body(argument, 1ULL * blockIdx.x * blockDim.x + threadIdx.x);              \
  }

struct Warp {
  static constexpr int size = 32;
  int lane;
  void* scratch;                  ///< Its own part of the shared memory.
  const void* weights = nullptr;  ///< In an ensemble, those that are packed for `warp_product`.

  static __device__ bool any(bool condition) { return __any_sync(~0U, condition) != 0; }
  static __device__ void sync() { __syncwarp(); }
  /// NaN wins.
  static __device__ double largest(double value) {
    COSTATE_UNROLL
    for (int offset = size / 2; offset > 0; offset /= 2) {
      const double other = __shfl_xor_sync(~0U, value, offset);
      value = value != value || value > other ? value : other;
    }
    return value;
  }
  template <class T>
  static __device__ T total(T value) {
#if __CUDA_ARCH__ >= 800
    if constexpr (T(0.5) == 0) return __reduce_add_sync(~0U, value);
#endif
    COSTATE_UNROLL
    for (int offset = size / 2; offset > 0; offset /= 2) value += __shfl_xor_sync(~0U, value, offset);
    return value;
  }
};

/// The nearest number with the 11 bits that the tensor cores take of a float.
COSTATE_PORTABLE float high_part(float value) {
  return __uint_as_float((__float_as_uint(value) + 0x1000U) & 0xFFFFE000U);
}

/// A thread's entries of a factor. With g = lane / 4 and t = lane % 4, they are
///
///   of the left one     (g, t), (g + 8, t), (g, t + 4), (g + 8, t + 4);
///   of the right one    (t, g), (t + 4, g);
///   and of the result   (g, 2t), (g, 2t + 1), (g + 8, 2t), (g + 8, 2t + 1).
///
/// A float is split into its high part and the rest, and a product
/// becomes three, which have the accuracy of float again.
template <class T, int Count>
struct Fragment {
  static constexpr bool is_split = sizeof(T) == 4 && __CUDA_ARCH__ >= 800;
  T high[Count], low[Count];

  COSTATE_PORTABLE void set(int i, T value) {
    high[i] = value;
    if constexpr (is_split) {
      high[i] = high_part(value);
      low[i] = value - high[i];
    }
  }
};

/// `entry(row, column)` gives an entry of the factor.
template <class T, class Entry>
COSTATE_PORTABLE Fragment<T, 4> left_fragment(int lane, const Entry& entry) {
  Fragment<T, 4> fragment;
  COSTATE_ENTRIES(i, 4) fragment.set(i, entry(lane / 4 + i % 2 * 8, lane % 4 + i / 2 * 4));
  return fragment;
}

template <class T, class Entry>
COSTATE_PORTABLE Fragment<T, 2> right_fragment(int lane, const Entry& entry) {
  Fragment<T, 2> fragment;
  COSTATE_ENTRIES(i, 2) fragment.set(i, entry(lane % 4 + i * 4, lane / 4));
  return fragment;
}

#if __CUDA_ARCH__ >= 800
COSTATE_PORTABLE void multiply_add(float* c, const float* a, const float* b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

COSTATE_PORTABLE void multiply_add(double* c, const double* a, const double* b) {
  COSTATE_ENTRIES(i, 4) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+d"(c[i % 2 * 2]), "+d"(c[i % 2 * 2 + 1])
                 : "d"(a[i]), "d"(b[i / 2]));
  }
}
#else
/// Older cards have no such instruction, and pass the entries between threads.
template <class T>
COSTATE_PORTABLE void multiply_add(T* c, const T* a, const T* b) {
  const int lane = threadIdx.x % Warp::size;
  COSTATE_ENTRIES(k, fragment_side) {
    COSTATE_ENTRIES(i, 4) {
      c[i] += __shfl_sync(~0U, a[k / 4 * 2 + i / 2], lane / 4 * 4 + k % 4) *
              __shfl_sync(~0U, b[k / 4], result_column(lane, i) * 4 + k % 4);
    }
  }
}
#endif

/// c[n] += a b[n], in an order in which no product waits for the one before. The tensor cores round toward
/// zero, so a long sum must add up the results of short ones.
template <class T, int Count>
COSTATE_PORTABLE void multiply_add(T (*c)[4], const Fragment<T, 4>& a, const Fragment<T, 2> (&b)[Count]) {
  if constexpr (Fragment<T, 4>::is_split) {
    COSTATE_ENTRIES(n, Count) multiply_add(c[n], a.low, b[n].high);
    COSTATE_ENTRIES(n, Count) multiply_add(c[n], a.high, b[n].low);
  }
  COSTATE_ENTRIES(n, Count) multiply_add(c[n], a.high, b[n].high);
}

#else

#define COSTATE_KERNEL(name, Argument, body, threads)                                         \
  extern "C" void name(const Argument& argument) {                                            \
    for (unsigned long long thread = 0; thread < (threads); ++thread) body(argument, thread); \
  }

struct Warp {
  static constexpr int size = 1;
  int lane;
  void* scratch;
  const void* weights = nullptr;

  static bool any(bool condition) { return condition; }
  static void sync() {}
  static double largest(double value) { return value; }
  template <class T>
  static T total(T value) {
    return value;
  }
};

#endif

}  // namespace costate::detail
