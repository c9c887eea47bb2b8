// The devices, precisions and kinds of memory that a computation can use, and the counters that show what it
// has transferred and allocated.
#pragma once

#include <cstddef>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

namespace costate {

/// Where values live and work is done: the CPU, or a CUDA GPU by index.
/// Naming a GPU needs none to be present; using it does.
class Device {
 public:
  Device() = default;
  static Device cpu() { return {}; }
  static Device cuda(int index = 0);
  /// The CPU or a GPU, chosen from the sizes of the model and the batch when they meet. The GPU is the first
  /// that drives no display, or else the first. For Model::network, the transfer of a model, and
  /// Ensemble::devices.
  static Device automatic();
  /// Reads "cpu", "cuda", "cuda:1" or "auto".
  static Device parse(std::string_view text);

  bool is_cpu() const { return index_ == -1; }
  bool is_automatic() const { return index_ == -2; }
  /// The CUDA index of a GPU, or -1 for the CPU.
  int index() const { return index_; }
  /// The text that `parse` reads.
  std::string name() const;
  bool operator==(const Device&) const = default;

 private:
  int index_ = -1;
};

std::ostream& operator<<(std::ostream& out, Device device);

struct DeviceInfo {
  Device device;
  std::string name;  ///< The product's name.
  std::size_t memory_bytes = 0;
};

/// The CPU, then every usable GPU.
std::vector<DeviceInfo> devices();

enum class Precision : unsigned char { f32, f64 };

/// Kinds of memory. All but `plain` need a GPU.
enum class Memory : unsigned char {
  plain,    ///< The device's own; on the CPU, pageable.
  pinned,   ///< Page-locked host memory, which a GPU copies from without a detour.
  mapped,   ///< Pinned memory that kernels read and write directly: the least latency.
  unified,  ///< One address for the CPU and a GPU; the driver moves its pages.
};

/// What has crossed between devices. Subtract two readings to measure a piece of code.
struct TransferCounts {
  struct Route {
    std::size_t calls = 0;
    std::size_t bytes = 0;
  };
  Route to_gpu, to_host, between_gpus;

  TransferCounts operator-(const TransferCounts& earlier) const;
};

/// The transfers made so far by the calling thread.
TransferCounts transfer_counts();

/// The state of a device's memory pool.
struct MemoryUse {
  std::size_t live = 0;         ///< Bytes in use.
  std::size_t cached = 0;       ///< Bytes held for reuse.
  std::size_t allocations = 0;  ///< Requests that had to go to the driver.
};

MemoryUse memory_use(Device device);

/// Returns the cached memory of every pool to the system.
void release_cached_memory();

}  // namespace costate
