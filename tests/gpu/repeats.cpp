// Racecheck takes 5 ms for each launch that it checks, and can leave out kernels only by name. A segment's
// accesses to shared memory do not depend on its data, so a launch that repeats an earlier one shows nothing
// new. If COSTATE_GPU_RENAME_REPEATS is set, such launches run the same code under another name.
#include <cuda_runtime_api.h>
#include <elf.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <tuple>

#include "src/backend/cuda/load.hpp"
#include "src/backend/cuda/segment/code.hpp"
#include "src/device/driver.hpp"

namespace costate::test {
namespace {

constexpr std::string_view name = "segment", alias = "repeats";
static_assert(name.size() == alias.size(), "the file's offsets must hold");

/// The launches of a resident kernel differ in how many requests they serve, so more of them keep the name.
constexpr int checked_if_resident = 20;

/// A copy of a compiled ELF file in which the kernel has its alias.
std::string renamed(const void* elf) {
  Elf64_Ehdr header;
  std::memcpy(&header, elf, sizeof header);
  std::string code(static_cast<const char*>(elf),
                   std::max(header.e_shoff + std::size_t{header.e_shnum} * header.e_shentsize,
                            header.e_phoff + std::size_t{header.e_phnum} * header.e_phentsize));
  for (std::size_t at = 0; (at = code.find(name, at)) != std::string::npos;)
    code.replace(at, name.size(), alias);
  return code;
}

class Aliases {
 public:
  void add(const void* kernel, const void* aliased) {
    const std::lock_guard lock(mutex_);
    aliases_[kernel] = aliased;
  }

  /// Each test's first launch of a kernel from one place keeps its name.
  const void* choose(const void* kernel, void* const* arguments) {
    const std::lock_guard lock(mutex_);
    const auto found = aliases_.find(kernel);
    if (found == aliases_.end()) return kernel;
    const auto* launch = static_cast<const detail::gpu::Launch*>(arguments[0]);
    const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
    const int checked = launch->serial == 0 ? 1 : checked_if_resident;
    return ++launches_[{test, kernel, launch, launch->lanes}] <= checked ? kernel : found->second;
  }

 private:
  std::mutex mutex_;
  std::map<const void*, const void*> aliases_;
  std::map<std::tuple<const void*, const void*, const void*, int>, int> launches_;
};

Aliases aliases;
thread_local const void* code_being_loaded = nullptr;

TEST(RepeatedLaunches, RunTheWholeOfTheSameCode) {
  const auto compiled = [](std::string_view kernel) {
    return detail::compile_for_gpu(
        "extern \"C\" __global__ void " + std::string(kernel) + "(int* x) { ++*x; }", {90});
  };
  EXPECT_EQ(renamed(compiled(name).data()), compiled(alias));
}

TEST(RepeatedLaunches, TakeTheAliasAfterTheCheckedOnes) {
  Aliases tried;
  const char kernel = 0, aliased = 0, other = 0;
  tried.add(&kernel, &aliased);
  const auto choose = [&](const char& which, detail::gpu::Launch& launch) {
    void* const argument = &launch;
    return tried.choose(&which, &argument);
  };
  detail::gpu::Launch launch, elsewhere, resident{.serial = 1};
  EXPECT_EQ(choose(kernel, launch), &kernel);
  EXPECT_EQ(choose(kernel, launch), &aliased);
  EXPECT_EQ(choose(kernel, elsewhere), &kernel);
  launch.lanes = 8;
  EXPECT_EQ(choose(kernel, launch), &kernel);
  for (int again = 0; again < checked_if_resident; ++again) {
    EXPECT_EQ(choose(kernel, resident), &kernel);
    EXPECT_EQ(choose(other, launch), &other);
  }
  EXPECT_EQ(choose(kernel, resident), &aliased);
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
decltype(cudaLibraryLoadData) __real_cudaLibraryLoadData;
decltype(cudaLibraryGetKernel) __real_cudaLibraryGetKernel;
decltype(cudaLaunchKernel) __real_cudaLaunchKernel;

cudaError_t __wrap_cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* jit,
                                       void** jit_values, unsigned jit_count, cudaLibraryOption* options,
                                       void** values, unsigned count) {
  code_being_loaded = code;
  return __real_cudaLibraryLoadData(library, code, jit, jit_values, jit_count, options, values, count);
}

cudaError_t __wrap_cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* wanted) {
  const cudaError_t status = __real_cudaLibraryGetKernel(kernel, library, wanted);
  if (status == cudaSuccess && wanted == name && std::getenv("COSTATE_GPU_RENAME_REPEATS") != nullptr)
    aliases.add(*kernel, detail::cuda_driver().load(renamed(code_being_loaded), std::string(alias).c_str()));
  return status;
}

cudaError_t __wrap_cudaLaunchKernel(const void* kernel, dim3 blocks, dim3 threads, void** arguments,
                                    std::size_t shared_bytes, cudaStream_t stream) {
  return __real_cudaLaunchKernel(aliases.choose(kernel, arguments), blocks, threads, arguments, shared_bytes,
                                 stream);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace costate::test
