// What a generated segment kernel needs beyond code.hpp: the parts that only a GPU can run.
// Threads run along x within a lane and along y over the block's lanes; blocks run along x over lanes and
// along y over the parts that share them.
#pragma once

#include "src/backend/cuda/segment/tensor_tile.cuh"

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

__device__ __forceinline__ int block_rank() { return threadIdx.x + threadIdx.y * blockDim.x; }

/// The block's threads from `First` on, dealt out anew, `Size` to a team. A small team for each lane moves a
/// block's inputs or outputs over the bus in one piece.
template <int Size, int First = 0>
struct Regrouped {
  static constexpr int size = Size;
  int rank = block_rank() % Size;
  unsigned number = static_cast<unsigned>(block_rank() - First) / Size;  ///< Huge before `First`.
};

/// The block's lane `number`.
template <int Size, int Parts>
__device__ __forceinline__ Lane find_lane(const Request& request, double* shared, int local_bytes,
                                          int number) {
  return {blockIdx.x * blockDim.y + number,
          static_cast<int>(blockIdx.y % Parts),
          Parts,
          reinterpret_cast<char*>(shared),
          reinterpret_cast<char*>(shared + Size * blockDim.y) + number * local_bytes,
          request.arguments,
          request.control};
}

__device__ __forceinline__ bool is_first_block() { return blockIdx.x == 0 && blockIdx.y == 0; }
__device__ __forceinline__ bool leads_block() { return threadIdx.x == 0 && threadIdx.y == 0; }

/// Reads the control from the host, once for each block that needs it. The block sees it after a barrier.
__device__ __forceinline__ void fetch_control(const Launch& launch, bool needed, Control& shared) {
  const bool relays = is_first_block();
  if (threadIdx.x != blockDim.x - 1 || threadIdx.y != blockDim.y - 1 || !(needed || relays)) return;
  shared = *launch.fetch;
  if (relays) *launch.relay = shared;
}

/// Waits for all blocks, which must be resident. Their additions together flip the counter's top bit and
/// leave the rest as it was.
__device__ __forceinline__ void barrier(const Launch& launch) {
  if (leads_block()) {
    const unsigned share = is_first_block() ? 0x80000001U - gridDim.x * gridDim.y : 1;
    unsigned before, now;
    asm volatile("atom.release.gpu.add.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(launch.arrivals), "r"(share)
                 : "memory");
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(launch.arrivals) : "memory");
    } while ((before ^ now) >> 31 == 0);
  }
  __syncthreads();
}

/// True in the last block to arrive.
__device__ __forceinline__ bool funnel(const Launch& launch) {
  const unsigned others = gridDim.y - 1;
  unsigned before = ~0U;
  if (leads_block())
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(launch.arrivals + 1), "r"(others)
                 : "memory");
  return __syncthreads_or(before == others) != 0;
}

template <int Edge>
__device__ __forceinline__ void multiply_tiles(const Lane& lane, const Instruction& i, int lanes) {
  using T = typename Fastest<Edge>::Type;
  const int rank = block_rank() % tile_threads;
  for (int number = blockIdx.x; number < T::count(i, lanes); number += gridDim.x) {
    const T tile(lane, i, lanes, number);
    typename T::Totals totals{};
    tile.fetch_first(rank);
#pragma unroll 1
    for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
      await_copies();
      __syncthreads();
      tile.multiply(rank, chunk, totals);
    }
    __syncthreads();
    tile.spill(rank, totals);
    __syncthreads();
    tile.gather(rank);
    __syncthreads();
  }
}

/// Clock cycles, about 0.2 ms, that a resident kernel waits for a request. Calls that wait for the whole GPU,
/// as an allocation may, are held up no longer than this.
constexpr long long patience = 400000;

__device__ __forceinline__ void take_first_request(const Launch& launch, int words, Request& request) {
  for (int w = block_rank(); w < words; w += blockDim.x * blockDim.y)
    reinterpret_cast<unsigned*>(&request)[w] = reinterpret_cast<const unsigned*>(&launch.request)[w];
  __syncthreads();
}

/// Waits for request `serial`. False if the kernel is to end instead, which the first block decides for all.
__device__ __forceinline__ bool await_request(const Launch& launch, unsigned serial, int words,
                                              Request& request) {
  volatile Letters &posted = *launch.posted, &forwarded = *launch.forwarded;
  unsigned* bytes = reinterpret_cast<unsigned*>(&request);
  const int threads = blockDim.x * blockDim.y;
  const long long deadline = clock64() + patience;
  bool ends = false;
  __syncthreads();
  for (int w = block_rank(); w < words; w += threads) {
    Letters::Word word;
    if (is_first_block()) {
      do word = posted.words[w];
      while (Letters::lead(word, serial) < 0 && clock64() < deadline);
    } else {
      for (bool waits = true; waits;) {
        word = forwarded.words[w];
        waits = (forwarded.missed != serial) & (Letters::lead(word, serial) != 0);
      }
    }
    ends = ends || Letters::lead(word, serial) != 0;
    bytes[w] = static_cast<unsigned>(word);
  }
  if (__syncthreads_or(ends) != 0) {
    if (is_first_block() && leads_block()) forwarded.missed = serial, posted.missed = serial;
    return false;
  }
  for (int w = block_rank(); is_first_block() && w < words; w += threads)
    forwarded.words[w] = Letters::seal(serial, bytes[w]);
  return true;
}

}  // namespace costate::detail::gpu
