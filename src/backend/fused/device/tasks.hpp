// How the blocks of a launch carry out the three kinds of task; see plan.hpp. Freestanding. Each is written
// for a GPU, and as a plain loop for the tests.
//
// A contraction has `batches()`, `rows()`, `columns()` and `depth(i)`, and gives for each batch b, row i and
// column j the sum over k of `left(b, i, k)` times `right(b, k, j)`. That sum is cut into `parts`, each of
// which goes to `result(part, b, i, j)`, or is added there if the task `accumulates`.
#pragma once

#include "src/backend/cuda/warp_sums.hpp"
#include "src/backend/fused/device/launch.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail::fused {

/// A tile takes this many terms of its sums at a time.
constexpr int tile_depth = 32;

/// The numbers that a factor's tile takes in shared memory. The padding keeps a fragment in different banks.
COSTATE_PORTABLE constexpr int tile_numbers(int side, bool along_depth) {
  return along_depth ? side * (tile_depth + 4) : tile_depth * (side + 8);
}

/// The terms of one part of a sum.
template <class Index>
struct Terms {
  COSTATE_PORTABLE Terms(Index depth, Index parts, Index part) {
    const Index each = ((depth + parts - 1) / parts + tile_depth - 1) / tile_depth * tile_depth;
    first = part * each;
    end = parts == 1 || first + each > depth ? depth : first + each;
  }
  Index first, end;
};

#if defined(__CUDA_ARCH__)

#define COSTATE_FUSED_KERNEL(name, least_blocks)                            \
  extern "C" __global__ void __launch_bounds__(block_threads, least_blocks) \
      name(const __grid_constant__ Launch launch)

template <class T>
COSTATE_PORTABLE T* shared_memory() {
  extern __shared__ uint4 shared[];
  return reinterpret_cast<T*>(shared);
}

/// The blocks of one task.
struct Blocks {
  COSTATE_PORTABLE Blocks(const Launch& launch, int task) {
    const unsigned first = task == 0 ? 0 : launch.ends[task - 1];
    own = blockIdx.x - first;
    count = launch.ends[task] - first;
  }
  COSTATE_PORTABLE bool has_this_one() const { return own < count; }

  unsigned own, count;
};

/// A thread for each row. If a warp's threads work together, those beyond the last row repeat it unseen.
template <class Task>
COSTATE_PORTABLE void run_rows(Task task, const Blocks& blocks) {
  using Index = typename Task::Index;
  const unsigned own_warp = blocks.own * block_warps + threadIdx.x / Warp::size;
  const Warp warp{static_cast<int>(threadIdx.x % Warp::size),
                  shared_memory<char>() + threadIdx.x / Warp::size * Task::scratch_bytes};
  const Index count = task.count();
  typename Task::Sums sums{};
  if constexpr (Task::is_collective) {
    COSTATE_KEEP_ROLLED
    for (Index first = Index(own_warp) * Warp::size; first < count;
         first += Index(blocks.count) * block_threads) {
      const bool present = first + warp.lane < count;
      task.compute(present ? first + warp.lane : count - 1, present, warp, sums);
    }
    task.store(own_warp, warp, sums);
  } else if (const Index row = Index(blocks.own) * block_threads + threadIdx.x; row < count) {
    task.compute(row, true, warp, sums);
  }
}

/// A thread's share of one factor's tile, on its way from the arrays to shared memory. Neighbouring threads
/// follow the factor through its array.
template <class T, int Side, bool AlongDepth>
struct TileShare {
  static constexpr int count = Side * tile_depth / block_threads;
  T values[count];

  static COSTATE_PORTABLE unsigned place(unsigned i, unsigned k) {
    return AlongDepth ? i * (tile_depth + 4) + k : k * (Side + 8) + i;
  }
  template <class Visit>
  static COSTATE_PORTABLE void each(const Visit& visit) {
    constexpr unsigned run = AlongDepth ? tile_depth : Side;
    COSTATE_ENTRIES(e, count) {
      const unsigned fast = threadIdx.x % run, slow = threadIdx.x / run + e * (block_threads / run);
      visit(e, AlongDepth ? slow : fast, AlongDepth ? fast : slow);
    }
  }
  template <class Entry>
  COSTATE_PORTABLE void load(const Entry& entry) {
    each([&](int e, unsigned i, unsigned k) { values[e] = entry(i, k); });
  }
  COSTATE_PORTABLE void store(T* tile) const {
    each([&](int e, unsigned i, unsigned k) { tile[place(i, k)] = values[e]; });
  }
};

/// A block for each tile and part of a contraction. It loads the next terms while it multiplies these.
template <class Task>
COSTATE_PORTABLE void run_tiles(Task task, const Blocks& blocks) {
  using T = typename Task::T;
  using Index = typename Task::Index;
  using Left = TileShare<T, Task::tile_rows, Task::left_along_depth>;
  using Right = TileShare<T, Task::tile_columns, Task::right_along_depth>;
  constexpr int warps_down = Task::tile_rows == 64 && Task::tile_columns <= 16 ? 4
                             : Task::tile_rows > 16                            ? 2
                                                                               : 1;
  constexpr int down = Task::tile_rows / warps_down / fragment_rows,
                across = Task::tile_columns / (block_warps / warps_down) / fragment_side;

  const Index rows = task.rows(), columns = task.columns();
  const unsigned tiles_down = (rows + Task::tile_rows - 1) / Task::tile_rows,
                 tiles_across = (columns + Task::tile_columns - 1) / Task::tile_columns;
  const Index j0 = blocks.own % tiles_across * Index(Task::tile_columns),
              i0 = blocks.own / tiles_across % tiles_down * Index(Task::tile_rows);
  const unsigned part = blocks.own / tiles_across / tiles_down % Task::parts,
                 b = blocks.own / tiles_across / tiles_down / Task::parts;
  const Terms<Index> terms(task.depth(0), Task::parts, part);
  const int lane = threadIdx.x % Warp::size, warp = threadIdx.x / Warp::size;
  const int own_row = warp % warps_down * down * fragment_rows,
            own_column = warp / warps_down * across * fragment_side;

  T *left_tile = shared_memory<T>(),
    *right_tile = left_tile + tile_numbers(Task::tile_rows, Task::left_along_depth);
  Left left;
  Right right;
  const bool is_inner = i0 + Task::tile_rows <= rows && j0 + Task::tile_columns <= columns;
  const auto load = [&](Index k0) {
    if (is_inner && k0 + tile_depth <= terms.end) {
      left.load([&](Index i, Index k) { return task.left(b, i0 + i, k0 + k); });
      right.load([&](Index j, Index k) { return task.right(b, k0 + k, j0 + j); });
    } else {
      const auto has = [&](Index k) { return k0 + k < terms.end; };
      left.load([&](Index i, Index k) { return i0 + i < rows && has(k) ? task.left(b, i0 + i, k0 + k) : 0; });
      right.load(
          [&](Index j, Index k) { return j0 + j < columns && has(k) ? task.right(b, k0 + k, j0 + j) : 0; });
    }
  };

  T sums[down][across][4]{};
  COSTATE_KEEP_ROLLED
  for (Index k0 = terms.first; k0 < terms.end + tile_depth; k0 += tile_depth) {
    if (k0 < terms.end) load(k0);
    if (k0 > terms.first) {
      T recent[down][across][4]{};
      COSTATE_ENTRIES(step, tile_depth / fragment_side) {
        Fragment<T, 4> a[down];
        COSTATE_ENTRIES(m, down) {
          a[m] = left_fragment<T>(lane, [&](int i, int k) {
            return left_tile[Left::place(own_row + fragment_rows * m + i, fragment_side * step + k)];
          });
        }
        COSTATE_ENTRIES(n, across) {
          const Fragment<T, 2> factor = right_fragment<T>(lane, [&](int k, int j) {
            return right_tile[Right::place(own_column + fragment_side * n + j, fragment_side * step + k)];
          });
          COSTATE_ENTRIES(m, down) multiply_add(sizeof(T) == 4 ? recent[m][n] : sums[m][n], a[m], factor);
        }
      }
      if (sizeof(T) == 4) COSTATE_ENTRIES(e, down * across) {
          COSTATE_ENTRIES(i, 4) sums[e / across][e % across][i] += recent[e / across][e % across][i];
        }
    }
    if (k0 >= terms.end) break;
    __syncthreads();
    left.store(left_tile);
    right.store(right_tile);
    __syncthreads();
  }

  // All earlier sums are read before any is written, so that the reads can overlap.
  const auto each_result = [&](const auto& visit) {
    COSTATE_ENTRIES(e, down * across * 4) {
      const Index i = i0 + own_row + e / 4 / across * fragment_rows + result_row(lane, e % 4),
                  j = j0 + own_column + e / 4 % across * fragment_side + result_column(lane, e % 4);
      if (i < rows && j < columns)
        visit(*task.result(part, b, i, j), sums[e / 4 / across][e / 4 % across][e % 4]);
    }
  };
  if (Task::accumulates) each_result([](const T& result, T& sum) { sum += result; });
  each_result([](T& result, const T& sum) { result = sum; });
}

/// For a contraction with few rows or columns: `slices` threads share each sum.
template <class Task>
COSTATE_PORTABLE void run_sums(Task task, const Blocks& blocks) {
  using T = typename Task::T;
  using Index = typename Task::Index;
  constexpr unsigned slices = Task::slices, together = block_threads / slices,
                     apart = Task::along_depth ? 1 : together;
  const unsigned slice = threadIdx.x / apart % slices, part = blocks.own % Task::parts;
  const Index rows = task.rows(), columns = task.columns();
  const Index sum_index = Index(blocks.own / Task::parts) * together +
                          (Task::along_depth ? threadIdx.x / slices : threadIdx.x % together);
  const Index i = Task::rows_first ? sum_index % rows : sum_index / columns % rows,
              j = Task::rows_first ? sum_index / rows % columns : sum_index % columns,
              b = sum_index / rows / columns;
  const bool present = b < task.batches();

  T sum = 0;
  if (present) {
    const Terms<Index> terms(task.depth(i), Task::parts, part);
#pragma unroll 4
    for (Index k = terms.first + slice; k < terms.end; k += slices)
      sum += task.left(b, i, k) * task.right(b, k, j);
  }
  COSTATE_UNROLL
  for (unsigned offset = apart; offset < Warp::size && offset < apart * slices; offset *= 2)
    sum += __shfl_xor_sync(~0U, sum, offset);
  if constexpr (apart * slices > Warp::size && slices > 1) {
    constexpr unsigned step = apart > Warp::size ? apart : Warp::size;
    T* sums = shared_memory<T>();
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (unsigned offset = step; slice == 0 && offset < apart * slices; offset += step)
      sum += sums[threadIdx.x + offset];
  }
  if (!present || slice != 0) return;
  auto* result = task.result(part, b, i, j);
  *result = Task::accumulates ? *result + sum : sum;
}

#else

#define COSTATE_FUSED_KERNEL(name, least_blocks) extern "C" void name(const Launch& launch)

struct Blocks {
  Blocks(const Launch& /*launch*/, int /*task*/) {}
  static bool has_this_one() { return true; }
};

template <class Task>
void run_rows(Task task, const Blocks& /*blocks*/) {
  typename Task::Sums sums{};
  for (typename Task::Index row = 0; row < task.count(); ++row) {
    task.compute(row, true, Warp{}, sums);
    if (row % 32 != 31 && row + 1 != task.count()) continue;
    task.store(0, Warp{}, sums);
    sums = {};
  }
}

template <class Task>
void run_sums(Task task, const Blocks& /*blocks*/) {
  using Index = typename Task::Index;
  const Index rows = task.rows(), columns = task.columns();
  for (Index at = 0; at < task.batches() * rows * columns * Task::parts; ++at) {
    const Index j = at % columns, i = at / columns % rows, part = at / columns / rows % Task::parts,
                b = at / columns / rows / Task::parts;
    const Terms<Index> terms(task.depth(i), Task::parts, part);
    double sum = Task::accumulates ? *task.result(part, b, i, j) : 0;
    for (Index k = terms.first; k < terms.end; ++k) sum += task.left(b, i, k) * task.right(b, k, j);
    *task.result(part, b, i, j) = sum;
  }
}

template <class Task>
void run_tiles(Task task, const Blocks& blocks) {
  run_sums(task, blocks);
}

#endif

}  // namespace costate::detail::fused
