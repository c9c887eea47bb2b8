// Which seeds a property test tries. scripts/check-random sets the variables for a long run.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

namespace costate::test {

inline std::uint64_t from_environment(const char* variable, std::uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : otherwise;
}

inline std::vector<std::uint64_t> seeds(std::uint64_t usual_count) {
  std::vector<std::uint64_t> all(from_environment("COSTATE_RANDOM_COUNT", usual_count));
  std::iota(all.begin(), all.end(), from_environment("COSTATE_RANDOM_FIRST", 1));
  return all;
}

}  // namespace costate::test
