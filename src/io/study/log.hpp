// What a study tells the user about how it read the tables.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

namespace costate::detail {

struct StudyLog {
  std::string summary;
  std::vector<std::string> notes;

  void note(const std::string& text, std::string_view prefix = "") {
    summary += fmt::format("{}{}\n", prefix, text);
    notes.push_back(text);
  }
  void warn(const std::string& text) { note(text, "warning: "); }
};

/// "'a', 'b', 'c' and 20 more"
inline std::string listed(const std::vector<std::string>& names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 12);
  return fmt::format("'{}'{}", fmt::join(std::span(names).first(shown), "', '"),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

}  // namespace costate::detail
