#include <fmt/format.h>
#include <nvrtc.h>

#include <array>
#include <memory>
#include <vector>

#include "src/backend/cuda/load.hpp"
#include "src/base/fail.hpp"
#include "src/compile/source_text.hpp"
#include "src/device/cuda/libraries.hpp"

namespace costate::detail {
namespace {

constexpr std::array fixed_options{"--std=c++20", "--device-as-default-execution-space"};

void check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS)
    fail("{} failed: {}", call, COSTATE_LOADED(nvrtc, nvrtcGetErrorString)(result));
}

}  // namespace

std::string gpu_compiler_name() {
  int major = 0, minor = 0;
  check(COSTATE_LOADED(nvrtc, nvrtcVersion)(&major, &minor), "nvrtcVersion");
  return fmt::format("NVRTC {}.{} {}", major, minor, fmt::join(fixed_options, " "));
}

std::string compile_for_gpu(const std::string& source, CodeTarget target) {
  nvrtcProgram program = nullptr;
  check(COSTATE_LOADED(nvrtc, nvrtcCreateProgram)(&program, expand_includes(source).c_str(), "kernel.cu", 0,
                                                  nullptr, nullptr),
        "nvrtcCreateProgram");
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(
      &program, COSTATE_LOADED(nvrtc, nvrtcDestroyProgram));
  const std::string architecture = "--gpu-architecture=" + target.name();
  std::vector<const char*> options(fixed_options.begin(), fixed_options.end());
  options.push_back(architecture.c_str());

  std::size_t size = 0;
  if (COSTATE_LOADED(nvrtc, nvrtcCompileProgram)(program, static_cast<int>(options.size()), options.data()) !=
      NVRTC_SUCCESS) {
    check(COSTATE_LOADED(nvrtc, nvrtcGetProgramLogSize)(program, &size), "nvrtcGetProgramLogSize");
    std::string log(size, '\0');
    check(COSTATE_LOADED(nvrtc, nvrtcGetProgramLog)(program, log.data()), "nvrtcGetProgramLog");
    fail("NVRTC cannot compile a kernel for {}:\n{:.4000}", target.name(), log.c_str());
  }
  const auto get_size =
      target.is_ptx ? COSTATE_LOADED(nvrtc, nvrtcGetPTXSize) : COSTATE_LOADED(nvrtc, nvrtcGetCUBINSize);
  const auto get = target.is_ptx ? COSTATE_LOADED(nvrtc, nvrtcGetPTX) : COSTATE_LOADED(nvrtc, nvrtcGetCUBIN);
  check(get_size(program, &size), "asking NVRTC for the size of the code");
  std::string code(size, '\0');
  check(get(program, code.data()), "asking NVRTC for the code");
  return code;
}

}  // namespace costate::detail
