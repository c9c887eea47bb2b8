#include <costate/buffer.hpp>
#include <utility>

#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/device/pool.hpp"
#include "src/device/transfer.hpp"

namespace costate {

using detail::numbers;

Buffer detail::uninitialised(std::size_t size, Precision precision, Device device, Memory memory) {
  if ((memory == Memory::pinned || memory == Memory::mapped) && !device.is_cpu()) {
    detail::fail("Buffer: pinned and mapped memory belong to the CPU, not to {}", device.name());
  }
  if (memory == Memory::unified && device.is_cpu()) {
    detail::fail("Buffer: unified memory belongs to a GPU; name one, and the CPU can still read it");
  }
  detail::require_present(device);
  if (size >> 56 != 0)
    throw OutOfMemory(fmt::format("{} is out of memory: no room for {} numbers", device.name(), size));
  Buffer buffer;
  if (size > 0) buffer.data_ = detail::pool_take(size * detail::bytes_of(precision), device, memory);
  buffer.size_ = size;
  buffer.precision_ = precision;
  buffer.device_ = device;
  buffer.memory_ = memory;
  return buffer;
}

Buffer::Buffer(std::size_t size, Precision precision, Device device, Memory memory)
    : Buffer(detail::uninitialised(size, precision, device, memory)) {
  detail::zero(numbers(*this));
}

Buffer::Buffer(std::span<const double> values, Precision precision, Device device, Memory memory)
    : Buffer(detail::uninitialised(values.size(), precision, device, memory)) {
  detail::copy(numbers(values), numbers(*this));
}

Buffer::Buffer(const Buffer& other) : Buffer(transfer(other, other.device_, other.memory_)) {}

Buffer::Buffer(Buffer&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)),
      size_(std::exchange(other.size_, 0)),
      precision_(other.precision_),
      device_(other.device_),
      memory_(other.memory_) {}

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  std::swap(precision_, other.precision_);
  std::swap(device_, other.device_);
  std::swap(memory_, other.memory_);
  return *this;
}

Buffer::~Buffer() {
  if (data_ != nullptr) detail::pool_give(data_, bytes(), device_, memory_);
}

std::size_t Buffer::bytes() const { return size_ * detail::bytes_of(precision_); }

std::vector<double> Buffer::values() const {
  std::vector<double> result(size_);
  detail::copy(numbers(*this), numbers(result));
  return result;
}

}  // namespace costate
