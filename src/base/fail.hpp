// Helpers that report misuse by throwing an Error whose message holds the offending values.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <costate/error.hpp>
#include <span>
#include <utility>

namespace costate::detail {

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// Throws unless all values are finite. `what` names them.
inline void require_finite(std::string_view what, std::span<const double> values) {
  const auto bad = std::ranges::find_if(values, [](double value) { return !std::isfinite(value); });
  if (bad == values.end()) return;
  if (values.size() == 1) fail("{} is {}, but must be finite", what, *bad);
  fail("{}: entry {} is {}, but must be finite", what, bad - values.begin(), *bad);
}

}  // namespace costate::detail
