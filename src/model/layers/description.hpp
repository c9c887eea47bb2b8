// A network's layers as a line of text.
#pragma once

#include <costate/layers.hpp>
#include <string>
#include <string_view>

namespace costate::detail {

/// Marks a layer that mixes the rows which it is applied to, and so is no function of one row.
constexpr std::string_view over_rows = " over rows";

/// For Blueprint::description. The layers must be valid.
std::string describe(const Sequence& sequence);
/// Parts of that.
std::string describe(const Conv& conv);
std::string describe(PerAxis numbers);

}  // namespace costate::detail
