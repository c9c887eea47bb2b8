// An array that owns its memory on the CPU or a GPU, so that large inputs and results can stay on the device
// that uses them.
#pragma once

#include <costate/device.hpp>
#include <cstddef>
#include <span>
#include <vector>

namespace costate {

class Buffer;

namespace detail {
/// A buffer whose values are not set, for a caller that writes all of them.
Buffer uninitialised(std::size_t size, Precision precision, Device device, Memory memory = Memory::plain);
}  // namespace detail

/// An array of floats or doubles in one device's memory, drawn from that device's pool.
/// A copy is deep and stays on the device.
class Buffer {
 public:
  Buffer() = default;
  /// `size` zeros. Pinned and mapped memory belong to the CPU, unified memory to a GPU.
  explicit Buffer(std::size_t size, Precision precision = Precision::f64, Device device = Device::cpu(),
                  Memory memory = Memory::plain);
  explicit Buffer(std::span<const double> values, Precision precision = Precision::f64,
                  Device device = Device::cpu(), Memory memory = Memory::plain);
  Buffer(const Buffer& other);
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer other) noexcept;
  ~Buffer();

  std::size_t size() const { return size_; }
  std::size_t bytes() const;
  Precision precision() const { return precision_; }
  Device device() const { return device_; }
  Memory memory() const { return memory_; }
  /// The address on `device()`.
  void* data() & { return data_; }
  const void* data() const& { return data_; }
  /// A temporary's memory is gone before its address could be used. Keep the buffer in a variable.
  const void* data() const&& = delete;

  /// The values, brought to the host.
  std::vector<double> values() const;

 private:
  friend Buffer detail::uninitialised(std::size_t size, Precision precision, Device device, Memory memory);
  void* data_ = nullptr;
  std::size_t size_ = 0;
  Precision precision_ = Precision::f64;
  Device device_;
  Memory memory_ = Memory::plain;
};

/// A copy of `buffer` on `device`. The caller's current CUDA device is left as it was.
Buffer transfer(const Buffer& buffer, Device device, Memory memory = Memory::plain);

}  // namespace costate
