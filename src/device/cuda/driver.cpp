#include "src/device/driver.hpp"
#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/cuda/check.hpp"
#include "src/device/cuda/libraries.hpp"
#include "src/device/cuda/queue.hpp"
#include "src/device/cuda/vectors.hpp"
#include "src/device/stream.hpp"

namespace costate::detail {

void check_cuda(cudaError_t status, const char* call, const char* file, int line) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next unrelated call would report it again.
  const std::string_view path = file;
  const std::string message = fmt::format("{} failed at {}:{}: {}", call, path.substr(path.rfind('/') + 1),
                                          line, cudaGetErrorString(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  if (status == cudaErrorLaunchTimeout)
    fail(
        "{}. This GPU drives a display, which allows a kernel a few seconds; solve shorter spans, or use "
        "another GPU",
        message);
  throw Error(message);
}

namespace {

class CudaDriver final : public Driver {
 public:
  CudaDriver() {
    const cudaError_t status = cudaGetDeviceCount(&count_);
    if (status == cudaSuccess) {
      for (int index = 0; index < count_; ++index) in_use_before_.push_back(has_context(index));
      return;
    }
    cudaGetLastError();
    count_ = 0;
    absence_ = fmt::format("no usable GPU or NVIDIA driver was found ({})", cudaGetErrorString(status));
  }

  int count() override { return is_forked() ? 0 : count_; }
  std::string absence() override {
    return is_forked() ? "CUDA does not work in a child that was forked after its parent used it; fork "
                         "before that, or start a new program"
                       : absence_;
  }

  DeviceInfo describe(int index) override {
    cudaDeviceProp properties{};
    COSTATE_CHECK(cudaGetDeviceProperties(&properties, index));
    return {Device::cuda(index), properties.name, properties.totalGlobalMem};
  }

  int current() override {
    int index = 0;
    COSTATE_CHECK(cudaGetDevice(&index));
    return index;
  }

  void select(int index) override { COSTATE_CHECK(cudaSetDevice(index)); }

  void* allocate(std::size_t bytes, Memory memory) override {
    void* data = nullptr;
    try {
      switch (memory) {
        case Memory::plain: COSTATE_CHECK(cudaMalloc(&data, bytes)); break;
        case Memory::pinned: COSTATE_CHECK(cudaHostAlloc(&data, bytes, cudaHostAllocPortable)); break;
        case Memory::mapped:
          COSTATE_CHECK(cudaHostAlloc(&data, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
          break;
        case Memory::unified:
          // The driver grants more than the GPU holds, and then pages without end.
          if (bytes <= free_bytes()) COSTATE_CHECK(cudaMallocManaged(&data, bytes, cudaMemAttachGlobal));
          break;
      }
    } catch (const OutOfMemory&) {
      return nullptr;
    }
    return data;
  }

  void release(void* data, Memory memory) noexcept override {
    memory == Memory::pinned || memory == Memory::mapped ? cudaFreeHost(data) : cudaFree(data);
  }

  void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) override {
    if (to_device.is_cpu() || from_device.is_cpu() || to_device == from_device) {
      COSTATE_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread));
    } else {
      COSTATE_CHECK(
          cudaMemcpyPeerAsync(to, to_device.index(), from, from_device.index(), bytes, cudaStreamPerThread));
    }
    COSTATE_CHECK(cudaStreamSynchronize(cudaStreamPerThread));
  }

  void zero(void* data, std::size_t bytes) override {
    COSTATE_CHECK(cudaMemsetAsync(data, 0, bytes, cudaStreamPerThread));
    COSTATE_CHECK(cudaStreamSynchronize(cudaStreamPerThread));
  }

  void combine(double a, Numbers x, double b, Numbers y) override { cuda_vectors::combine(a, x, b, y); }
  double dot(Numbers x, Numbers y) override { return cuda_vectors::dot(x, y); }
  double largest(Numbers x) override { return cuda_vectors::largest(x); }
  void adam(const AdamCoefficients& coefficients, Numbers gradient, Numbers mean, Numbers variance,
            Numbers parameters) override {
    cuda_vectors::adam(coefficients, gradient, mean, variance, parameters);
  }
  void by_member(Numbers from, std::size_t members, Numbers to) override {
    cuda_vectors::by_member(from, members, to);
  }
  void summarise(const Summary& task) override { cuda_vectors::summarise(task); }

  Limits limits_of(int index) override {
    constexpr std::size_t static_bytes = 1024;  // Left for a kernel's own shared variables.
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      COSTATE_CHECK(cudaDeviceGetAttribute(&value, which, index));
      return value;
    };
    return {attribute(cudaDevAttrMultiProcessorCount),
            static_cast<std::size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)) - static_bytes,
            10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor),
            attribute(cudaDevAttrKernelExecTimeout) != 0,
            attribute(cudaDevAttrConcurrentManagedAccess) != 0,
            in_use_before_[index]};
  }

  CodeTarget code_target(int architecture) override {
    return detail::code_target(architecture, nvrtc_architectures());
  }
  bool loads_code() override { return true; }

  const void* load(const std::string& code, const char* name) override {
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    COSTATE_CHECK(cudaLibraryLoadData(&library, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    try {
      COSTATE_CHECK(cudaLibraryGetKernel(&kernel, library, name));
      COSTATE_CHECK(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                    static_cast<int>(limits().shared_bytes), current()));
    } catch (...) {
      cudaLibraryUnload(library);
      throw;
    }
    return kernel;
  }

  std::unique_ptr<Queue> open_queue() override { return open_cuda_queue(Device::cuda(current())); }

 private:
  bool is_forked() const { return count_ > 0 && forks() != forks_before_; }

  /// True also if that cannot be found out.
  static bool has_context(int index) {
    void* entry = nullptr;
    unsigned flags = 0;
    int active = 1;
    if (cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", &entry, 12000, cudaEnableDefault) !=
        cudaSuccess)
      cudaGetLastError();
    if (entry != nullptr) reinterpret_cast<int (*)(int, unsigned*, int*)>(entry)(index, &flags, &active);
    return active != 0;
  }

  static std::size_t free_bytes() {
    std::size_t free = 0, total = 0;
    COSTATE_CHECK(cudaMemGetInfo(&free, &total));
    return free;
  }

  int count_ = 0;
  std::vector<bool> in_use_before_;
  unsigned forks_before_ = forks();
  std::string absence_ = "no GPU was found";
};

}  // namespace

void await_cuda_stream(void* stream) {
  COSTATE_CHECK(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
}

Driver& cuda_driver() {
  static auto* const driver = new CudaDriver;  // Never destroyed: static buffers may outlive it otherwise.
  return *driver;
}

}  // namespace costate::detail
