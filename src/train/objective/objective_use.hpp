#pragma once

#include <costate/objective.hpp>

#include "src/base/guest.hpp"

namespace costate::detail {

/// Keeps other threads from an objective throughout a public call that uses it many times.
class ObjectiveUse {
 public:
  explicit ObjectiveUse(Objective& objective);

 private:
  ObjectCall call_;
};

}  // namespace costate::detail
