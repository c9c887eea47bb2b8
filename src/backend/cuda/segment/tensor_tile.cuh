// The largest tile of tile.hpp on Hopper's tensor cores. They multiply doubles as fast as the plain units
// multiply floats, and do not wait for registers as those do. The factors and the result are still floats.
#pragma once

#include "src/backend/cuda/segment/tile.hpp"

namespace costate::detail::gpu {

template <int Edge>
struct Fastest {
  using Type = Tile<Edge>;
};

#if __CUDA_ARCH__ == 900

/// A warp sums half the columns over a quarter of the terms, as 4 x 4 fragments of 16 x 8 entries.
class TensorTile : public Tile<64> {
 public:
  struct Totals {
    double at[4][4][4];
  };

  using Tile::Tile;

  __device__ __forceinline__ void multiply(int rank, int chunk, Totals& totals) const {
    constexpr int pitch = depth + padding;
    const Place place(rank);
    // Any four terms serve a thread, if both factors agree. These meet the fewest others in a bank.
    const int term = b_by_rows() ? 16 * place.slice + 4 * place.member
                                 : place.slice / 2 * 32 + 8 * place.member + place.slice % 2 * 4;
    const float* a = factors(chunk) + (place.group * pitch + term);
    const float* b =
        factors(chunk) + (factor_size + (b_by_rows() ? term * pitch + place.column + 4 * place.group
                                                     : (place.column + place.group) * pitch + term));
    Pack right[4];
    COSTATE_UNROLL
    for (int e = 0; e < 4; ++e) right[e] = pack(b, (b_by_rows() ? e : 8 * e) * pitch);
    const auto b_at = [&](int u, int j) -> double { return b_by_rows() ? right[u].at[j] : right[j].at[u]; };
    COSTATE_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Pack upper = pack(a, 16 * i * pitch), lower = pack(a, (16 * i + 8) * pitch);
      if (chunk + 1 < chunks()) fetch(rank, chunk + 1, i);
      COSTATE_UNROLL
      for (int e = 0; e < 8; ++e) {
        const int u = e / 4 * 2, j = e % 4;
        double* c = totals.at[i][j];
        asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
            "{%0,%1,%2,%3};"
            : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3])
            : "d"(double{upper.at[u]}), "d"(double{lower.at[u]}), "d"(double{upper.at[u + 1]}),
              "d"(double{lower.at[u + 1]}), "d"(b_at(u, j)), "d"(b_at(u + 1, j)));
      }
    }
  }

  __device__ __forceinline__ void spill(int rank, const Totals& totals) const {
    const Place place(rank);
    float* corner =
        shared_ + partial(place.slice, place.group, place.column + (b_by_rows() ? 8 : 2) * place.member);
    COSTATE_UNROLL
    for (int e = 0; e < 4 * 4 * 4; ++e) {
      const int i = e / 16, j = e / 4 % 4, r = e % 4;
      corner[partial(0, 16 * i + r / 2 * 8, b_by_rows() ? r % 2 * 4 + j : 8 * j + r % 2)] =
          static_cast<float>(totals.at[i][j][r]);
    }
  }

 private:
  /// The instruction deals a fragment out to eight groups of four threads.
  struct Place {
    int member, group, column, slice;
    __device__ explicit Place(int rank)
        : member(rank % 4), group(rank / 4 % 8), column(rank & 32), slice(rank / 64) {}
  };
};

template <>
struct Fastest<64> {
  using Type = TensorTile;
};

#endif

}  // namespace costate::detail::gpu
