// Generated kernels that are compiled together, side by side, when the first of them is launched.
#pragma once

#include <string>
#include <vector>

#include "src/device/driver.hpp"

namespace costate::detail {

/// Kernels that begin with the same text. Each takes one struct, and begins with `follow_earlier_kernel`.
struct Module {
  struct Entry {
    std::string name;
    std::string text{};  ///< What it needs beyond the common text.
  };
  std::string common;
  std::vector<Entry> kernels;
};

class KernelSet {
 public:
  explicit KernelSet(Device device) : device_(device) {}

  Device device() const { return device_; }
  /// Gives the number of the module's first kernel.
  std::size_t add(Module module);
  /// Compiles and loads all that has been added. That cannot be done while a queue records.
  void load();
  const Kernel& operator[](std::size_t number) { return load(), kernels_[number]; }

 private:
  Device device_;
  std::vector<Module> pending_;
  std::vector<Kernel> kernels_;
  std::size_t count_ = 0;
};

template <class Argument>
std::span<const std::byte> bytes_of_argument(const Argument& argument) {
  return std::as_bytes(std::span<const Argument>(&argument, 1));
}

/// A grid with at least so many threads, for COSTATE_KERNEL.
inline Grid grid_of(std::size_t threads) {
  constexpr int together = 128;
  return {.blocks_x = static_cast<int>(round_up(threads, together) / together), .threads_x = together};
}

}  // namespace costate::detail
