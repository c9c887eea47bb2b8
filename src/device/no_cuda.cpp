// Stands for driver.cpp in a build without CUDA.
#include "src/device/cpu/host_driver.hpp"
#include "src/device/stream.hpp"

namespace costate::detail {
namespace {

class NoGpus final : public HostDriver {
 public:
  int count() override { return 0; }
  std::string absence() override {
    return "costate was built without CUDA; install the CUDA toolkit and configure with -DCOSTATE_CUDA=ON";
  }
};

}  // namespace

void await_cuda_stream(void* /*stream*/) {}

Driver& cuda_driver() {
  static auto* const driver = new NoGpus;
  return *driver;
}

}  // namespace costate::detail
