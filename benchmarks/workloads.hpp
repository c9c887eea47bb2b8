#pragma once

#include <functional>
#include <string>
#include <vector>

namespace bench {

struct Workload {
  std::string name;
  std::function<void(const std::string& name)> run;
};

std::vector<Workload> workloads();

}  // namespace bench
