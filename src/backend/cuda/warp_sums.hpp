// Sums over the threads of a warp, in a fixed order, so that a gradient is the same from run to run.
// Freestanding.
//
// A weight's gradient is a sum of outer products. Each thread could keep the whole matrix, but not in
// registers. So the threads pass their two vectors through shared memory, and each sums one tile for all of
// them.
#pragma once

#include "src/backend/cuda/warp_product.hpp"

namespace costate::detail {

/// Outer products up to this size are summed by each thread for itself.
constexpr int most_private_entries = 8;
/// A warp's vectors lie in shared memory entry by entry, this many numbers apart.
constexpr int scratch_stride = 36;

/// The numbers of a warp's scratch that an outer product takes.
COSTATE_PORTABLE constexpr int scratch_for_outer(int rows, int columns) {
  return rows * columns > most_private_entries ? (rows + columns) * scratch_stride : 0;
}

/// How a warp's threads divide an m x n matrix: `down` x `across` of them, each with `rows` x `columns`
/// entries. On the tensor cores those count fragments instead, of which a thread has four entries each.
struct Tiling {
  int down = 1, across = 1, rows, columns;
  bool in_fragments;

  COSTATE_PORTABLE constexpr Tiling(int m, int n)
      : rows(m), columns(n), in_fragments(Warp::size > 1 && is_warp_product(m, n)) {
    if (in_fragments) rows = fragments_in(m, fragment_rows), columns = fragments_in(n);
    while (!in_fragments && m * n > most_private_entries && down * across < Warp::size) {
      (rows >= columns ? down : across) *= 2;
      rows = (m + down - 1) / down;
      columns = (n + across - 1) / across;
    }
  }
  COSTATE_PORTABLE constexpr int size() const { return rows * columns * (in_fragments ? 4 : 1); }
  COSTATE_PORTABLE constexpr bool is_private() const { return down * across == 1 && !in_fragments; }
};

/// Sums the outer products of the vectors that lie in the scratch, each thread its own entries.
template <int Rows, int Columns, bool Product, class T>
COSTATE_PORTABLE void add_by_entries(const Warp& warp, T* __restrict tile) {
  constexpr Tiling tiling(Rows, Columns);
  constexpr int together = 16 / sizeof(T);
  struct alignas(16) Pack {
    T at[together];
  };
  const auto packs = [&](int entry) {
    return reinterpret_cast<const Pack*>(static_cast<T*>(warp.scratch) + entry * scratch_stride);
  };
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

/// The same on the tensor cores. A large tile is looped over, and so lies in memory instead of registers.
template <int Rows, int Columns, class T>
COSTATE_PORTABLE void add_by_fragments([[maybe_unused]] const Warp& warp,
                                       [[maybe_unused]] T* __restrict tile) {
#if defined(__CUDA_ARCH__)
  constexpr Tiling tiling(Rows, Columns);
  constexpr int steps = Warp::size / fragment_side;
  const T* vectors = static_cast<T*>(warp.scratch);
#pragma unroll(tiling.size() <= 32 ? tiling.rows : 1)
  for (int m = 0; m < tiling.rows; ++m) {
    T part[tiling.columns][4]{};
    COSTATE_ENTRIES(step, steps) {
      // Entries beyond the end repeat earlier ones, and their sums are dropped.
      const auto entry = [&](int first, unsigned i, unsigned count, int k) {
        return vectors[(first + static_cast<int>(count % fragment_rows == 0 ? i : i % count)) *
                           scratch_stride +
                       8 * step + k];
      };
      Fragment<T, 2> right[tiling.columns];
      COSTATE_ENTRIES(n, tiling.columns)
      right[n] =
          right_fragment<T>(warp.lane, [&](int k, int j) { return entry(Rows, 8 * n + j, Columns, k); });
      multiply_add(part,
                   left_fragment<T>(warp.lane, [&](int i, int k) { return entry(0, 16 * m + i, Rows, k); }),
                   right);
    }
    COSTATE_ENTRIES(e, 4 * tiling.columns) tile[m * 4 * tiling.columns + e] += part[e / 4][e % 4];
  }
#endif
}

/// tile += left right', summed over the warp. Every thread must call it. Without `Product`, right is 1.
template <int Rows, int Columns, bool Product, class T>
COSTATE_PORTABLE void add_outer(const Warp& warp, const T* left, const T* right, T* __restrict tile) {
  constexpr Tiling tiling(Rows, Columns);
  if constexpr (tiling.is_private()) {
    COSTATE_ENTRIES(i, Rows) {
      COSTATE_ENTRIES(j, Columns) tile[i * Columns + j] += Product ? left[i] * right[j] : left[i];
    }
  } else {
    T* scratch = static_cast<T*>(warp.scratch);
    warp.sync();
    COSTATE_ENTRIES(i, Rows) scratch[i * scratch_stride + warp.lane] = left[i];
    if (Product) COSTATE_ENTRIES(j, Columns) scratch[(Rows + j) * scratch_stride + warp.lane] = right[j];
    warp.sync();
    if constexpr (tiling.in_fragments) {
      add_by_fragments<Rows, Columns>(warp, tile);
    } else {
      add_by_entries<Rows, Columns, Product>(warp, tile);
    }
  }
}

/// Adds what a warp has summed to a row-major matrix.
template <int Rows, int Columns, class T>
COSTATE_PORTABLE void store_outer(const Warp& warp, const T* tile, double* matrix) {
  constexpr Tiling tiling(Rows, Columns);
#if defined(__CUDA_ARCH__)
#pragma unroll(tiling.size() <= 32 || !tiling.in_fragments ? tiling.size() : 4)
#endif
  for (int e = 0; e < tiling.size(); ++e) {
    if constexpr (tiling.is_private()) {
      const double sum = warp.total(static_cast<double>(tile[e]));
      if (warp.lane == 0) matrix[e] += sum;
    } else if constexpr (tiling.in_fragments) {
      const int i = e / 4 / tiling.columns * fragment_rows + result_row(warp.lane, e % 4),
                j = e / 4 % tiling.columns * fragment_side + result_column(warp.lane, e % 4);
      if (i < Rows && j < Columns) matrix[i * Columns + j] += tile[e];
    } else {
      const int i = warp.lane / tiling.across + e / tiling.columns * tiling.down,
                j = warp.lane % tiling.across + e % tiling.columns * tiling.across;
      if (i < Rows && j < Columns) matrix[i * Columns + j] += tile[e];
    }
  }
  warp.sync();
}

}  // namespace costate::detail
