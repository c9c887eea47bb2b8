#include "src/device/cards.hpp"

#include <algorithm>

#include "src/base/fail.hpp"

namespace costate::detail {

// Only one card has architecture 90, so its code may use what later ones lack.
std::string CodeTarget::name() const {
  return fmt::format("{}_{}{}", is_ptx ? "compute" : "sm", architecture,
                     architecture == 90 && !is_ptx ? "a" : "");
}

CodeTarget code_target(int architecture, std::span<const int> known) {
  int nearest = 0;
  for (const int other : known)
    if (other <= architecture) nearest = std::max(nearest, other);
  if (nearest < oldest_architecture) {
    const int oldest =
        known.empty() ? oldest_architecture : std::max(oldest_architecture, std::ranges::min(known));
    fail("its compute capability is {}.{}, and the oldest that can be used is {}.{}", architecture / 10,
         architecture % 10, oldest / 10, oldest % 10);
  }
  return {nearest, nearest != architecture};
}

}  // namespace costate::detail
