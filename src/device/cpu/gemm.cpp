#include "src/device/cpu/gemm.hpp"

#include <algorithm>
#include <cstring>

#include "src/base/isa.hpp"
#include "src/device/cpu/packs.hpp"

namespace costate::detail {
namespace {

using Index = std::ptrdiff_t;

/// In packs of that many bytes.
template <class T, int Bytes>
struct Product {
  /// The inner dimension is taken in slabs that stay in the first cache.
  static constexpr Index depth = Bytes == 64 ? 128 : 256;
  /// A tile has six rows of this many packs. AVX-512 has twice the registers.
  static constexpr int tile_packs = Bytes == 64 ? 4 : 2;

  using P = Packs<T, Bytes>;
  using Pack = typename P::Pack;
  static constexpr Index width = P::width;

  static COSTATE_PORTABLE void store(T* to, Index stride, const Pack& sum, bool add) {
    if (stride == 1) {
      P::store(to, add ? P::at(to).all + sum : sum);
    } else {
      for (Index i = 0; i < width; ++i) to[i * stride] = add ? to[i * stride] + sum[i] : sum[i];
    }
  }

  /// A tile of c, `Rows` by `Count` packs, summed in registers. Rows of b are contiguous.
  template <int Rows, int Count>
  static COSTATE_PORTABLE void tile(const Gemm& g, Index k, const T* a, const T* b, Index b_row, T* c,
                                    bool add) {
    Pack sum[Rows][Count] = {};
    for (Index p = 0; p < k; ++p) {
#pragma GCC unroll 6
      for (Index i = 0; i < Rows; ++i) {
        const T factor = a[i * g.a.row + p * g.a.column];
#pragma GCC unroll 8
        for (Index j = 0; j < Count; ++j) sum[i][j] += factor * P::at(b + p * b_row + j * width).all;
      }
    }
#pragma GCC unroll 6
    for (Index i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
      for (Index j = 0; j < Count; ++j) {
        store(c + i * g.c.row + j * width * g.c.column, g.c.column, sum[i][j], add);
      }
    }
  }

  /// `Count` packs of columns of c.
  template <int Count>
  static COSTATE_PORTABLE void panel(const Gemm& g, Index k, const T* a, const T* b, T* c, bool add) {
    constexpr Index columns = Count * width;
    alignas(Bytes) T packed[depth * columns];
    Index b_row = g.b.row;
    if (g.b.column != 1 || (g.m > 24 && b_row > columns)) {
      for (Index p = 0; p < k; ++p) {
        if (g.b.column == 1) std::memcpy(packed + p * columns, b + p * b_row, columns * sizeof(T));
        for (Index j = 0; g.b.column != 1 && j < columns; ++j)
          packed[p * columns + j] = b[p * b_row + j * g.b.column];
      }
      b = packed;
      b_row = columns;
    }
    Index i = 0;
    if constexpr (Count <= tile_packs) {
      for (; i + 6 <= g.m; i += 6) tile<6, Count>(g, k, a + i * g.a.row, b, b_row, c + i * g.c.row, add);
      for (; i + 2 <= g.m; i += 2) tile<2, Count>(g, k, a + i * g.a.row, b, b_row, c + i * g.c.row, add);
    }
    for (; i < g.m; ++i) tile<1, Count>(g, k, a + i * g.a.row, b, b_row, c + i * g.c.row, add);
  }

  /// `Rows` entries of one column of c, as dot products with the contiguous x.
  template <int Rows>
  static COSTATE_PORTABLE void dots(const Gemm& g, Index k, const T* a, const T* x, T* c, bool add) {
    T total[Rows] = {};
    Index p = 0;
    if (g.a.column == 1 && k >= width) {
      Pack sum[Rows] = {};
      for (; p + width <= k; p += width) {
#pragma GCC unroll 8
        for (Index i = 0; i < Rows; ++i) sum[i] += P::at(a + i * g.a.row + p).all * P::at(x + p).all;
      }
#pragma GCC unroll 8
      for (Index i = 0; i < Rows; ++i) {
        for (Index j = 0; j < width; j += 4) {
          total[i] += (sum[i][j] + sum[i][j + 2]) + (sum[i][j + 1] + sum[i][j + 3]);
        }
      }
    }
    for (; p < k; ++p) {
#pragma GCC unroll 8
      for (Index i = 0; i < Rows; ++i) total[i] += a[i * g.a.row + p * g.a.column] * x[p];
    }
#pragma GCC unroll 8
    for (Index i = 0; i < Rows; ++i) c[i * g.c.row] = add ? c[i * g.c.row] + total[i] : total[i];
  }

  static COSTATE_PORTABLE void column(const Gemm& g, Index k, const T* a, const T* b, T* c, bool add) {
    T packed[depth];
    if (g.b.row != 1) {
      for (Index p = 0; p < k; ++p) packed[p] = b[p * g.b.row];
      b = packed;
    }
    Index i = 0;
    for (; i + 8 <= g.m; i += 8) dots<8>(g, k, a + i * g.a.row, b, c + i * g.c.row, add);
    for (; i < g.m; ++i) dots<1>(g, k, a + i * g.a.row, b, c + i * g.c.row, add);
  }

  /// The first `n` columns of c, which make whole packs.
  static COSTATE_PORTABLE void panels(const Gemm& g, Index n) {
    for (Index p = 0; p < g.k; p += depth) {
      const Index k = std::min(depth, g.k - p);
      const bool add = g.accumulate || p > 0;
      const T* a = static_cast<const T*>(g.a.data) + p * g.a.column;
      const T* b = static_cast<const T*>(g.b.data) + p * g.b.row;
      T* c = static_cast<T*>(g.c.data);
      Index j = 0;
      if (g.m == 1 || tile_packs == 4) {
        for (; j + 4 * width <= n; j += 4 * width) {
          panel<4>(g, k, a, b + j * g.b.column, c + j * g.c.column, add);
        }
      }
      for (; j + 2 * width <= n; j += 2 * width) {
        panel<2>(g, k, a, b + j * g.b.column, c + j * g.c.column, add);
      }
      if (j < n) panel<1>(g, k, a, b + j * g.b.column, c + j * g.c.column, add);
    }
  }

  static COSTATE_PORTABLE void columns(const Gemm& g) {
    const Index slab = g.b.row == 1 ? g.k : depth;
    for (Index j = 0; j < g.n; ++j) {
      for (Index p = 0; p < g.k; p += slab) {
        column(g, std::min(slab, g.k - p), static_cast<const T*>(g.a.data) + p * g.a.column,
               static_cast<const T*>(g.b.data) + p * g.b.row + j * g.b.column,
               static_cast<T*>(g.c.data) + j * g.c.column, g.accumulate || p > 0);
      }
    }
  }

  /// What is left of `g` after its first `done` columns.
  static Gemm rest(Gemm g, Index done) {
    g.n -= done;
    g.b.data = static_cast<T*>(g.b.data) + done * g.b.column;
    g.c.data = static_cast<T*>(g.c.data) + done * g.c.column;
    return g;
  }

  /// Multiplies the columns that make whole packs and returns the others.
  static Gemm take_packs(Gemm g) {
    if constexpr (Bytes < 64) {
      if (vector_bytes() == 64) g = Product<T, 64>::take_packs(g);
    }
    const Index whole = g.n / width * width;
    if constexpr (Bytes == 64) {
      if (whole > 0) Versions<panels>::avx512(g, whole);
    } else {
      if (whole > 0) Versions<panels>::best()(g, whole);
    }
    return rest(g, whole);
  }

  static void multiply(Gemm g) {
    // A few rows against contiguous columns are dot products, which need no packing.
    if (g.m < width && g.b.row == 1 && g.b.column != 1) g = g.transposed();
    g = take_packs(g);
    if (g.n > 0 && g.a.row == 1 && g.m >= width) g = take_packs(g.transposed());
    if (g.n > 0) Versions<columns>::best()(g);
  }
};

}  // namespace

void host_gemm(const Gemm& gemm) {
  gemm.precision == Precision::f32 ? Product<float, 32>::multiply(gemm) : Product<double, 32>::multiply(gemm);
}

}  // namespace costate::detail
