#include "src/backend/llvm/constant_pool.hpp"

#include <bit>
#include <cstring>

#include "src/device/numbers.hpp"

namespace costate::detail {

std::size_t ConstantPool::take(std::size_t bytes) {
  const std::size_t offset = round_up(size_, std::min(std::bit_ceil(bytes), sizeof(CacheLine)));
  size_ = offset + bytes;
  return offset;
}

std::size_t ConstantPool::place(const std::vector<Source>& sources, Precision precision) {
  const auto [found, is_new] = entries_.try_emplace(sources);
  if (is_new) found->second = {take(sources.size() * bytes_of(precision)), bytes_of(precision)};
  return found->second.offset;
}

std::size_t ConstantPool::place(const void* function) {
  const auto [found, is_new] = functions_.try_emplace(function);
  if (is_new) found->second = take(sizeof function);
  return found->second;
}

void ConstantPool::allocate(const std::function<const std::byte*(Id)>& address_of) {
  area_.resize(size_ / sizeof(CacheLine) + 1);
  auto* area = reinterpret_cast<std::byte*>(area_.data());
  for (const auto& [function, offset] : functions_)
    std::memcpy(area + offset, static_cast<const void*>(&function), sizeof function);
  for (const auto& [sources, placed] : entries_) {
    const std::size_t bytes = placed.entry_bytes;
    std::byte* to = area + placed.offset;
    for (const Source& source : sources) {
      (bytes == sizeof(double) ? doubles_ : floats_)
          .push_back({address_of(source.node) + source.entry * bytes, to});
      to += bytes;
    }
  }
  entries_.clear();
}

void ConstantPool::refresh() {
  for (const Copy& copy : doubles_) std::memcpy(copy.to, copy.from, sizeof(double));
  for (const Copy& copy : floats_) std::memcpy(copy.to, copy.from, sizeof(float));
}

}  // namespace costate::detail
