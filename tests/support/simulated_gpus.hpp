#pragma once

#include <cstddef>
#include <memory>

namespace costate::test {

/// Puts simulated GPUs in CUDA's place while it lives. Their memory is protected by the operating system and
/// opened only while the device that owns it does work, so an access from the host or from the other GPU is a
/// segmentation fault. A call that is made while the wrong device is current throws. Kernels run as their
/// twins. Everything that holds GPU memory must be destroyed first.
class SimulatedGpus {
 public:
  explicit SimulatedGpus(int count = 2, std::size_t memory = std::size_t{1} << 30);
  ~SimulatedGpus();

  int current() const;
  /// As a caller's own cudaSetDevice would.
  void select(int index);
  /// Changes how many bytes each GPU can hand out, up to the size it was made with.
  void limit_memory(std::size_t bytes);

 private:
  class Implementation;
  std::unique_ptr<Implementation> driver_;
};

}  // namespace costate::test
