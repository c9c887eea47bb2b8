// The argument of a fused program's kernels, and how their tasks find their arrays. Freestanding.
#pragma once

#include "src/base/portable.hpp"

namespace costate::detail::fused {

constexpr int block_threads = 128, block_warps = 4, most_tasks = 16;

/// The arrays that a kernel can reach. The caller's matrices follow them.
enum Array : int {
  array_scratch,     ///< Per-lane values between two launches.
  array_kept,        ///< Per-lane values that a pullback will read.
  array_shared,      ///< Tables, and values that all lanes share.
  array_partials,    ///< Parts of the sums that make up the gradient.
  array_parameters,  ///< In float, then in double; then the same of the direction.
  array_matrices = array_parameters + 4,
  most_arrays = array_matrices + 10,
};

struct Launch {
  /// For an array in the frame, this is its offset there.
  unsigned long long arrays[most_arrays];
  /// Where the frame's address is. So a recorded launch can serve each frame of a tape in turn.
  const unsigned long long* frame;
  unsigned lanes;
  unsigned ends[most_tasks];  ///< The first block after those of each task.
};

/// The bits of `Framed` mark the arrays that lie in the frame.
template <class Index, unsigned Framed>
struct Arrays {
  const Launch& launch;
  const unsigned long long frame = Framed != 0 && launch.frame != nullptr ? *launch.frame : 0;
  const Index lanes = launch.lanes;

  /// It begins after so many bytes, and so many more for each lane.
  template <class T>
  COSTATE_PORTABLE T* at(int array, unsigned long long bytes, unsigned long long bytes_for_each = 0) const {
    const unsigned long long start = launch.arrays[array] + ((Framed >> array & 1) != 0 ? frame : 0);
#if defined(__CUDA_ARCH__)
    return static_cast<T*>(__cvta_global_to_generic(start + bytes + bytes_for_each * lanes));
#else
    return reinterpret_cast<T*>(start + bytes + bytes_for_each * lanes);  // NOLINT(performance-no-int-to-ptr)
#endif
  }
};

/// An entry of a value that lies in parts, which are `step` entries apart.
template <int Parts, class T, class Index>
COSTATE_PORTABLE T sum_of_parts(const T* first, Index step) {
  T sum = *first;
#if defined(__CUDA_ARCH__)
#pragma unroll 16
#endif
  for (int part = 1; part < Parts; ++part) sum += first[Index(part) * step];
  return sum;
}

/// Where a FourierBatch has entry i of a transform's vectors; see Fourier. Neighbours along the last axis
/// stay close.
template <int Before, int Length, int After, class Index>
COSTATE_PORTABLE Index place_in_batch(Index i, Index lanes) {
  constexpr Index size = Index(Before) * Length * After;
  const Index part = i / size % 2, number = i / (2 * size) * size + i % size;
  if (After == 1) return 2 * number + part;
  const Index transform = number / (Length * After) * After + number % After;
  return 2 * (number / After % Length * (lanes * Before * After) + transform) + part;
}

/// A cell of a periodic axis, from one that is at most its extent away.
COSTATE_PORTABLE int wrapped(int at, int extent) {
  return at < 0 ? at + extent : at >= extent ? at - extent : at;
}

}  // namespace costate::detail::fused
