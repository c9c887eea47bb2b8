// Simple charts of lines, points and bands as SVG, to look at a result without a plotting library.
#pragma once

#include <string>
#include <vector>

namespace costate {

/// A chart, written as SVG. Series with the same label share a colour. Points that are not finite are left
/// out.
class Plot {
 public:
  Plot(std::string title, std::string x_label, std::string y_label);

  Plot& line(std::string label, std::vector<double> x, std::vector<double> y) &;
  Plot& points(std::string label, std::vector<double> x, std::vector<double> y) &;
  /// Shades the area between two curves.
  Plot& band(std::string label, std::vector<double> x, std::vector<double> low, std::vector<double> high) &;
  /// Makes axes logarithmic. Points that are not positive on one are then left out.
  Plot& logarithmic(bool x = true, bool y = true) &;

  /// The size is in pixels at which text is 13 high. The image scales to fit its place.
  std::string svg(int width = 760, int height = 440) const;
  /// Replaces the file only once the new one is whole.
  void save(const std::string& path) const;

  // A temporary gives itself by value, so that no reference outlives it.
  Plot line(std::string label, std::vector<double> x, std::vector<double> y) && {
    return std::move(line(std::move(label), std::move(x), std::move(y)));
  }
  Plot points(std::string label, std::vector<double> x, std::vector<double> y) && {
    return std::move(points(std::move(label), std::move(x), std::move(y)));
  }
  Plot band(std::string label, std::vector<double> x, std::vector<double> low, std::vector<double> high) && {
    return std::move(band(std::move(label), std::move(x), std::move(low), std::move(high)));
  }
  Plot logarithmic(bool x = true, bool y = true) && { return std::move(logarithmic(x, y)); }

 private:
  enum class Style { line, points, band };
  struct Series {
    Style style;
    std::string label;
    std::vector<double> x, y;
    std::vector<double> high{};  ///< Of a band, whose lower edge is y.

    double upper(std::size_t i) const { return style == Style::band ? high[i] : y[i]; }
    bool is_drawn(std::size_t i) const;
  };
  Plot& add(Series series);

  std::string title_, x_label_, y_label_;
  std::vector<Series> series_;
  bool logarithmic_x_ = false, logarithmic_y_ = false;
};

}  // namespace costate
