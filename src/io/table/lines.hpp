// Collects the numbers of the lines of a table that were treated alike, so that one note covers them all. The
// note lists the first three and counts the rest.
#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

namespace costate::detail {

class Lines {
 public:
  void add(std::size_t line) {
    if (++count_ <= 3) first_ += fmt::format("{}{}", count_ > 1 ? ", " : "", line);
  }

  void note(std::vector<std::string>& notes, std::string_view what) const {
    if (count_ == 0) return;
    notes.push_back(fmt::format("line{} {}{}: {}", count_ > 1 ? "s" : "", first_,
                                count_ > 3 ? fmt::format(" and {} more", count_ - 3) : "", what));
  }

 private:
  std::string first_;
  std::size_t count_ = 0;
};

}  // namespace costate::detail
