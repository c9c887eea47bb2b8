// The products that the four warps of a block make together on Hopper's tensor cores. They run beside the
// threads' other work, and read their right factor from shared memory. Freestanding.
#pragma once

#include "src/backend/cuda/warp.hpp"

namespace costate::detail::warp_group {

constexpr int rows = 64;

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

constexpr bool is_present = true;

// clang-format off
#define COSTATE_FOUR(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define COSTATE_PRODUCT(columns, results) \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %37, 0; wgmma.mma_async.sync.aligned.m64n" #columns \
               "k8.f32.tf32.tf32 {" results "}, {%32,%33,%34,%35}, %36, adds, 1, 1; }" \
               : COSTATE_FOUR(0), COSTATE_FOUR(1), COSTATE_FOUR(2), COSTATE_FOUR(3), \
                 COSTATE_FOUR(4), COSTATE_FOUR(5), COSTATE_FOUR(6), COSTATE_FOUR(7) \
               : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])), \
                 "r"(__float_as_uint(a[3])), "l"(descriptor), "r"(adds ? 1 : 0))
#define COSTATE_SIXTEEN "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
// clang-format on

/// Begins c = a b, or c += a b if it `adds`, over eight terms. Each warp has 16 rows of a and c, as
/// fragments. `b` points at the first term in a tile that begins at a multiple of 1024 bytes. That has a line
/// of 128 bytes for each column, in which piece i of 16 bytes lies at place i ^ (column % 8).
template <int Columns>
COSTATE_PORTABLE void multiply(float (&c)[8][4], const float* a, const float* b, bool adds) {
  constexpr unsigned long long layout = 1ULL << 16 | 64ULL << 32 | 1ULL << 62;
  const unsigned long long descriptor =
      layout | static_cast<unsigned>(__cvta_generic_to_shared(b)) % (1U << 18) / 16;
  if constexpr (Columns == 8) COSTATE_PRODUCT(8, "%0,%1,%2,%3");
  if constexpr (Columns == 16) COSTATE_PRODUCT(16, "%0,%1,%2,%3,%4,%5,%6,%7");
  if constexpr (Columns == 32) COSTATE_PRODUCT(32, COSTATE_SIXTEEN);
  if constexpr (Columns == 64)
    COSTATE_PRODUCT(64, COSTATE_SIXTEEN ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31");
}

/// Between the writing of the fragments and the first product.
COSTATE_PORTABLE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
/// After the last.
COSTATE_PORTABLE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Columns>
COSTATE_PORTABLE void wait_for(float (&c)[8][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  COSTATE_ENTRIES(n, Columns / fragment_side) asm volatile("" : COSTATE_FOUR(n)::"memory");
}

/// Between a thread's writing of a tile and the barrier after which it is multiplied.
COSTATE_PORTABLE void publish_tile() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// A left fragment from shared memory. Thread i points at four terms of row i % 16, the later ones if i
/// >= 16.
COSTATE_PORTABLE Fragment<float, 4> load_fragment(const float* own) {
  unsigned bits[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(bits[0]), "=r"(bits[1]), "=r"(bits[2]), "=r"(bits[3])
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(own)))
               : "memory");
  Fragment<float, 4> fragment;
  COSTATE_ENTRIES(i, 4) fragment.set(i, __uint_as_float(bits[i]));
  return fragment;
}

#else

constexpr bool is_present = false;

#endif

}  // namespace costate::detail::warp_group
