// Dates, clock times and durations, as the text of one cell.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace costate::detail {

/// A date as it is written. What its fields mean may depend on the other cells of its column.
struct WrittenDate {
  enum class Form {
    known,        ///< The fields are the year, the month and the day.
    year_last,    ///< 01/02/2024
    short_year,   ///< 01/02/24, where the year may also come first.
    named_month,  ///< 01-Feb-24, whose fields are in the order written.
  };
  std::array<int, 3> fields{};
  Form form = Form::known;
  bool dotted = false;  ///< 01.02.2024, where the day always comes before the month.
};

struct Moment {
  std::optional<WrittenDate> date{};
  /// After the date's midnight in UTC, if the text has an offset; or the length of a duration.
  double seconds = 0;
  /// Written with colons or with AM or PM, so that it may be a time of day.
  bool is_clock = false;
  /// "1:30", which is read as hours and minutes, but could be minutes and seconds.
  bool has_two_parts = false;
  /// Empty for none, "UTC" for any offset from that, and else its name.
  std::string zone{};
};

/// Nothing for any other text, and for a plain number.
std::optional<Moment> parse_moment(std::string_view text);
inline bool spells_moment(std::string_view text) { return parse_moment(text).has_value(); }

/// "26:05:00.25", to a microsecond.
std::string clock_text(double seconds);

/// The length of a unit such as "min" or "hours". A year has 365.25 days. Months have no length.
std::optional<double> seconds_in(std::string_view unit);

}  // namespace costate::detail
