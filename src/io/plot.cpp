#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <costate/plot.hpp>
#include <utility>

#include "src/base/fail.hpp"
#include "src/base/files.hpp"
#include "src/base/guest.hpp"
#include "src/io/markup.hpp"

namespace costate {
namespace {

/// The edges of the area that the data fill.
struct Frame {
  double left, right, top, bottom;
};

/// Okabe and Ito's colours, which readers with colour blindness can tell apart.
constexpr std::array colours{"#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"};

std::string text(double x, double y, std::string content, std::string_view attributes) {
  std::ranges::replace(content, '\n', ' ');
  return fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes,
                     detail::escaped(content));
}

/// Maps numbers to pixels, between round ticks.
class Axis {
 public:
  Axis(double from, double to) : from_(from), to_(to) {}

  void cover(double value) {
    low_ = std::min(low_, value);
    high_ = std::max(high_, value);
  }

  /// Widens the range to its ticks, and returns them. They are at least `finest` apart.
  std::vector<double> settle(double finest) {
    if (low_ > high_) low_ = high_ = 0;
    const double rough =
        std::max({high_ / 6 - low_ / 6, 1e-5 * std::abs(low_), high_ == low_ ? 0.5 : 1e-300, finest});
    const double decade = std::pow(10, std::floor(std::log10(rough))), digit = rough / decade;
    const double spacing = decade * (digit < 1.5 ? 1 : digit < 3.5 ? 2 : digit < 7.5 ? 5 : 10);
    const double first = std::floor(low_ / spacing);
    const int count = std::max(1, static_cast<int>(std::ceil(high_ / spacing) - first));
    std::vector<double> ticks;
    for (int i = 0; i <= count; ++i) ticks.push_back(std::clamp((first + i) * spacing, -DBL_MAX, DBL_MAX));
    low_ = ticks.front();
    high_ = ticks.back();
    return ticks;
  }

  /// Works with halves, whose differences cannot overflow.
  double operator()(double value) const {
    return from_ + (to_ - from_) * ((value / 2 - low_ / 2) / (high_ / 2 - low_ / 2));
  }

 private:
  double from_, to_, low_ = HUGE_VAL, high_ = -HUGE_VAL;
};

std::string grid(Axis& x, Axis& y, const Frame& frame, bool x_exponents, bool y_exponents) {
  const auto [left, right, top, bottom] = frame;
  const auto label = [](double tick, bool exponents) {
    return fmt::format("{:.6g}", exponents ? std::pow(10, tick) : tick);
  };
  std::string out;
  double free_from = -HUGE_VAL;  // A label that would touch the one before it is left out.
  for (const double tick : x.settle(x_exponents ? 1 : 0)) {
    out += fmt::format("<path d='M{:.1f} {}V{}' stroke='#e4e4e4'/>\n", x(tick), top, bottom);
    const std::string number = label(tick, x_exponents);
    const double half_width = 4.5 * static_cast<double>(number.size()) + 2;
    if (x(tick) - half_width < free_from) continue;
    free_from = x(tick) + half_width;
    out += text(x(tick), bottom + 18, number, "text-anchor='middle'");
  }
  for (const double tick : y.settle(y_exponents ? 1 : 0)) {
    out += fmt::format("<path d='M{} {:.1f}H{}' stroke='#e4e4e4'/>\n", left, y(tick), right);
    out += text(left - 8, y(tick) + 4, label(tick, y_exponents), "text-anchor='end'");
  }
  return out;
}

}  // namespace

Plot::Plot(std::string title, std::string x_label, std::string y_label)
    : title_(std::move(title)), x_label_(std::move(x_label)), y_label_(std::move(y_label)) {}

Plot& Plot::line(std::string label, std::vector<double> x, std::vector<double> y) & {
  return add({Style::line, std::move(label), std::move(x), std::move(y)});
}

Plot& Plot::points(std::string label, std::vector<double> x, std::vector<double> y) & {
  return add({Style::points, std::move(label), std::move(x), std::move(y)});
}

Plot& Plot::band(std::string label, std::vector<double> x, std::vector<double> low,
                 std::vector<double> high) & {
  if (low.size() != high.size())
    detail::fail("Plot: '{}' has {} low values and {} high values", label, low.size(), high.size());
  return add({Style::band, std::move(label), std::move(x), std::move(low), std::move(high)});
}

bool Plot::Series::is_drawn(std::size_t i) const {
  return std::isfinite(x[i]) && std::isfinite(y[i]) && std::isfinite(upper(i));
}

Plot& Plot::add(Series series) {
  const detail::DefaultArithmetic arithmetic;
  if (series.x.size() != series.y.size())
    detail::fail("Plot: '{}' has {} x values and {} y values", series.label, series.x.size(),
                 series.y.size());
  series_.push_back(std::move(series));
  return *this;
}

Plot& Plot::logarithmic(bool x, bool y) & {
  logarithmic_x_ = x;
  logarithmic_y_ = y;
  return *this;
}

std::string Plot::svg(int width, int height) const {
  const detail::DefaultArithmetic arithmetic;
  if (width < 200 || height < 200)
    detail::fail("Plot: {} by {} is too small; 200 is the least", width, height);
  const Frame frame{70, width - 20.0, title_.empty() ? 35.0 : 70.0, height - 55.0};
  const auto [left, right, top, bottom] = frame;
  Axis x(left, right), y(bottom, top);
  std::vector<Series> drawn = series_;
  for (Series& series : drawn) {
    for (std::vector<double>* values : {&series.x, &series.y, &series.high}) {
      if (values == &series.x ? logarithmic_x_ : logarithmic_y_)
        for (double& value : *values) value = std::log10(value);
    }
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      if (!series.is_drawn(i)) continue;
      x.cover(series.x[i]);
      y.cover(series.y[i]);
      y.cover(series.upper(i));
    }
  }
  std::string out = fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {0} {1}' font-family='sans-serif' "
      "font-size='13'>\n"
      "<rect width='{0}' height='{1}' fill='white'/>\n",
      width, height);
  out += grid(x, y, frame, logarithmic_x_, logarithmic_y_) + text(left, 28, title_, "font-size='17'") +
         text((left + right) / 2, height - 12, x_label_, "text-anchor='middle'") +
         text(-(top + bottom) / 2, 18, y_label_, "text-anchor='middle' transform='rotate(-90)'");

  std::vector<std::string_view> labels;
  double legend = left;
  for (const Series& series : drawn) {
    const auto index = static_cast<std::size_t>(std::ranges::find(labels, series.label) - labels.begin());
    const char* colour = colours.at(index % colours.size());
    if (index == labels.size()) {
      labels.emplace_back(series.label);
      out +=
          fmt::format("<rect x='{}' y='{}' width='12' height='12' fill='{}'/>\n", legend, top - 27, colour) +
          text(legend + 17, top - 16, series.label, "");
      legend += 36 + 7 * static_cast<double>(series.label.size());
    }
    std::string path, back;  // A band goes out along its lower edge, and back along its upper one.
    bool joined = false;
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      const bool finite = series.is_drawn(i);
      if (finite)
        path += fmt::format("{}{:.1f} {:.1f}{}", joined ? 'L' : 'M', x(series.x[i]), y(series.y[i]),
                            series.style == Style::points ? "h.1" : "");
      joined = finite && series.style != Style::points;
      if (!finite || series.style != Style::band) continue;
      back.insert(0, fmt::format("L{:.1f} {:.1f}", x(series.x[i]), y(series.high[i])));
      if (i + 1 == series.x.size() || !series.is_drawn(i + 1)) path += std::exchange(back, {}) + 'Z';
    }
    if (series.style == Style::band) {
      out += fmt::format("<path d='{}' fill='{}' fill-opacity='0.22'/>\n", path, colour);
      continue;
    }
    out += fmt::format(
        "<path d='{}' fill='none' stroke='{}' stroke-width='{}' stroke-linecap='round' "
        "stroke-linejoin='round'/>\n",
        path, colour,
        series.style != Style::points ? 2
        : series.x.size() > 200       ? 3
                                      : 8);
  }
  return out + "</svg>\n";
}

void Plot::save(const std::string& path) const { detail::write_atomically(path, svg()); }

}  // namespace costate
