#pragma once

#include <gtest/gtest.h>

#include <costate/costate.hpp>
#include <optional>

#include "tests/support/simulated_gpus.hpp"

namespace costate::test {

/// Where a test puts its networks. The names of tests that need a real GPU contain "cuda".
enum class Target { cpu, simulated, cuda };

inline std::string name(Target target) {
  return target == Target::cpu ? "cpu" : target == Target::simulated ? "simulated" : "cuda";
}

/// A fixture whose SetUp calls `use`.
class OnTarget : public testing::Test {
 protected:
  /// Without a GPU, a test on Target::cuda is skipped, or fails if COSTATE_REQUIRE_GPU is 1.
  void use(Target target);
  Device device() const { return device_; }

  std::optional<SimulatedGpus> simulated;

 private:
  Device device_;
};

/// Runs once for each Target that it is instantiated with.
class EachTarget : public OnTarget, public testing::WithParamInterface<Target> {
 public:
  static std::string label(const testing::TestParamInfo<Target>& info) { return name(info.param); }

 protected:
  void SetUp() override { use(GetParam()); }
};

}  // namespace costate::test
