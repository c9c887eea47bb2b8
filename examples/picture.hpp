// Square fields side by side, as SVG.
#pragma once

#include <span>
#include <string>

namespace example {

class Picture {
 public:
  /// Each field has `side` x `side` cells. Values from `-reach` to `reach` go from blue through white to red.
  Picture(std::string title, int side, double reach, int in_a_row)
      : title_(std::move(title)), side_(side), reach_(reach), in_a_row_(in_a_row) {}

  void add(const std::string& caption, std::span<const double> field);
  void save(const std::string& path) const;

 private:
  std::string title_, shapes_;
  int side_;
  double reach_;
  int in_a_row_, fields_ = 0;
};

}  // namespace example
