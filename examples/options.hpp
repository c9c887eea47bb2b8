// The command line that the examples share.
#pragma once

#include <costate/costate.hpp>

namespace example {

struct Options {
  std::uint64_t seed = 1;
  costate::Device device;
  costate::Sensitivity sensitivity = costate::Sensitivity::discrete;
  int width = 16;
  std::string plot;
};

struct Description {
  const char* name;
  const char* summary;
  bool prefers_gpu = false;  ///< The default device is the first GPU, if there is one.
  bool has_width = false;
};

/// Reads the command line and calls `body`, which says whether it reached its goal. Returns the exit status:
/// 0, 1 for a missed goal, or 2 for bad input.
int run(int argc, char** argv, const Description& description, bool (*body)(const Options&));

}  // namespace example
