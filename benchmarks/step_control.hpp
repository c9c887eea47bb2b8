#pragma once

#include <string>

namespace bench {

void step_control(const std::string& workload);

}  // namespace bench
