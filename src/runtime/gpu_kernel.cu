#include <cooperative_groups.h>

#include "src/runtime/gpu_kernel.hpp"

namespace costate::detail::gpu {
namespace {

/// The threads of one lane: whole warps.
struct Threads {
  int rank, size;
  double* scratch;

  /// Sums over `group` threads whose ranks are `spacing` apart. The first of them gets the result.
  template <class T>
  __device__ T total(T sum, int group, int spacing, bool leads) const {
    const int span = group * spacing;
    for (int offset = spacing; offset < min(span, 32); offset *= 2) sum += __shfl_xor_sync(~0U, sum, offset);
    if (span <= 32) return sum;
    T* partial = reinterpret_cast<T*>(scratch);
    partial[rank] = sum;
    __syncthreads();
    const int gap = max(spacing, 32);
    if (leads) {
#pragma unroll 4
      for (int offset = gap; offset < span; offset += gap) sum += partial[rank + offset];
    }
    __syncthreads();
    return sum;
  }
};

/// Counts this block in. True for the last of `blocks`, which also resets the counter.
__device__ bool is_last(unsigned* counter, unsigned blocks) {
  return atomicInc(counter, blocks - 1) == blocks - 1;
}

__global__ __launch_bounds__(1024) void segment(const __grid_constant__ Launch launch) {
  extern __shared__ uint4 memory[];
  __shared__ Control control;
  __shared__ bool goes_on;
  const int thread = threadIdx.y * blockDim.x + threadIdx.x, threads = blockDim.x * blockDim.y;
  const int code_words = launch.length * (sizeof(Instruction) / sizeof(uint4));
  constexpr int argument_words = sizeof(Launch::arguments) / sizeof(uint4);
  auto* scratch = reinterpret_cast<double*>(memory + code_words + argument_words);

  if (thread == threads - 1) control = launch.fetch != nullptr ? *launch.fetch : launch.control;
  for (int i = thread; i < code_words; i += threads)
    memory[i] = reinterpret_cast<const uint4*>(launch.code)[i];
  if (thread < argument_words)
    memory[code_words + thread] = reinterpret_cast<const uint4*>(launch.arguments)[thread];
  __syncthreads();

  const Threads team{static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x),
                     scratch + threadIdx.y * blockDim.x};
  const Lane lane{blockIdx.x * blockDim.y + threadIdx.y,
                  static_cast<int>(blockIdx.y),
                  static_cast<int>(gridDim.y),
                  reinterpret_cast<char*>(scratch + threads) + threadIdx.y * launch.local_bytes,
                  reinterpret_cast<const char*>(memory + code_words),
                  control};
  unsigned blocks = gridDim.x * gridDim.y;
  for (int i = 0; i < launch.length; ++i) {
    const Instruction& instruction = reinterpret_cast<const Instruction*>(memory)[i];
    if (instruction.action == Action::barrier) {
      cooperative_groups::this_grid().sync();
    } else if (instruction.action == Action::funnel) {
      if (thread == 0) {
        __threadfence();
        goes_on = is_last(launch.arrivals, blocks);
        __threadfence();
      }
      __syncthreads();
      if (!goes_on) return;
      blocks = 1;
    } else {
      run(team, lane, instruction);
      __syncthreads();
    }
  }

  if (thread != 0 || launch.done == nullptr) return;
  __threadfence_system();
  if (blocks == 1 || is_last(launch.arrivals + 1, blocks)) *static_cast<volatile int*>(launch.done) = 1;
}

}  // namespace

const void* segment_entry() { return reinterpret_cast<const void*>(&segment); }

}  // namespace costate::detail::gpu
