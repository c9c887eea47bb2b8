// Marks an objective as in use throughout a public call that evaluates it many times, so that a call from
// another thread is refused between the evaluations too.
#pragma once

#include <costate/objective.hpp>

#include "src/base/guest.hpp"

namespace costate::detail {

class ObjectiveUse {
 public:
  explicit ObjectiveUse(Objective& objective);

 private:
  ObjectCall call_;
};

}  // namespace costate::detail
