// A bump allocator on one device. It grows in chunks from the device's pool, so what it has handed out never
// moves. Rewinding keeps the chunks, so a repeated run allocates nothing.
#pragma once

#include <algorithm>
#include <costate/buffer.hpp>
#include <vector>

#include "src/device/numbers.hpp"

namespace costate::detail {

class Arena {
 public:
  struct Mark {
    std::size_t chunk = 0, used = 0;
    std::size_t total = 0;  ///< In all chunks.
  };

  explicit Arena(Device device = Device::cpu()) : device_(device) {}

  /// Room for `count` values, or null if that would take the arena past `limit` bytes.
  template <class T>
  T* take(std::size_t count, std::size_t limit = ~std::size_t{0}) {
    const std::size_t bytes = round_up(count * sizeof(T), 16);
    Mark at = mark_;
    while (at.chunk < chunks_.size() && at.used + bytes > chunks_[at.chunk].bytes()) at = {at.chunk + 1, 0};
    if (at.chunk == chunks_.size()) {
      if (held_ + bytes > limit) return nullptr;
      const std::size_t size = std::min(std::max({4 * bytes, held_ / 2, smallest_chunk}), limit - held_);
      chunks_.push_back(detail::uninitialised(size / 8, Precision::f64, device_));
      held_ += size;
    }
    mark_ = {at.chunk, at.used + bytes, mark_.total + bytes};
    return reinterpret_cast<T*>(static_cast<std::byte*>(chunks_[at.chunk].data()) + at.used);
  }

  /// A lasting copy of host values.
  template <class T>
  T* copy(const T* values, std::size_t count) {
    T* room = take<T>(count);
    std::copy_n(values, count, room);
    return room;
  }

  std::size_t used() const { return mark_.total; }
  Mark mark() const { return mark_; }
  void rewind(Mark mark) { mark_ = mark; }
  void clear() { mark_ = {}; }

 private:
  static constexpr std::size_t smallest_chunk = std::size_t{64} << 10;

  Device device_;
  std::vector<Buffer> chunks_;
  std::size_t held_ = 0;
  Mark mark_;
};

}  // namespace costate::detail
