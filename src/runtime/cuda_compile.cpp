#include <fmt/format.h>
#include <nvrtc.h>

#include <array>
#include <memory>
#include <vector>

#include "src/device/fail.hpp"
#include "src/runtime/gpu_load.hpp"
#include "src/runtime/source_text.hpp"

namespace costate::detail {
namespace {

constexpr std::array fixed_options{"--std=c++20", "--device-as-default-execution-space"};

void check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS) fail("{} failed: {}", call, nvrtcGetErrorString(result));
}

}  // namespace

std::string gpu_compiler_name() {
  int major = 0, minor = 0;
  check(nvrtcVersion(&major, &minor), "nvrtcVersion");
  return fmt::format("NVRTC {}.{} {}", major, minor, fmt::join(fixed_options, " "));
}

std::string compile_for_gpu(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, expand_includes(source).c_str(), "kernel.cu", 0, nullptr, nullptr),
        "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&program, nvrtcDestroyProgram);
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  std::vector<const char*> options(fixed_options.begin(), fixed_options.end());
  options.push_back(target.c_str());

  std::size_t size = 0;
  if (nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()) != NVRTC_SUCCESS) {
    check(nvrtcGetProgramLogSize(program, &size), "nvrtcGetProgramLogSize");
    std::string log(size, '\0');
    check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
    fail("NVRTC cannot compile a kernel for sm_{}:\n{:.4000}", architecture, log.c_str());
  }
  check(nvrtcGetCUBINSize(program, &size), "nvrtcGetCUBINSize");
  std::string code(size, '\0');
  check(nvrtcGetCUBIN(program, code.data()), "nvrtcGetCUBIN");
  return code;
}

}  // namespace costate::detail
