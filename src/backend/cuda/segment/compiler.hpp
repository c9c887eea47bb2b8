// Turns a GPU segment into launches for a given number of lanes.
//
//   fused    Few lanes: one launch. Every block computes the small operations for itself, and the blocks
//            divide each large product.
//   tiled    Up to about a thousand lanes: one launch. A warp does a lane's small operations, and the blocks
//            divide each large product into tiles.
//   batched  cuBLAS does the large products, and fused programs the convolutions, with one launch for all
//   that
//            lies between two of them.
//   wide     Values too large for shared memory: a launch for each operation.
#pragma once

#include <variant>

#include "src/backend/cuda/segment/kernel.hpp"
#include "src/backend/fused/function.hpp"
#include "src/backend/storage.hpp"

namespace costate::detail::gpu {

/// An input that the host copies into Request::arguments.
struct Argument {
  const void* from;
  std::size_t offset, bytes;
};

/// One node, for a fused program.
struct FusedNode {
  fused::Function function;
  std::vector<const void*> matrices;
};

struct Compiled {
  std::vector<std::variant<KernelCode, Gemm, FusedNode>> work;
  /// Only for a single launch.
  std::vector<Argument> arguments;
};

/// How a segment may occupy its GPU.
struct Tenancy {
  bool may_reside;
  int sharers;  ///< Those that use it at once, each with an equal part of the processors.
};

Compiled compile(const Schedule& schedule, const Segment& segment, int lanes, Storage& storage,
                 WeightGradientBuffer& deferred, Tenancy tenancy);

}  // namespace costate::detail::gpu
