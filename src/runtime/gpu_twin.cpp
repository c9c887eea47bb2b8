// The segment kernel on one CPU thread.
#include <vector>

#include "src/runtime/gpu_kernel.hpp"

namespace costate::detail::gpu {
namespace {

struct Alone {
  int rank = 0, size = 1;
  template <class T>
  T total(T sum, int /*group*/, int /*spacing*/, bool /*leads*/) const {
    return sum;
  }
};

void twin(const Grid& grid, const void* argument) {
  const Launch& launch = *static_cast<const Launch*>(argument);
  const Control control = launch.fetch != nullptr ? *launch.fetch : launch.control;
  const std::size_t local_bytes = launch.local_bytes;
  std::vector<double> local(grid.blocks_y * local_bytes / 8);
  for (int index = 0; index < grid.blocks_x * grid.threads_y; ++index) {
    // A block runs until it must wait, before the next starts: a missing barrier then reads stale values.
    int first_part = 0;
    for (int begin = 0, end = 0; begin < launch.length; begin = ++end) {
      while (end < launch.length && launch.code[end].action < Action::barrier) ++end;
      for (int part = first_part; part < grid.blocks_y; ++part) {
        const Lane lane{index,
                        part,
                        grid.blocks_y,
                        reinterpret_cast<char*>(local.data()) + part * local_bytes,
                        launch.arguments,
                        control};
        for (int i = begin; i < end; ++i) run(Alone{}, lane, launch.code[i]);
      }
      if (end < launch.length && launch.code[end].action == Action::funnel) first_part = grid.blocks_y - 1;
    }
  }
  if (launch.done != nullptr) *launch.done = 1;
}

}  // namespace

Kernel segment_kernel() {
#if defined(COSTATE_HAS_CUDA)
  return {segment_entry(), twin};
#else
  return {nullptr, twin};
#endif
}

}  // namespace costate::detail::gpu
