// A float product c = a b inside a segment's kernel, where the rows of a are those of all lanes. For a
// thousand lanes of a network of width 512, the launches around a call of cuBLAS take longer than the
// product.
//
// A block forms one square tile of c at a time. Chunks of a and b pass through shared memory, the next
// arriving while this one is used. Each thread sums 8 x 8 entries over its own slice of the terms, and the
// slices are added in order at the end. The steps take a thread's rank, so a CPU can run them too.
#pragma once

#include "src/backend/cuda/segment/code.hpp"

namespace costate::detail::gpu {

constexpr int tile_threads = 256;

/// Starts copying `Count` numbers to shared memory, or zeros if they are not `present`.
template <int Count>
COSTATE_PORTABLE void copy_ahead(float* to, const float* from, bool present) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
  if constexpr (Count == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(present ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from),
                 "r"(present ? 4 : 0)
                 : "memory");
  }
#else
  for (int i = 0; i < Count; ++i) to[i] = present ? from[i] : 0;
#endif
}

COSTATE_PORTABLE void await_copies() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

template <int Edge>
class Tile {
 protected:
  static constexpr int side = Edge / 8, slices = tile_threads / (side * side);
  static constexpr int depth = 4096 / Edge;  // Of a chunk.
  static constexpr int steps = depth / (4 * slices);
  static constexpr int padding = 4;  // After each row in shared memory, so that rows meet different banks.
  static constexpr int factor_size = depth * (Edge + padding);

 public:
  struct Totals {
    float at[8][8];
  };

  /// Two chunks of each factor, and later all slices of the tile.
  static constexpr int shared_bytes = 16 * factor_size;
  static_assert(depth >= Edge && slices * Edge == 4 * depth);

  static COSTATE_PORTABLE int count(const Instruction& i, int lanes) {
    return along(i.size / i.sums.columns * lanes) * along(i.sums.columns);
  }

  COSTATE_PORTABLE Tile(const Lane& lane, const Instruction& i, int lanes, int number)
      : s_(i.sums), shared_(reinterpret_cast<float*>(lane.block)) {
    const int row = number / along(s_.columns) * Edge, column = number % along(s_.columns) * Edge;
    rows_ = i.size / s_.columns * lanes - row;
    columns_ = s_.columns - column;
    a_ = lane.find<float>(i.a) + static_cast<long long>(row) * s_.a_row;
    b_ = lane.find<float>(i.b) + static_cast<long long>(column) * s_.b_column;
    c_ = lane.find<float>(i.out) + static_cast<long long>(row) * s_.columns + column;
  }

  COSTATE_PORTABLE int chunks() const { return (s_.depth - 1) / depth + 1; }

  COSTATE_PORTABLE void fetch_first(int rank) const {
    COSTATE_UNROLL
    for (int step = 0; step < steps; ++step) fetch(rank, 0, step);
  }

  /// Also fetches the next chunk, a part with each step, since a burst of copies would stall the warp.
  COSTATE_PORTABLE void multiply(int rank, int chunk, Totals& totals) const {
    const LaneSlot seat(rank);
    const int a_row = depth + padding, b_term = b_by_rows() ? Edge + padding : 1,
              b_column = b_by_rows() ? 1 : depth + padding;
    const float* a = factors(chunk) + (seat.row * a_row + 4 * seat.slice);
    const float* b = factors(chunk) + (factor_size + first_column(seat) * b_column + 4 * seat.slice * b_term);
    COSTATE_UNROLL
    for (int step = 0; step < steps; ++step, a += 4 * slices, b += 4 * slices * b_term) {
      Pack left[8], right[8];
      COSTATE_UNROLL
      for (int e = 0; e < 8; ++e) {
        left[e] = pack(a, side * e * a_row);
        right[e] = pack(b, b_by_rows() ? e / 2 * b_term + column_of(e % 2 * 4) : column_of(e) * b_column);
      }
      if (chunk + 1 < chunks()) fetch(rank, chunk + 1, step);
      COSTATE_UNROLL
      for (int e = 0; e < 4 * 8 * 8; ++e) {
        const int u = e / 64, i = e / 8 % 8, j = e % 8;
        totals.at[i][j] += left[i].at[u] * (b_by_rows() ? right[2 * u + j / 4].at[j % 4] : right[j].at[u]);
      }
    }
  }

  COSTATE_PORTABLE void spill(int rank, const Totals& totals) const {
    const LaneSlot seat(rank);
    float* corner = shared_ + partial(seat.slice, seat.row, first_column(seat));
    COSTATE_UNROLL
    for (int e = 0; e < 8 * 8; ++e)
      corner[partial(0, side * (e / 8), column_of(e % 8))] = totals.at[e / 8][e % 8];
  }

  COSTATE_PORTABLE void gather(int rank) const {
    constexpr int rows_at_once = tile_threads / Edge, turns = Edge / rows_at_once;
    const int row = rank / Edge, column = rank % Edge;
    const float* from = shared_ + partial(0, row, column);
    float sums[turns]{};
    COSTATE_UNROLL
    for (int e = 0; e < slices * turns; ++e)
      sums[e % turns] += from[partial(e / turns, e % turns * rows_at_once, 0)];
    float* to = c_ + (static_cast<long long>(row) * s_.columns + column);
    COSTATE_UNROLL
    for (int turn = 0; turn < turns; ++turn) {
      if (row + turn * rows_at_once < rows_ && column < columns_)
        to[static_cast<long long>(turn * rows_at_once) * s_.columns] = sums[turn];
    }
  }

 protected:
  struct alignas(16) Pack {
    float at[4];
  };

  /// Rows and columns take the rank's bits in turn. A warp's loads then pair up, which halves their time.
  struct LaneSlot {
    int row, column, slice;
    COSTATE_PORTABLE explicit LaneSlot(int rank)
        : row(even_bits(rank) % side), column(even_bits(rank >> 1) % side), slice(rank / (side * side)) {}
    static COSTATE_PORTABLE int even_bits(int bits) { return (bits & 1) | (bits >> 1 & 2) | (bits >> 2 & 4); }
  };

  static COSTATE_PORTABLE int along(int entries) { return (entries - 1) / Edge + 1; }
  static COSTATE_PORTABLE int partial(int slice, int row, int column) {
    return (slice * Edge + row) * (Edge + padding) + column;
  }
  static COSTATE_PORTABLE Pack pack(const float* numbers, int at) {
#if defined(__CUDA_ARCH__)
    return *reinterpret_cast<const Pack*>(numbers + at);
#else
    return {numbers[at], numbers[at + 1], numbers[at + 2], numbers[at + 3]};
#endif
  }

  COSTATE_PORTABLE bool b_by_rows() const { return s_.b_row != 1; }
  COSTATE_PORTABLE float* factors(int chunk) const { return &shared_[chunk % 2 == 0 ? 0 : 2 * factor_size]; }
  COSTATE_PORTABLE int first_column(const LaneSlot& seat) const {
    return (b_by_rows() ? 4 : 1) * seat.column;
  }
  /// A thread's column j, from its first.
  COSTATE_PORTABLE int column_of(int j) const { return b_by_rows() ? j % 4 + j / 4 * (Edge / 2) : side * j; }

  COSTATE_PORTABLE void fetch(int rank, int chunk, int step) const {
    s_.aligned ? fetch_by<4>(rank, chunk, step) : fetch_by<1>(rank, chunk, step);
  }

  template <int Count>
  COSTATE_PORTABLE void fetch_by(int rank, int chunk, int step) const {
    const int first = chunk * depth, terms = s_.depth - first;
    float *a = factors(chunk), *b = a + factor_size;
    copy_rows<Count, depth>(rank, step, a, a_ + first, s_.a_row, rows_, terms);
    b_by_rows() ? copy_rows<Count, Edge>(rank, step, b, b_ + static_cast<long long>(first) * s_.b_row,
                                         s_.b_row, terms, columns_)
                : copy_rows<Count, depth>(rank, step, b, b_ + first, s_.b_column, columns_, terms);
  }

  /// Copies a step's part of a chunk with `Width` numbers to a row, of which only `rows` by `columns` may
  /// exist.
  template <int Count, int Width>
  static COSTATE_PORTABLE void copy_rows(int rank, int step, float* to, const float* from, int stride,
                                         int rows, int columns) {
    constexpr int part = Edge * depth / steps;
    const int column = rank * Count % Width;
    COSTATE_UNROLL
    for (int done = step * part; done < (step + 1) * part; done += Count * tile_threads) {
      const int row = done / Width + rank * Count / Width, at = row * (Width + padding) + column;
      const bool present = row < rows && column < columns;
      copy_ahead<Count>(to + at, from + (present ? row * stride + column : 0), present);
    }
  }

  Sums s_;
  float *shared_, *c_;
  const float *a_, *b_;
  int rows_, columns_;  // From the tile's corner to the end of c.
};

/// Calls `body` with a null pointer to the kind of tile that has this edge.
template <class Body>
void with_tile(int edge, Body body) {
  edge == 64   ? body(static_cast<const Tile<64>*>(nullptr))
  : edge == 32 ? body(static_cast<const Tile<32>*>(nullptr))
               : body(static_cast<const Tile<16>*>(nullptr));
}

}  // namespace costate::detail::gpu
