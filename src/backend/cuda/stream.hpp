// Orders a workspace's work on one GPU. To save a launch for each stage, a kernel may stay resident and serve
// one request after another; it has to end before other work in the queue can run.
#pragma once

#include <costate/buffer.hpp>

#include "src/device/driver.hpp"

namespace costate::detail {

namespace gpu {
struct Letters;
struct Request;
}  // namespace gpu

/// The queue on one GPU, and the resident kernel that may be at its head. That kernel takes its first request
/// from its launch and the others from mapped memory. It ends when it is dismissed, or by itself when it has
/// waited long; a request that it missed then goes with a new launch.
class GpuStream {
 public:
  GpuStream(Device device, bool allows_resident);

  /// For other work, which ends the resident kernel.
  Queue& queue() { return dismiss(), *queue_; }
  void dismiss();
  bool idle() { return queue_->idle(); }

  gpu::Letters* posted();
  gpu::Letters* forwarded();

  /// Call it before launching a resident kernel whose requests have `words` words. Gives the number of its
  /// first.
  unsigned admit(const void* kernel, int words);
  /// False also once memory has been allocated since its launch. A request may point there, and
  /// compute-sanitizer faults a kernel that touches memory younger than itself.
  bool has_resident(const void* kernel) const;
  /// Gives the request's number.
  unsigned post(const gpu::Request& request);
  bool missed(unsigned serial);

 private:
  Buffer posted_, forwarded_;
  std::unique_ptr<Queue> queue_;  // It waits for its work on going, so it goes first.
  const void* resident_ = nullptr;
  std::size_t allocations_at_launch_ = 0;
  int words_ = 0;
  unsigned serial_ = 0;
};

}  // namespace costate::detail
