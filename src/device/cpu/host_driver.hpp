// The Driver of the CPU. It does the vector operations of a GPU's driver with ordinary memory and serial
// loops.
#pragma once

#include "src/device/driver.hpp"

namespace costate::detail {

class HostDriver : public Driver {
 public:
  int count() override { return 1; }
  DeviceInfo describe(int index) override;
  int current() override { return -1; }
  void select(int /*index*/) override {}

  void* allocate(std::size_t bytes, Memory memory) override;
  void release(void* data, Memory memory) noexcept override;
  void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) override;
  void zero(void* data, std::size_t bytes) override;

  void combine(double a, Numbers x, double b, Numbers y) override;
  double dot(Numbers x, Numbers y) override;
  double largest(Numbers x) override;
  void adam(const AdamCoefficients& coefficients, Numbers gradient, Numbers mean, Numbers variance,
            Numbers parameters) override;
  void by_member(Numbers from, std::size_t members, Numbers to) override;
  void summarise(const Summary& task) override;

  Limits limits_of(int /*index*/) override { return {}; }
  const void* load(const std::string& /*code*/, const char* /*name*/) override { return nullptr; }
  std::unique_ptr<Queue> open_queue() override;
};

Driver& host_driver();

}  // namespace costate::detail
