// A plan of cuFFT's.
#pragma once

#include <cufft.h>

#include "src/base/guest.hpp"
#include "src/device/driver.hpp"

namespace costate::detail {

class FourierPlan {
 public:
  FourierPlan(const FourierBatch& batch, cudaStream_t stream) : batch_(batch), stream_(stream) {}
  FourierPlan(const FourierPlan&) = delete;
  FourierPlan& operator=(const FourierPlan&) = delete;
  ~FourierPlan();

  bool is_made() const { return is_made_; }
  /// It allocates and copies, so the stream must not be recording.
  void make();
  void enqueue(void* data, int sign);

 private:
  FourierBatch batch_;
  cudaStream_t stream_;
  unsigned forks_before_ = forks();
  cufftHandle handle_ = 0;
  decltype(&cufftDestroy) destroy_ = nullptr;  // Once there is a handle.
  bool is_made_ = false;
};

}  // namespace costate::detail
