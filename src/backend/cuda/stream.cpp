#include "src/backend/cuda/stream.hpp"

#include <atomic>
#include <cstring>

#include "src/backend/cuda/segment/code.hpp"
#include "src/device/pool.hpp"

namespace costate::detail {

GpuStream::GpuStream(Device device, bool allows_resident) {
  const OnDevice current(device);
  queue_ = current->open_queue();
  if (!allows_resident) return;
  posted_ = Buffer(sizeof(gpu::Letters) / 8, Precision::f64, Device::cpu(), Memory::mapped);
  forwarded_ = Buffer(sizeof(gpu::Letters) / 8, Precision::f64, device);
}

gpu::Letters* GpuStream::posted() { return static_cast<gpu::Letters*>(posted_.data()); }
gpu::Letters* GpuStream::forwarded() { return static_cast<gpu::Letters*>(forwarded_.data()); }

// A kernel ends on seeing a later request than the one that it waits for.
void GpuStream::dismiss() {
  if (resident_ == nullptr) return;
  resident_ = nullptr;
  ++serial_;
  post({});
}

unsigned GpuStream::admit(const void* kernel, int words) {
  resident_ = kernel;
  allocations_at_launch_ = gpu_allocations();
  words_ = words;
  return ++serial_;
}

bool GpuStream::has_resident(const void* kernel) const {
  return resident_ == kernel && allocations_at_launch_ == gpu_allocations();
}

unsigned GpuStream::post(const gpu::Request& request) {
  ++serial_;
  for (std::ptrdiff_t w = 0; w < words_; ++w) {
    unsigned bytes = 0;
    std::memcpy(&bytes, reinterpret_cast<const char*>(&request) + 4 * w, 4);
    std::atomic_ref(posted()->words[w]).store(gpu::Letters::seal(serial_, bytes), std::memory_order_release);
  }
  return serial_;
}

bool GpuStream::missed(unsigned serial) {
  return std::atomic_ref(posted()->missed).load(std::memory_order_acquire) == serial;
}

}  // namespace costate::detail
