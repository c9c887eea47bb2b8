#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "src/device/cards.hpp"

namespace costate::test {

/// The limits of real cards, from the table of compute capabilities in CUDA's programming guide, less the
/// kibibyte that the library leaves for a kernel's own shared variables.
namespace cards {
inline constexpr detail::Limits small{8, 96 << 10, 90}, t4{40, 63 << 10, 75}, v100{80, 95 << 10, 70};
/// In a desktop under WSL.
inline constexpr detail::Limits rtx_4090{128, 98 << 10, 89, true, false};
/// One that is later than the compiler.
inline constexpr detail::Limits unknown{200, 300 << 10, 150};
}  // namespace cards

/// Puts simulated GPUs in CUDA's place while it lives. Their memory is protected by the operating system and
/// opened only while the device that owns it does work, so an access from the host or from the other GPU is a
/// segmentation fault. A call that is made while the wrong device is current throws. Kernels run as their
/// twins. Everything that holds GPU memory must be destroyed first.
class SimulatedGpus {
 public:
  explicit SimulatedGpus(int count = 2, std::size_t memory = std::size_t{1} << 30);
  explicit SimulatedGpus(std::vector<detail::Limits> cards, std::size_t memory = std::size_t{1} << 30);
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
