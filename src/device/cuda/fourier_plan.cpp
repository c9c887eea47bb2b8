#include "src/device/cuda/fourier_plan.hpp"

#include "src/base/fail.hpp"
#include "src/device/cuda/check.hpp"
#include "src/device/cuda/libraries.hpp"

namespace costate::detail {
namespace {

void check_fft(cufftResult status, const char* call) {
  if (status == CUFFT_ALLOC_FAILED) throw OutOfMemory(fmt::format("the GPU is out of memory in {}", call));
  if (status != CUFFT_SUCCESS) fail("{} failed with cuFFT's status {}", call, static_cast<int>(status));
}

}  // namespace

FourierPlan::~FourierPlan() {
  int device = 0;
  if (destroy_ != nullptr && forks() == forks_before_ && cudaGetDevice(&device) != cudaErrorCudartUnloading)
    destroy_(handle_);
}

void FourierPlan::make() {
  if (is_made_) return;
  if (destroy_ == nullptr) {
    const auto destroy = COSTATE_LOADED(cufft, cufftDestroy);
    check_fft(COSTATE_LOADED(cufft, cufftCreate)(&handle_), "cufftCreate");
    destroy_ = destroy;
  }
  long long length = batch_.length;
  const auto count = static_cast<long long>(batch_.count);
  const long long stride = batch_.is_strided ? count : 1, distance = batch_.is_strided ? 1 : length;
  std::size_t work_bytes = 0;
  check_fft(
      COSTATE_LOADED(cufft, cufftMakePlanMany64)(handle_, 1, &length, &length, stride, distance, &length,
                                                 stride, distance, CUFFT_Z2Z, count, &work_bytes),
      "cufftMakePlanMany64");
  check_fft(COSTATE_LOADED(cufft, cufftSetStream)(handle_, stream_), "cufftSetStream");
  COSTATE_CHECK(cudaStreamSynchronize(nullptr));  // Its tables are filled there.
  is_made_ = true;
}

void FourierPlan::enqueue(void* data, int sign) {
  make();
  auto* numbers = static_cast<cufftDoubleComplex*>(data);
  check_fft(COSTATE_LOADED(cufft, cufftExecZ2Z)(handle_, numbers, numbers, sign), "cufftExecZ2Z");
}

}  // namespace costate::detail
