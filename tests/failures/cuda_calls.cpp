// Stands in front of CUDA's runtime, cuBLAS and NVRTC. The build gives the linker a --wrap for each name
// here.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <nvrtc.h>

#include <map>
#include <tuple>
#include <utility>

#include "src/backend/cuda/load.hpp"
#include "src/device/driver.hpp"
#include "tests/failures/trial.hpp"
#include "tests/support/targets.hpp"

// What nvcc writes for a launch from CUDA 13 on. Its header is for nvcc's own output.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, std::size_t, cudaStream_t);

namespace costate::test {
namespace {

/// A call that waits or releases does its work even if it then reports a failure, as when a kernel has
/// faulted.
enum class Role { works, waits, makes, releases, ends_capture };

/// CUDA keeps a failure until cudaGetLastError takes it, which is how Thrust learns of a failed launch.
thread_local cudaError_t last_error = cudaSuccess;
cudaLibrary_t last_library = nullptr;
/// For the functions that the library finds by dlsym.
std::map<std::string_view, void*> stand_ins;

cudaError_t failure(cudaError_t /*type*/, bool makes) {
  return last_error = makes ? cudaErrorMemoryAllocation : cudaErrorUnknown;
}
cublasStatus_t failure(cublasStatus_t /*type*/, bool makes) {
  return makes ? CUBLAS_STATUS_ALLOC_FAILED : CUBLAS_STATUS_EXECUTION_FAILED;
}
nvrtcResult failure(nvrtcResult /*type*/, bool makes) {
  return makes ? NVRTC_ERROR_OUT_OF_MEMORY : NVRTC_ERROR_INTERNAL_ERROR;
}

template <const char* const* Name, auto Real, Role Kind, class Status, class... Arguments>
Status stand_in(Arguments... arguments) {
  const bool failing = fails(Calls::gpu, *Name);
  if (failing && (Kind == Role::works || Kind == Role::makes)) return failure(Status{}, Kind == Role::makes);
  const Status status = Real(arguments...);
  if (status == Status{})
    cuda_handles += Kind == Role::releases ? -1 : Kind == Role::makes || Kind == Role::ends_capture ? 1 : 0;
  if constexpr (Kind == Role::ends_capture) {
    if (failing && status == Status{}) {
      const Calls kind = std::exchange(armed, Calls::none);
      cudaGraphDestroy(std::exchange(*std::get<1>(std::tuple(arguments...)), nullptr));
      armed = kind;
    }
  }
  if constexpr (std::is_same_v<std::tuple_element_t<0, std::tuple<Arguments...>>, cudaLibrary_t*>)
    last_library = *std::get<0>(std::tuple(arguments...));
  return failing ? failure(Status{}, false) : status;
}

}  // namespace

// The headers rename some functions by macros, hence the two stages. An indirect function can take its
// signature from the real one.
#define WRAP(role, name) WRAP_RENAMED(role, name)
#define WRAP_RENAMED(role, name)                                                                   \
  extern "C" {                                                                                     \
  decltype(name) __real_##name;                                                                    \
  static const char* const name_of_##name = #name;                                                 \
  decltype(&name) choose_##name() { return stand_in<&name_of_##name, __real_##name, Role::role>; } \
  [[gnu::ifunc("choose_" #name)]] decltype(name) __wrap_##name;                                    \
  static const bool listed_##name =                                                                \
      (stand_ins[#name] = reinterpret_cast<void*>(choose_##name())) != nullptr;                    \
  }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
WRAP(works, cudaGetDeviceProperties)
WRAP(works, cudaDeviceGetAttribute)
WRAP(works, cudaFuncGetAttributes)
WRAP(works, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)
WRAP(works, cudaGetDevice)
WRAP(works, cudaSetDevice)
WRAP(works, cudaMemGetInfo)
WRAP(makes, cudaMalloc)
WRAP(makes, cudaMallocManaged)
WRAP(makes, cudaHostAlloc)
WRAP(releases, cudaFree)
WRAP(releases, cudaFreeHost)
WRAP(works, cudaMemcpyAsync)
WRAP(works, cudaMemcpyPeerAsync)
WRAP(works, cudaMemsetAsync)
WRAP(makes, cudaStreamCreateWithFlags)
WRAP(releases, cudaStreamDestroy)
WRAP(waits, cudaStreamSynchronize)
WRAP(works, cudaStreamQuery)
WRAP(works, cudaStreamBeginCapture)
WRAP(ends_capture, cudaStreamEndCapture)
WRAP(releases, cudaGraphDestroy)
WRAP(makes, cudaGraphInstantiateWithFlags)
WRAP(releases, cudaGraphExecDestroy)
WRAP(works, cudaGraphLaunch)
WRAP(makes, cudaLibraryLoadData)
WRAP(releases, cudaLibraryUnload)
WRAP(works, cudaLibraryGetKernel)
WRAP(works, cudaKernelSetAttributeForDevice)
WRAP(works, cudaLaunchKernel)
WRAP(works, cudaLaunchKernelExC)
WRAP(works, cudaLaunchCooperativeKernel)
#if CUDART_VERSION >= 13000
WRAP(works, __cudaLaunchKernel)
#endif
WRAP(makes, cublasCreate)
WRAP(releases, cublasDestroy)
WRAP(works, cublasSetMathMode)
WRAP(works, cublasSetStream)
WRAP(works, cublasSetWorkspace)
WRAP(works, cublasSgemm)
WRAP(works, cublasDgemm)
WRAP(works, nvrtcVersion)
WRAP(makes, nvrtcCreateProgram)
WRAP(releases, nvrtcDestroyProgram)
WRAP(works, nvrtcCompileProgram)
WRAP(works, nvrtcGetProgramLogSize)
WRAP(works, nvrtcGetProgramLog)
WRAP(works, nvrtcGetCUBINSize)
WRAP(works, nvrtcGetCUBIN)

extern "C" {
decltype(cudaGetLastError) __real_cudaGetLastError, __real_cudaPeekAtLastError;

void* __real_dlsym(void* library, const char* name);

void* __wrap_dlsym(void* library, const char* name) {
  const auto found = stand_ins.find(name);
  const bool is_loaded = found != stand_ins.end() && !found->first.starts_with("cuda");
  return is_loaded ? found->second : __real_dlsym(library, name);
}

cudaError_t __wrap_cudaGetLastError() {
  const cudaError_t real = __real_cudaGetLastError();
  return last_error != cudaSuccess ? std::exchange(last_error, cudaSuccess) : real;
}

cudaError_t __wrap_cudaPeekAtLastError() {
  return last_error != cudaSuccess ? last_error : __real_cudaPeekAtLastError();
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace {

// A process compiles and loads each kernel once, so the other tests meet these calls only undisturbed.
constexpr const char* source = R"(extern "C" __global__ void nothing() {})";

TEST(FailingCalls, OfNvrtc) {
  fail_each_call({.kind = Calls::gpu, .seconds = 60}, [](Trial& trial) {
    trial.keep(trial(detail::gpu_compiler_name));
    trial.keep(trial([] { return detail::compile_for_gpu(source, {90}); }));
  });
}

using FailingLoads = EachTarget;

TEST_P(FailingLoads, OfAKernel) {
  const detail::OnDevice driver(device());
  const std::string code = detail::compile_for_gpu(source, {driver->limits().architecture});
  fail_each_call({Calls::gpu, device(), 2}, [&](Trial& trial) {
    EXPECT_NE(trial([&] { return driver->load(code, "nothing"); }), nullptr);
    trial.keep(cudaLibraryUnload(last_library));
  });
}

INSTANTIATE_TEST_SUITE_P(On, FailingLoads, testing::Values(Target::cuda), EachTarget::label);

}  // namespace
}  // namespace costate::test
