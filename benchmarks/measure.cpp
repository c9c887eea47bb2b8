#include "measure.hpp"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>

namespace bench {

double uniform(std::uint64_t i, std::uint64_t stream) {
  std::uint64_t z = stream + (i + 1) * 0x9E3779B97F4A7C15U;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
  return static_cast<double>((z ^ (z >> 31)) >> 11) * 0x1p-53;
}

void measure(const std::string& workload, const std::string& configuration, const std::function<void()>& call,
             const std::function<std::vector<Check>()>& checks) {
  const auto timed = [&] {
    const auto start = std::chrono::steady_clock::now();
    call();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const double first = timed();
  std::vector<double> warm;
  for (double spent = 0; warm.size() < 5 || (spent < 0.2 && warm.size() < 2001); spent += warm.back())
    warm.push_back(timed());
  std::ranges::sort(warm);

  nlohmann::ordered_json line{{"workload", workload},
                              {"peer", configuration},
                              {"seconds", warm[warm.size() / 2]},
                              {"first_call", first}};
  for (const auto& [name, values] : checks())
    line[name] = values.size() == 1 ? nlohmann::ordered_json(values[0]) : nlohmann::ordered_json(values);
  std::cout << line << std::endl;
}

}  // namespace bench
