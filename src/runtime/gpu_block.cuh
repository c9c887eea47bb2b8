// What a generated segment kernel needs beyond gpu_code.hpp: the parts that only a GPU can run.
// Threads run along x within a lane and along y over the block's lanes; blocks run along x over lanes and
// along y over the parts that share them.
#pragma once

#include "src/runtime/gpu_code.hpp"

namespace costate::detail::gpu {

/// The threads of one lane: whole warps.
template <int Size>
struct Threads {
  static constexpr int size = Size;
  int rank = static_cast<int>(threadIdx.x % Size);
  double* scratch;

  __device__ explicit Threads(double* shared) : scratch(shared + threadIdx.y * Size) {}

  /// Sums over `group` threads whose ranks are `spacing` apart. The first of them gets the result.
  template <class T>
  __device__ __forceinline__ T total(T sum, int group, int spacing, bool leads) const {
    const int span = group * spacing;
    COSTATE_UNROLL
    for (int offset = spacing; offset < min(span, 32); offset *= 2) sum += __shfl_xor_sync(~0U, sum, offset);
    if (span <= 32) return sum;
    T* partial = reinterpret_cast<T*>(scratch);
    partial[rank] = sum;
    __syncthreads();
    const int gap = max(spacing, 32);
    if (leads) {
      COSTATE_UNROLL
      for (int offset = gap; offset < span; offset += gap) sum += partial[rank + offset];
    }
    __syncthreads();
    return sum;
  }
};

template <int Size, int Parts>
__device__ __forceinline__ Lane find_lane(const Launch& launch, double* shared, int local_bytes) {
  return {blockIdx.x * blockDim.y + threadIdx.y,
          static_cast<int>(blockIdx.y % Parts),
          Parts,
          reinterpret_cast<char*>(shared + Size * blockDim.y) + threadIdx.y * local_bytes,
          launch.arguments,
          launch.control};
}

__device__ __forceinline__ bool leads_block() { return threadIdx.x == 0 && threadIdx.y == 0; }

/// Reads the control from the host, once for each block that needs it. The block sees it after a barrier.
__device__ __forceinline__ void fetch_control(const Launch& launch, bool needed, Control& shared) {
  const bool relays = blockIdx.x == 0 && blockIdx.y == 0;
  if (threadIdx.x != blockDim.x - 1 || threadIdx.y != blockDim.y - 1 || !(needed || relays)) return;
  shared = *launch.fetch;
  if (relays) *launch.relay = shared;
}

/// Waits until the blocks have arrived `count` times in all. They must all be resident.
__device__ __forceinline__ void barrier(const Launch& launch, unsigned count) {
  if (leads_block()) {
    __threadfence();
    atomicAdd(launch.arrivals, 1);
    while (*static_cast<volatile unsigned*>(launch.arrivals) < count) {
    }
    __threadfence();
  }
  __syncthreads();
}

/// True in the last block to arrive, which also resets the counters.
__device__ __forceinline__ bool funnel(const Launch& launch, unsigned blocks) {
  bool last = false;
  if (leads_block()) {
    __threadfence();
    last = atomicInc(launch.arrivals + 1, blocks - 1) == blocks - 1;
    if (last) launch.arrivals[0] = 0;
    __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

}  // namespace costate::detail::gpu
