// How the blocks of a launch carry out the three kinds of task; see plan.hpp. Freestanding. Each is written
// for a GPU, and as a plain loop for the tests.
//
// A contraction has `batches()`, `rows()`, `columns()` and `depth(i)`, and gives for each batch b, row i and
// column j the sum over k of `left(b, i, k)` times `right(b, k, j)`. That sum is cut into `parts`, each of
// which goes to entry `result(part, b, i, j)` of `results()`, or is added there if the task `accumulates`.
//
// The left factor of a convolution lies under a window with some `taps`. Its index along the array is then a
// position, and the other one a channel and a tap. Finding the cell is costly, so a tile asks for it once:
// `cell(b, position, tap)`, which is `no_cell` beyond the border, and then `under_window(cell, channel)`.
// Channels lie `channel_stride` apart.
#pragma once

#include "src/backend/cuda/warp_sums.hpp"
#include "src/backend/fused/device/launch.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail::fused {

/// A tile takes this many terms of its sums at a time.
constexpr int tile_depth = 32;

constexpr unsigned no_cell = ~0U;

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
  extern __shared__ __align__(1024) uint4 shared[];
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
  auto* result = task.results() + task.result(part, b, i, j);
  *result = Task::accumulates ? *result + sum : sum;
}

#else

#define COSTATE_FUSED_KERNEL(name, least_blocks) extern "C" void name(const Launch& launch)

inline void follow_earlier_kernel() {}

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

template <class Task, class Index>
auto left_of(const Task& task, Index b, Index i, Index k) {
  if constexpr (Task::taps == 0) {
    return task.left(b, i, k);
  } else {
    const Index term = Task::left_along_depth ? i : k;
    const unsigned cell = task.cell(b, Task::left_along_depth ? k : i, term % Task::taps);
    return Task::has_border && cell == no_cell ? 0 : task.under_window(cell, term / Task::taps);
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
    double sum = Task::accumulates ? task.results()[task.result(part, b, i, j)] : 0;
    for (Index k = terms.first; k < terms.end; ++k) sum += left_of(task, b, i, k) * task.right(b, k, j);
    task.results()[task.result(part, b, i, j)] = sum;
  }
}

#endif

}  // namespace costate::detail::fused
