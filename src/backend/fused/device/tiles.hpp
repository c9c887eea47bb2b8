// A contraction on the tensor cores, tile by tile. Freestanding; tasks.hpp describes a contraction.
#pragma once

#include "src/backend/cuda/warp_group.hpp"
#include "src/backend/fused/device/tasks.hpp"

namespace costate::detail::fused {

/// What a block keeps in shared memory.
struct TileMemory {
  /// A warp group needs both parts of the right factor there; see Fragment.
  COSTATE_PORTABLE constexpr bool suits_warp_group() const {
    return number_bytes == 4 && rows == warp_group::rows;
  }
  /// With two sets of tiles, one is written while the other is read.
  COSTATE_PORTABLE constexpr int sets() const { return number_bytes == 4 ? 2 : 1; }
  COSTATE_PORTABLE constexpr int set_size() const {
    return (rows + (suits_warp_group() ? 2 : 1) * columns) * tile_depth;
  }
  /// Each thread remembers those of as many terms as it loads at once, from any tap on.
  COSTATE_PORTABLE constexpr int cells() const {
    return taps == 0 ? 0 : taps - 1 + rows * tile_depth / block_threads;
  }
  COSTATE_PORTABLE constexpr int bytes() const {
    return sets() * set_size() * number_bytes + 4 * cells() * block_threads;
  }

  int rows, columns, number_bytes, taps;
};

#if defined(__CUDA_ARCH__)

/// A tile has a line for each row or column. The exchange of its pieces keeps a fragment in different banks.
COSTATE_PORTABLE int place_in_tile(int line, int k) { return line * tile_depth + (k ^ line % 8 * 4); }

/// A thread's share of one factor's tile, on its way from the arrays to shared memory. Neighbouring threads
/// follow the factor through its array: that index is the `fast` one. The thread has `count` of the other.
template <class T, int Side, bool AlongDepth>
struct TileShare {
  static constexpr int count = Side * tile_depth / block_threads, size = Side * tile_depth;
  static constexpr int run = AlongDepth ? tile_depth : Side, together = AlongDepth  ? 1
                                                                        : count < 4 ? count
                                                                                    : 4;

  static COSTATE_PORTABLE unsigned fast() { return threadIdx.x % run; }
  static COSTATE_PORTABLE unsigned slow() { return threadIdx.x / run * count; }

  /// `entry(i, k, e)` gives number e, at row or column i and term k. Beyond the last of those it is not
  /// asked.
  template <class Index, class Entry>
  COSTATE_PORTABLE void load(Index first, Index lines, Index k0, Index end, const Entry& entry) {
    // In 64 bits, the steps from one number to the next become part of the instruction that loads it.
    const unsigned long long i = first + (AlongDepth ? slow() : fast()),
                             k = k0 + (AlongDepth ? fast() : slow());
    const Index own_slow = AlongDepth ? i : k, slow_end = AlongDepth ? lines : end;
    const auto number = [&](int e) { return AlongDepth ? entry(i + e, k, e) : entry(i, k + e, e); };
    const bool has_any = i < lines && k < end;
    if (has_any && own_slow + count <= slow_end) {
      COSTATE_ENTRIES(e, count) values[e] = number(e);
    } else {
      COSTATE_ENTRIES(e, count) values[e] = has_any && own_slow + e < slow_end ? number(e) : 0;
    }
  }

  /// Stores `part(value)`.
  template <class Part>
  COSTATE_PORTABLE void store(T* tile, const Part& part) const {
    struct alignas(together * sizeof(T) < 16 ? together * sizeof(T) : 16) Piece {
      T at[together];
    };
    COSTATE_ENTRIES(p, count / together) {
      Piece piece;
      COSTATE_ENTRIES(e, together) piece.at[e] = part(values[p * together + e]);
      const int place = !AlongDepth      ? place_in_tile(fast(), slow() + p * together)
                        : count % 8 == 0 ? slow() * tile_depth + place_in_tile(p, fast())
                                         : place_in_tile(slow() + p, fast());
      *reinterpret_cast<Piece*>(tile + place) = piece;
    }
  }

  T values[count];
};

/// The work of one block on a tile and a part of a contraction.
template <class Task>
class Tile {
 public:
  using T = typename Task::T;
  using Index = typename Task::Index;

  COSTATE_PORTABLE Tile(const Task& task, unsigned block)
      : task_(task), rows_(task.rows()), columns_(task.columns()) {
    const unsigned tiles_down = (rows_ + Task::tile_rows - 1) / Task::tile_rows,
                   tiles_across = (columns_ + Task::tile_columns - 1) / Task::tile_columns;
    j0_ = block % tiles_across * Index(Task::tile_columns);
    i0_ = block / tiles_across % tiles_down * Index(Task::tile_rows);
    part_ = block / tiles_across / tiles_down % Task::parts;
    b_ = block / tiles_across / tiles_down / Task::parts;
  }

  /// It loads the next terms while it multiplies these.
  COSTATE_PORTABLE void run() {
    const Terms<Index> terms(task_.depth(0), Task::parts, part_);
    if constexpr (Task::taps > 0 && !Task::left_along_depth) find_cells(i0_, rows_);
    if (terms.first < terms.end) load(terms.first, terms.end);
    fill(shared_memory<T>());
    int set = 0;
    COSTATE_KEEP_ROLLED
    for (Index k0 = terms.first; k0 < terms.end; k0 += tile_depth) {
      __syncthreads();
      if (k0 + tile_depth < terms.end) load(k0 + tile_depth, terms.end);
      constexpr int other = (memory.sets() - 1) * memory.set_size();
      const int next = other - set;
      multiply(shared_memory<T>() + set, [&] { fill(shared_memory<T>() + next); });
      set = next;
    }
    store();
  }

 private:
  using Left = TileShare<T, Task::tile_rows, Task::left_along_depth>;
  using Right = TileShare<T, Task::tile_columns, Task::right_along_depth>;
  static constexpr TileMemory memory{Task::tile_rows, Task::tile_columns, sizeof(T), Task::taps};
  static constexpr bool as_warp_group = warp_group::is_present && memory.suits_warp_group();
  static constexpr int warps_down = as_warp_group || (Task::tile_rows == 64 && Task::tile_columns <= 16) ? 4
                                    : Task::tile_rows > 16                                               ? 2
                                                                                                         : 1;
  static constexpr int down = Task::tile_rows / warps_down / fragment_rows,
                       across = Task::tile_columns / (block_warps / warps_down) / fragment_side;
  static constexpr int steps = tile_depth / fragment_side;

  static COSTATE_PORTABLE unsigned lane() { return threadIdx.x % Warp::size; }
  static COSTATE_PORTABLE unsigned own_row() {
    return threadIdx.x / Warp::size % warps_down * down * fragment_rows;
  }
  static COSTATE_PORTABLE unsigned own_column() {
    return threadIdx.x / Warp::size % block_warps / warps_down * across * fragment_side;
  }

  /// The thread's, at its own position. Those beyond the last tap lie in the channels that follow.
  static COSTATE_PORTABLE unsigned* cells() {
    constexpr int first = memory.sets() * memory.set_size();
    return reinterpret_cast<unsigned*>(shared_memory<T>() + first) + threadIdx.x;
  }

  COSTATE_PORTABLE void find_cells(Index first, Index end) const {
    constexpr int count = memory.cells();
    const Index position = first + Left::fast() < end ? first + Left::fast() : end - 1;
    COSTATE_ENTRIES(tap, Task::taps) {
      const unsigned cell = task_.cell(b_, position, tap);
      COSTATE_ENTRIES(channel, (count - 1 - tap) / Task::taps + 1)
      cells()[(channel * Task::taps + tap) * block_threads] =
          Task::has_border && cell == no_cell ? no_cell : cell + channel * Task::channel_stride;
    }
  }

  COSTATE_PORTABLE void load(Index k0, Index end) {
    if constexpr (Task::taps == 0) {
      left_.load(i0_, rows_, k0, end, [&](auto i, auto k, int /*e*/) { return task_.left(b_, i, k); });
    } else {
      if (Task::left_along_depth) find_cells(k0, end);
      const unsigned term = (Task::left_along_depth ? i0_ : k0) + Left::slow(),
                     *own = cells() + term % Task::taps * block_threads;
      left_.load(i0_, rows_, k0, end, [&](auto /*i*/, auto /*k*/, int e) {
        const unsigned cell = own[e * block_threads];
        return Task::has_border && cell == no_cell ? 0 : task_.under_window(cell, term / Task::taps);
      });
    }
    right_.load(j0_, columns_, k0, end, [&](auto j, auto k, int /*e*/) { return task_.right(b_, k, j); });
  }

  COSTATE_PORTABLE void fill(T* tiles) const {
    const auto whole = [](T value) { return value; };
    left_.store(tiles, whole);
    if constexpr (as_warp_group) {
      right_.store(tiles + Left::size, high_part);
      right_.store(tiles + Left::size + Right::size, [](T value) { return value - high_part(value); });
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
      warp_group::publish_tile();
#endif
    } else {
      right_.store(tiles + Left::size, whole);
    }
  }

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  template <class Meanwhile>
  requires as_warp_group COSTATE_PORTABLE void multiply(const T* tiles, const Meanwhile& meanwhile) {
    constexpr int columns = Task::tile_columns;
    Fragment<T, 4> left[steps];
    COSTATE_ENTRIES(step, steps)
    left[step] = warp_group::load_fragment(
        tiles + place_in_tile(own_row() + lane() % 16, fragment_side * step + lane() / 16 * 4));
    const T *high = tiles + Left::size, *low = high + Right::size;
    T recent[8][4];
    warp_group::begin();
    // The small products come first, since each addition rounds at the size of the sum so far.
    COSTATE_ENTRIES(step, steps) {
      warp_group::multiply<columns>(recent, left[step].low, high + fragment_side * step, step > 0);
      warp_group::multiply<columns>(recent, left[step].high, low + fragment_side * step, true);
    }
    COSTATE_ENTRIES(step, steps)
    warp_group::multiply<columns>(recent, left[step].high, high + fragment_side * step, true);
    warp_group::commit();
    meanwhile();
    warp_group::wait_for<columns>(recent);
    COSTATE_ENTRIES(e, 4 * across) sums_[0][e / 4][e % 4] += recent[e / 4][e % 4];
  }
#endif

  template <class Meanwhile>
  COSTATE_PORTABLE void multiply(const T* tiles, const Meanwhile& meanwhile) {
    T recent[down][across][4]{};
    COSTATE_ENTRIES(step, steps) {
      const auto entry = [&](int first, int line, int k) {
        return tiles[first * tile_depth + place_in_tile(line, fragment_side * step + k)];
      };
      Fragment<T, 2> right[across];
      COSTATE_ENTRIES(n, across)
      right[n] = right_fragment<T>(lane(), [&](int k, int j) {
        return entry(Task::tile_rows + own_column() + fragment_side * n, j, k);
      });
      COSTATE_ENTRIES(m, down) {
        multiply_add(sizeof(T) == 4 ? recent[m] : sums_[m],
                     left_fragment<T>(
                         lane(), [&](int i, int k) { return entry(own_row() + fragment_rows * m, i, k); }),
                     right);
      }
    }
    COSTATE_ENTRIES(e, sizeof(T) == 4 ? down * across * 4 : 0)
    sums_[e / 4 / across][e / 4 % across][e % 4] += recent[e / 4 / across][e / 4 % across][e % 4];
    if (constexpr int sets = memory.sets(); sets == 1) __syncthreads();
    meanwhile();
  }

  /// All earlier sums are read before any is written, so that the reads can overlap.
  COSTATE_PORTABLE void store() {
    T* const results = task_.results();
    const unsigned long long first_row = i0_ + own_row() + result_row(lane(), 0),
                             first_column = j0_ + own_column() + result_column(lane(), 0);
    const int rows_left =
                  static_cast<int>(rows_ - i0_ < 64 ? rows_ - i0_ : 64) - static_cast<int>(first_row - i0_),
              columns_left = static_cast<int>(columns_ - j0_ < 64 ? columns_ - j0_ : 64) -
                             static_cast<int>(first_column - j0_);
    const auto each_result = [&](const auto& visit) {
      COSTATE_ENTRIES(e, down * across * 4) {
        const int i = e / 4 / across * fragment_rows + result_row(0, e % 4),
                  j = e / 4 % across * fragment_side + result_column(0, e % 4);
        if (i < rows_left && j < columns_left)
          visit(results[task_.result(part_, b_, first_row + i, first_column + j)],
                sums_[e / 4 / across][e / 4 % across][e % 4]);
      }
    };
    if (Task::accumulates) each_result([](const T& result, T& sum) { sum += result; });
    each_result([](T& result, const T& sum) { result = sum; });
  }

  const Task& task_;
  const Index rows_, columns_;
  Index i0_, j0_;
  unsigned part_, b_;
  Left left_{};
  Right right_{};
  T sums_[down][across][4]{};
};

template <class Task>
COSTATE_PORTABLE void run_tiles(Task task, const Blocks& blocks) {
  Tile<Task>(task, blocks.own).run();
}

#else

template <class Task>
void run_tiles(Task task, const Blocks& blocks) {
  run_sums(task, blocks);
}

#endif

}  // namespace costate::detail::fused
