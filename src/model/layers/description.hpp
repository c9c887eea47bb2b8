// A network's layers as a line of text.
#pragma once

#include <costate/layers.hpp>
#include <string>

namespace costate::detail {

/// For Blueprint::description. The layers must be valid.
std::string describe(const Sequence& sequence);
/// Parts of that.
std::string describe(const Conv& conv);
std::string describe(PerAxis numbers);

}  // namespace costate::detail
