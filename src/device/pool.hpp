// Every device's memory comes from a pool, because asking the driver costs more than a whole stage.
// A block may be given back only when no queued work uses it.
#pragma once

#include <costate/device.hpp>
#include <cstddef>

namespace costate::detail {

/// Throws OutOfMemory if there is no room even after the cache is emptied.
void* pool_take(std::size_t bytes, Device device, Memory memory);

/// Takes the same arguments that `data` was taken with.
void pool_give(void* data, std::size_t bytes, Device device, Memory memory) noexcept;

}  // namespace costate::detail
