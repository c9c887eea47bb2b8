// Runs Thrust on the calling thread's stream, with scratch memory from the pool and costate's errors.
#pragma once

#include <thrust/execution_policy.h>
#include <thrust/system_error.h>

#include <costate/error.hpp>
#include <exception>

#include "src/device/pool.hpp"

namespace costate::detail {

struct PoolAllocator {
  using value_type = char;
  Device device;

  char* allocate(std::ptrdiff_t bytes) {
    return static_cast<char*>(pool_take(static_cast<std::size_t>(bytes) + 1, device, Memory::plain));
  }
  void deallocate(char* data, std::size_t bytes) {
    if (std::uncaught_exceptions() > 0) cudaStreamSynchronize(cudaStreamPerThread);  // A kernel may use it.
    pool_give(data, bytes + 1, device, Memory::plain);
  }
};

/// Calls `body` with an execution policy for `device`, which must be current.
template <class Body>
auto with_thrust(Device device, Body body) {
  PoolAllocator allocator{device};
  cudaGetLastError();  // Thrust would take an earlier call's failure for that of its own launch.
  try {
    return body(thrust::cuda::par(allocator).on(cudaStreamPerThread));
  } catch (const thrust::system_error& error) {
    cudaStreamSynchronize(cudaStreamPerThread);  // The caller's memory may go back to the pool.
    cudaGetLastError();
    throw Error(std::string("Thrust failed on ") + device.name() + ": " + error.what());
  }
}

}  // namespace costate::detail
