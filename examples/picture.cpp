#include "picture.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <sstream>

namespace example {
namespace {

constexpr int field_pixels = 144, gap = 16, caption_pixels = 24, title_pixels = 32;
constexpr int across = field_pixels + gap, down = across + caption_pixels;

}  // namespace

void Picture::add(const std::string& caption, std::span<const double> field) {
  const int left = gap + fields_ % in_a_row_ * across, top = title_pixels + fields_ / in_a_row_ * down;
  ++fields_;
  std::ostringstream svg;
  svg << "<text x='" << left << "' y='" << top + caption_pixels - 6 << "'>" << caption
      << "</text>\n<g transform='translate(" << left << ' ' << top + caption_pixels << ") scale("
      << 1.0 * field_pixels / side_ << ")' shape-rendering='crispEdges'>\n";
  for (int cell = 0; cell < side_ * side_; ++cell) {
    const long pale = std::lround(255 * (1 - std::min(std::abs(field[cell]) / reach_, 1.0)));
    svg << "<rect x='" << cell % side_ << "' y='" << cell / side_ << "' width='1' height='1' fill='rgb("
        << (field[cell] > 0 ? 255 : pale) << ',' << pale << ',' << (field[cell] > 0 ? pale : 255) << ")'/>\n";
  }
  shapes_ += svg.str() + "</g>\n";
}

void Picture::save(const std::string& path) const {
  std::ofstream file(path);
  file << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 " << gap + in_a_row_ * across << ' '
       << title_pixels + (fields_ + in_a_row_ - 1) / in_a_row_ * down
       << "' font-family='sans-serif' font-size='13'>\n"
       << "<rect width='100%' height='100%' fill='white'/>\n<text x='" << gap
       << "' y='22' font-weight='bold'>" << title_ << "</text>\n"
       << shapes_ << "</svg>\n";
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

}  // namespace example
