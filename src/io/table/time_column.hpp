// A column of times, which may be numbers, durations, clock times or dates.
#pragma once

#include <span>

#include "src/io/table/grid.hpp"

namespace costate::detail {

/// A date and a time. The two parts keep the digits of a millisecond that one count of seconds would lose.
struct DateTime {
  int day = 0;  ///< From 1970-01-01.
  double second = 0;

  double seconds_after(const DateTime& other) const {
    return 86400.0 * (day - other.day) + (second - other.second);
  }
  /// In ISO 8601.
  std::string text() const;
  /// Reads that.
  static std::optional<DateTime> parse(std::string_view text);
};

/// Of those that there are.
std::optional<DateTime> earlier_of(std::optional<DateTime> first, std::optional<DateTime> second);

std::string_view name(TimeUnit unit);
/// Throws unless the text is a unit's name.
TimeUnit parse_time_unit(std::string_view text);

class TimeColumn {
 public:
  /// Throws for a cell that is no time, for a column that mixes kinds, and where the meaning is in doubt.
  /// Only plain numbers need no unit. A column of dates and one of clock times are read together.
  TimeColumn(const CellGrid& grid, std::size_t column, std::optional<TimeUnit> unit);

  /// The column that was read with it, if any.
  std::optional<std::size_t> partner() const { return partner_; }
  /// Nothing unless they are dates.
  std::optional<DateTime> earliest() const;
  /// For each row, in the unit, or NaN if the cell is missing. Dates count from `origin`.
  std::vector<double> values(const DateTime& origin) const;
  /// How the column was read, unless it was taken as it stands.
  const std::string& note() const { return note_; }
  /// Throws if these rows, which are one series, have clock times of different days. Where plain numbers
  /// might be such times, it gives a note.
  std::string check_series(std::span<const std::size_t> rows) const;

 private:
  enum class Kind { numbers, durations, clock, dates };
  struct Cells;

  Cells read(std::size_t column) const;
  void take_numbers();
  void settle_two_parts(const Cells& cells);
  void take_days(const Cells& cells);
  void take_partner();
  /// Another column that tells the day, or the half of it, and is not the same in all these rows.
  std::optional<std::size_t> changing_day(std::span<const std::size_t> rows) const;

  const CellGrid& grid_;
  std::size_t column_;
  std::optional<TimeUnit> unit_;
  std::optional<std::size_t> partner_;
  Kind kind_ = Kind::numbers;
  std::vector<int> days_;
  std::vector<double> values_;  // Numbers as they are to be given, or else seconds.
  std::string note_;
};

}  // namespace costate::detail
