#include "tests/support/targets.hpp"

#include <cstdlib>

namespace costate::test {

void OnTarget::use(Target target) {
  // The second simulated GPU is not the current one, so code that forgets to select it faults.
  if (target == Target::simulated) simulated.emplace();
  device_ = target == Target::cpu ? Device::cpu() : Device::cuda(target == Target::simulated ? 1 : 0);
  if (target != Target::cuda || devices().size() > 1) return;
  const char* required = std::getenv("COSTATE_REQUIRE_GPU");
  if (required != nullptr && std::string_view(required) == "1")
    FAIL() << "COSTATE_REQUIRE_GPU is 1, but there is no GPU";
  GTEST_SKIP() << "skipped for want of a GPU";
}

}  // namespace costate::test
