// What a fit means, for telling whose checkpoints a folder holds.
#pragma once

#include "src/cli/problem.hpp"

namespace costate::cli {

/// Equal for fits of the same equations to the same numbers, from the same values and with the same settings,
/// however the files and the command line spell them.
std::string fingerprint(const Problem& problem);

}  // namespace costate::cli
