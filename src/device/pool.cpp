#include "src/device/pool.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/driver.hpp"

#if __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
#include <malloc.h>
#define COSTATE_HAS_MALLINFO
#endif

namespace costate {
namespace detail {
namespace {

constexpr std::size_t host_cache_limit = std::size_t{256} << 20;

/// Eight sizes to each doubling, so that near sizes share blocks and waste at most an eighth.
std::size_t size_class(std::size_t bytes) {
  return round_up(bytes, std::max<std::size_t>(256, std::bit_floor(bytes) / 8));
}

/// The device whose driver hands out this kind of memory.
Device supplier(Device device, Memory memory) {
  if (memory != Memory::pinned && memory != Memory::mapped) return device;
  require_present(Device::cuda());
  return Device::cuda(gpu_driver().current());
}

/// Where the CPU must keep off unified memory while a kernel runs, mapped memory gives both one address
/// instead.
Memory granted(const OnDevice& driver, Memory memory) {
  return memory == Memory::unified && !driver->limits().shares_unified_memory ? Memory::mapped : memory;
}

bool is_on_heap(Device device, Memory memory) { return device.is_cpu() && memory == Memory::plain; }

std::atomic<std::size_t> allocated_for_gpus = 0;

class Pool {
 public:
  void* take(std::size_t bytes, Device device, Memory memory) {
    const std::lock_guard lock(mutex_);
    MemoryUse& use = use_[device.index()];
    Shelf& shelf = shelves_[{device.index(), memory, bytes}];
    std::vector<void*>& blocks = shelf.free;
    void* data = nullptr;
    if (blocks.empty()) {
      blocks.reserve(std::bit_ceil(shelf.held + 1));
      data = allocate(bytes, device, memory);
      ++shelf.held;
      ++use.allocations;
      if (is_on_heap(device, memory)) {
        on_heap_ += bytes;
      } else {
        ++allocated_for_gpus;
      }
    } else {
      data = blocks.back();
      blocks.pop_back();
      use.cached -= bytes;
    }
    use.live += bytes;
    return data;
  }

  void give(void* data, std::size_t bytes, Device device, Memory memory) {
    const std::lock_guard lock(mutex_);
    MemoryUse& use = use_[device.index()];
    use.live -= bytes;
    use.cached += bytes;
    auto& [kind, shelf] = *shelves_.find({device.index(), memory, bytes});
    shelf.free.push_back(data);
    if (device.is_cpu() && use.cached > host_cache_limit) release_last(kind, shelf);
  }

  MemoryUse use(Device device) {
    const std::lock_guard lock(mutex_);
    return use_[device.index()];
  }

  std::size_t on_heap() {
    const std::lock_guard lock(mutex_);
    return on_heap_;
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    empty_cache();
  }

 private:
  using Kind = std::tuple<int, Memory, std::size_t>;  // The device's index, the memory and the bytes.

  struct Shelf {
    std::vector<void*> free;  ///< It has room for all that are held, so giving one back cannot fail.
    std::size_t held = 0;
  };

  void* allocate(std::size_t bytes, Device device, Memory memory) {
    const OnDevice driver(supplier(device, memory));
    memory = granted(driver, memory);
    if (void* data = driver->allocate(bytes, memory)) return data;
    empty_cache();
    if (void* data = driver->allocate(bytes, memory)) return data;
    throw OutOfMemory(
        fmt::format("{} is out of memory: {} bytes were asked for while costate holds {}; use a smaller "
                    "batch or network",
                    device.name(), bytes, use_[device.index()].live));
  }

  /// A block whose device cannot be reached stays in the cache.
  bool release_last(const Kind& kind, Shelf& shelf) noexcept {
    const auto [index, memory, bytes] = kind;
    try {
      const Device device = index < 0 ? Device::cpu() : Device::cuda(index);
      const OnDevice driver(supplier(device, memory));
      driver->release(shelf.free.back(), granted(driver, memory));
      on_heap_ -= is_on_heap(device, memory) ? bytes : 0;
    } catch (const std::exception&) {
      return false;
    }
    shelf.free.pop_back();
    --shelf.held;
    use_[index].cached -= bytes;
    return true;
  }

  void empty_cache() {
    for (auto& [kind, shelf] : shelves_) {
      while (!shelf.free.empty() && release_last(kind, shelf)) {
      }
    }
  }

  std::mutex& mutex_ = process_mutex<Pool>();
  std::map<Kind, Shelf> shelves_;
  std::map<int, MemoryUse> use_;
  std::size_t on_heap_ = 0;
};

thread_local PoolWatch* watch = nullptr;

Pool& pool() {
  static auto* const instance = new Pool;  // Never destroyed: static buffers may outlive it otherwise.
  return *instance;
}

}  // namespace

void* pool_take(std::size_t bytes, Device device, Memory memory) {
  // A forked child lacks the blocks that its parent has cached for a GPU.
  if (!is_on_heap(device, memory)) require_present(device.is_cpu() ? Device::cuda() : device);
  void* data = pool().take(size_class(bytes), device, memory);
  if (watch != nullptr) watch->add(device, static_cast<std::ptrdiff_t>(size_class(bytes)));
  return data;
}

void pool_give(void* data, std::size_t bytes, Device device, Memory memory) noexcept {
  pool().give(data, size_class(bytes), device, memory);
  if (watch != nullptr) watch->add(device, -static_cast<std::ptrdiff_t>(size_class(bytes)));
}

std::size_t gpu_allocations() { return allocated_for_gpus; }

PoolWatch::PoolWatch() : outer_(std::exchange(watch, this)) {}
PoolWatch::~PoolWatch() { watch = outer_; }

PoolWatch*& PoolWatch::latest() { return watch; }

void PoolWatch::add(Device device, std::ptrdiff_t bytes) {
  const std::lock_guard lock(mutex_);
  Level& level = device.is_cpu() ? host_ : devices_;
  level.now += bytes;
  level.peak = std::max(level.peak, level.now);
}

std::ptrdiff_t heap_outside_pool() {
#ifdef COSTATE_HAS_MALLINFO
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<std::ptrdiff_t>(heap.uordblks + heap.hblkhd - pool().on_heap());
#else
  return 0;
#endif
}

}  // namespace detail

MemoryUse memory_use(Device device) {
  detail::require_definite(device);
  return detail::pool().use(device);
}

void release_cached_memory() { detail::pool().trim(); }

}  // namespace costate
