// Sums over the members of a warp, in a fixed order, so that a gradient is the same from run to run.
// Freestanding. The tests also run this on the CPU, where a warp is one member.
//
// A weight's gradient is a sum of outer products. Each thread could keep the whole matrix, but not in
// registers. So the threads pass their two vectors through shared memory, and each sums one tile for all of
// them.
#pragma once

#include "solvers/methods/runge_kutta.hpp"

namespace costate::detail::ensemble {

/// Outer products up to this size are summed by each thread for itself.
constexpr int most_private_entries = 8;
/// A warp's vectors lie in shared memory entry by entry, this many numbers apart.
constexpr int scratch_stride = 36;

#if defined(__CUDA_ARCH__)

struct Warp {
  static constexpr int size = 32;
  int lane;
  void* scratch;

  static __device__ bool any(bool condition) { return __any_sync(~0U, condition) != 0; }
  static __device__ void sync() { __syncwarp(); }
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

#else

struct Warp {
  static constexpr int size = 1;
  int lane;
  void* scratch;

  static bool any(bool condition) { return condition; }
  static void sync() {}
  template <class T>
  static T total(T value) {
    return value;
  }
};

#endif

/// How a warp's threads divide an m x n matrix: `down` x `across` of them, each with `rows` x `columns`
/// entries.
struct Tiling {
  int down = 1, across = 1, rows, columns;

  COSTATE_PORTABLE constexpr Tiling(int m, int n) : rows(m), columns(n) {
    while (m * n > most_private_entries && down * across < Warp::size) {
      (rows >= columns ? down : across) *= 2;
      rows = (m + down - 1) / down;
      columns = (n + across - 1) / across;
    }
  }
  COSTATE_PORTABLE constexpr int size() const { return rows * columns; }
  COSTATE_PORTABLE constexpr bool is_private() const { return down * across == 1; }
};

/// tile += left right', summed over the warp. Every thread must call it. Without `Product`, right is 1.
template <int Rows, int Columns, bool Product, class T>
COSTATE_PORTABLE void add_outer(const Warp& warp, const T* left, const T* right, T* __restrict tile) {
  constexpr Tiling tiling(Rows, Columns);
  if constexpr (tiling.is_private()) {
    COSTATE_ENTRIES(i, Rows) {
      COSTATE_ENTRIES(j, Columns) tile[i * Columns + j] += Product ? left[i] * right[j] : left[i];
    }
  } else {
    struct alignas(16) Pack {
      T at[16 / sizeof(T)];
    };
    T* scratch = static_cast<T*>(warp.scratch);
    const auto packs = [&](int entry) {
      return reinterpret_cast<const Pack*>(scratch + entry * scratch_stride);
    };
    warp.sync();
    COSTATE_ENTRIES(i, Rows) scratch[i * scratch_stride + warp.lane] = left[i];
    if (Product) COSTATE_ENTRIES(j, Columns) scratch[(Rows + j) * scratch_stride + warp.lane] = right[j];
    warp.sync();
    constexpr int together = 16 / sizeof(T);
#if defined(__CUDA_ARCH__)
#pragma unroll 2
#endif
    for (int q = 0; q < Warp::size / together; ++q) {
      Pack a[tiling.rows], b[tiling.columns];
      COSTATE_ENTRIES(i, tiling.rows) a[i] = packs((warp.lane / tiling.across + i * tiling.down) % Rows)[q];
      if (Product) COSTATE_ENTRIES(j, tiling.columns)
      b[j] = packs(Rows + (warp.lane % tiling.across + j * tiling.across) % Columns)[q];
      COSTATE_ENTRIES(u, together) {
        COSTATE_ENTRIES(e, tiling.size())
        tile[e] += a[e / tiling.columns].at[u] * (Product ? b[e % tiling.columns].at[u] : T(1));
      }
    }
  }
}

/// Adds what a warp has summed to a row-major matrix.
template <int Rows, int Columns, class T>
COSTATE_PORTABLE void store_outer(const Warp& warp, const T* tile, double* matrix) {
  constexpr Tiling tiling(Rows, Columns);
  COSTATE_ENTRIES(e, tiling.size()) {
    if constexpr (tiling.is_private()) {
      const double sum = warp.total(static_cast<double>(tile[e]));
      if (warp.lane == 0) matrix[e] += sum;
    } else {
      const int i = warp.lane / tiling.across + e / tiling.columns * tiling.down,
                j = warp.lane % tiling.across + e % tiling.columns * tiling.across;
      if (i < Rows && j < Columns) matrix[i * Columns + j] += tile[e];
    }
  }
  warp.sync();
}

}  // namespace costate::detail::ensemble
