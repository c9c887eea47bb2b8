#include "src/io/table/time_column.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/moments.hpp"

namespace costate::detail {
namespace {

using Form = WrittenDate::Form;

constexpr std::array<std::string_view, 5> unit_names{"second", "minute", "hour", "day", "year"};

/// The day from 1970-01-01, if the date exists when it is read in this order.
std::optional<int> day_of(const WrittenDate& date, DateOrder order) {
  auto [year, month, day] = date.fields;
  if (date.form == Form::named_month && order == DateOrder::month_day_year) order = DateOrder::day_month_year;
  if (date.form != Form::known && order != DateOrder::year_month_day) std::swap(year, day);
  if (date.form != Form::known && order == DateOrder::month_day_year) std::swap(month, day);
  if (date.form == Form::short_year || date.form == Form::named_month) year += year < 69 ? 2000 : 1900;
  if (month > 12 || day > 31) return std::nullopt;
  const auto written = std::chrono::year(year) / month / day;
  if (!written.ok()) return std::nullopt;
  return static_cast<int>(std::chrono::sys_days(written).time_since_epoch().count());
}

/// The days of a column in one order of their fields, up to the first date that does not exist.
std::vector<int> days_in(const std::vector<WrittenDate>& dates, DateOrder order) {
  std::vector<int> days;
  for (const WrittenDate& date : dates) {
    const std::optional<int> day = day_of(date, order);
    if (!day) break;
    days.push_back(*day);
  }
  return days;
}

int range_of(const std::vector<int>& days) { return std::ranges::max(days) - std::ranges::min(days); }

/// 20240305 or 20240305101500, which only a unit of time marks as a date.
std::optional<Moment> compact_date(std::string_view text) {
  if ((text.size() != 8 && text.size() != 14) ||
      text.find_first_not_of("0123456789") != std::string_view::npos || text < "18" || text > "22")
    return std::nullopt;
  const std::optional<Moment> moment =
      parse_moment(fmt::format("{}T{:0<6}", text.substr(0, 8), text.substr(8)));
  return moment && moment->date && day_of(*moment->date, DateOrder::automatic) ? moment : std::nullopt;
}

bool mentions(const Table::Heading& heading, std::initializer_list<std::string_view> words) {
  const std::string name = folded(heading.name);
  return std::ranges::any_of(words,
                             [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

bool names_date(const Table::Heading& heading) {
  const std::string name = folded(heading.name);
  return (mentions(heading, {"date", "datum", "fecha", "dat1", "dat2", "dat3"}) &&
          !mentions(heading, {"birth", "geburt", "update"})) ||
         name == "day" || name == "tag" || name == "jour" || name == "studyday";
}

bool names_clock(const Table::Heading& heading) {
  return mentions(heading, {"time", "zeit", "heure", "hora"});
}

}  // namespace

std::string DateTime::text() const {
  const auto microseconds = std::llround(second * 1e6);
  const auto moment = std::chrono::sys_days(std::chrono::days(day)) + std::chrono::microseconds(microseconds);
  const auto midnight = std::chrono::floor<std::chrono::days>(moment);
  const std::chrono::year_month_day date(midnight);
  const std::string written =
      fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                  static_cast<unsigned>(date.day()));
  return moment == midnight
             ? written
             : written + ' ' + clock_text(std::chrono::duration<double>(moment - midnight).count());
}

std::optional<DateTime> DateTime::parse(std::string_view text) {
  const std::optional<Moment> moment = parse_moment(text);
  if (!moment || !moment->date || moment->date->form != Form::known) return std::nullopt;
  const std::optional<int> day = day_of(*moment->date, DateOrder::automatic);
  return day ? std::optional(DateTime{*day, moment->seconds}) : std::nullopt;
}

std::optional<DateTime> earlier_of(std::optional<DateTime> first, std::optional<DateTime> second) {
  return !first || (second && second->seconds_after(*first) < 0) ? second : first;
}

std::string_view name(TimeUnit unit) { return unit_names.at(static_cast<std::size_t>(unit)); }

TimeUnit parse_time_unit(std::string_view text) {
  const auto* found = std::ranges::find(unit_names, seconds_in(text), seconds_in);
  if (found == unit_names.end())
    fail("'{}' is not a unit of time: second, minute, hour, day or year", excerpt(text));
  return static_cast<TimeUnit>(found - unit_names.begin());
}

/// What the cells of one column say, before their column settles their meaning.
struct TimeColumn::Cells {
  std::size_t column;
  Kind kind = Kind::numbers;
  std::vector<double> seconds{};
  std::vector<WrittenDate> dates{};
  std::vector<std::size_t> date_rows{}, two_part_rows{};
  std::size_t first = 0;  ///< The first row that is no plain number.
};

TimeColumn::Cells TimeColumn::read(std::size_t column) const {
  bool is_compact = unit_.has_value();
  for (std::size_t row = 0; row < grid_.rows() && is_compact; ++row)
    is_compact = spells_missing(grid_.text(row, column)) || compact_date(grid_.text(row, column));

  Cells cells{column};
  std::optional<std::size_t> number_row;
  std::string zone;
  cells.seconds.assign(grid_.rows(), NAN);
  for (std::size_t row = 0; row < grid_.rows(); ++row) {
    const std::string_view text = grid_.text(row, column);
    if (spells_infinity(text)) {
      cells.seconds[row] = HUGE_VAL;
      continue;
    }
    const std::optional<Moment> moment = is_compact ? compact_date(text) : parse_moment(text);
    if (!moment) {
      if (grid_.number(row, column) == 0.0 && cells.kind != Kind::dates) {
        cells.seconds[row] = 0;  // Zero needs no unit.
      } else if (!number_row && !spells_missing(text)) {
        number_row = row;
      }
      continue;
    }
    const Kind kind = moment->date ? Kind::dates : moment->is_clock ? Kind::clock : Kind::durations;
    if (cells.kind == Kind::numbers) {
      cells.first = row;
      cells.kind = kind;
      zone = moment->zone;
    }
    if ((kind == Kind::dates) != (cells.kind == Kind::dates) || moment->zone != zone)
      fail("{}: '{}' cannot be compared with '{}' on line {}; write all times alike{}",
           grid_.where(row, column), excerpt(text), grid_.text(cells.first, column), grid_.lines[cells.first],
           moment->zone != zone ? ", each with an offset such as +01:00" : "");
    if (kind == Kind::durations) cells.kind = kind;
    cells.seconds[row] = moment->seconds;
    if (moment->has_two_parts) cells.two_part_rows.push_back(row);
    if (!moment->date) continue;
    cells.dates.push_back(*moment->date);
    cells.date_rows.push_back(row);
  }
  for (std::size_t row = 0; cells.kind == Kind::dates && row < cells.first; ++row)
    if (cells.seconds[row] == 0) number_row = row;
  // A steady state follows a count of time, but no date or time of day.
  if (const auto endless = std::ranges::find(cells.seconds, HUGE_VAL);
      endless != cells.seconds.end() && cells.kind >= Kind::clock)
    number_row = endless - cells.seconds.begin();
  if (cells.kind != Kind::numbers && number_row)
    fail("{}: '{}' is not a time like '{}' on line {}", grid_.where(*number_row, column),
         excerpt(grid_.text(*number_row, column)), grid_.text(cells.first, column), grid_.lines[cells.first]);
  return cells;
}

TimeColumn::TimeColumn(const CellGrid& grid, std::size_t column, std::optional<TimeUnit> unit)
    : grid_(grid), column_(column), unit_(unit) {
  const Cells cells = read(column);
  kind_ = cells.kind;
  if (kind_ == Kind::numbers) {
    take_numbers();
    return;
  }
  if (!unit)
    fail(
        "{}: '{}' is {}; say which unit the model counts time in, with --time-unit second, minute, hour, day "
        "or year",
        grid.where(cells.first, column), grid.text(cells.first, column),
        kind_ == Kind::dates ? "a date" : "a time with its own unit");
  values_ = cells.seconds;
  if (kind_ == Kind::dates) take_days(cells);
  take_partner();
  if (kind_ != Kind::dates) settle_two_parts(cells);
}

void TimeColumn::take_numbers() {
  const std::string& written = grid_.headings[column_].unit;
  // An "m" over a column may as well be months or metres.
  const std::optional<double> own = unit_ && folded(written) != "m" ? seconds_in(written) : std::nullopt;
  const bool converts = own && own != seconds_in(name(*unit_));
  if (converts) note_ = fmt::format("the times are converted from {} to {}s", written, name(*unit_));
  if (unit_ && !own) note_ = fmt::format("its numbers are taken to be {}s as they stand", name(*unit_));
  for (std::size_t row = 0; row < grid_.rows(); ++row) {
    const std::string_view text = grid_.text(row, column_);
    if (spells_infinity(text)) {
      values_.push_back(HUGE_VAL);
      continue;
    }
    if (unit_ && !spells_number(text) && !spells_missing(text))
      fail("{}: '{}' is no time in a form that is known; write it like 2024-03-12 09:30:00, 9:30 or 90 min",
           grid_.where(row, column_), excerpt(text));
    const double value = grid_.needed_number(row, column_);
    values_.push_back(converts ? value * *own / *seconds_in(name(*unit_)) : value);
  }
}

void TimeColumn::settle_two_parts(const Cells& cells) {
  note_ = "the times count from 0:00";
  const std::string heading = folded(grid_.headings[column_].text),
                    unit = folded(grid_.headings[column_].unit);
  const auto says = [&](std::string_view words) {
    return heading.find(words) != std::string::npos || unit.find(words) != std::string::npos;
  };
  const bool in_hours = says("h:m") || seconds_in(unit) == 3600.0;
  const bool in_minutes = !in_hours && (says("m:s") || says("min:s") || seconds_in(unit) == 60.0);
  if (cells.two_part_rows.empty()) {
    if (!in_hours && says("m:s") &&
        std::ranges::none_of(values_, [](double seconds) { return std::fmod(seconds, 60) > 0; }))
      fail(
          "{}: '{}' has hours, but the heading has minutes and seconds; a spreadsheet takes a typed 1:30 for "
          "an hour and a half",
          grid_.where(grid_.rows() - 1, column_), grid_.text(grid_.rows() - 1, column_));
    return;
  }
  const std::size_t first = cells.two_part_rows[0];
  std::size_t others = 0;
  for (const double seconds : values_) others += std::abs(seconds) > 0 ? 1 : 0;
  for (const std::size_t row : cells.two_part_rows) others -= values_[row] != 0 ? 1 : 0;
  // A stopwatch goes from 59:30 to 1:00:00, and leaves out a fraction of zero.
  const bool is_mixed =
      kind_ == Kind::clock && others > 0 &&
      std::ranges::any_of(cells.two_part_rows, [&](std::size_t row) { return values_[row] != 0; });
  if (!in_hours && !in_minutes && (unit_ == TimeUnit::second || is_mixed))
    fail("{}: '{}' could be hours and minutes, or minutes and seconds; put (h:mm) or (m:ss) in the heading",
         grid_.where(first, column_), grid_.text(first, column_));
  for (const std::size_t row : cells.two_part_rows) values_[row] /= in_minutes ? 60 : 1;
  note_ += fmt::format(", and '{}' is read as {}", grid_.text(cells.two_part_rows.back(), column_),
                       in_minutes ? "minutes and seconds" : "hours and minutes");
}

void TimeColumn::take_days(const Cells& cells) {
  const auto any = [&](auto test) { return std::ranges::any_of(cells.dates, test); };
  const bool has_short_years = any([](const WrittenDate& date) {
    return date.form == Form::short_year || date.form == Form::named_month;
  });
  std::vector<DateOrder> orders{grid_.date_order};
  if (grid_.date_order == DateOrder::automatic) {
    orders = {DateOrder::day_month_year};
    if (!any(&WrittenDate::dotted)) orders.push_back(DateOrder::month_day_year);
    if (has_short_years) orders.push_back(DateOrder::year_month_day);
  }
  const auto refuse = [&](std::size_t index, std::string_view why) {
    const std::size_t row = cells.date_rows[index];
    fail("{}: '{}' {}", grid_.where(row, cells.column), grid_.text(row, cells.column), why);
  };
  // A spreadsheet that expects the other order turns some dates round, and leaves the rest as text.
  const auto as_text = std::ranges::find(cells.dates, Form::year_last, &WrittenDate::form);
  if (!grid_.stored_numbers.empty() && as_text != cells.dates.end() &&
      any([](const WrittenDate& date) { return date.form == Form::known; }))
    refuse(as_text - cells.dates.begin(),
           "is text among stored dates, whose days and months may have been swapped; enter them again");
  std::optional<std::vector<int>> found;
  std::size_t farthest = 0;
  for (const DateOrder order : orders) {
    const std::vector<int> days = days_in(cells.dates, order);
    farthest = std::max(farthest, days.size());
    if (days.size() < cells.dates.size()) continue;
    if (!found) found = days;
    // Most dates with short years could begin with the year. That counts only if it brings them closer
    // together.
    if (days == *found || (order == DateOrder::year_month_day && range_of(days) > range_of(*found))) continue;
    refuse(std::ranges::mismatch(days, *found).in1 - days.begin(),
           "leaves the order of day, month and year in doubt; give it with the option 'date_order'");
  }
  if (!found)
    refuse(farthest, farthest == 0 ? "is no date"
                                   : "is no date in the order of day and month that the rows above have");
  if (has_short_years && range_of(*found) > 50 * 365)
    refuse(std::ranges::max_element(*found) - found->begin(),
           "leaves its century in doubt; write years with four digits");
  days_.assign(grid_.rows(), 0);
  for (std::size_t i = 0; i < cells.dates.size(); ++i) days_[cells.date_rows[i]] = (*found)[i];
}

void TimeColumn::take_partner() {
  const bool lacks_clock = kind_ == Kind::dates && std::ranges::none_of(values_, [](double seconds) {
                             return std::abs(seconds) > 0;
                           });
  if (kind_ != Kind::clock && !lacks_clock) return;
  std::vector<std::size_t> candidates;
  for (std::size_t column = 0; column < grid_.columns(); ++column) {
    const std::optional<Moment> first = parse_moment(grid_.text(0, column));
    const bool fits = lacks_clock ? names_clock(grid_.headings[column]) && first && first->is_clock
                                  : names_date(grid_.headings[column]) &&
                                        ((first && first->date) || compact_date(grid_.text(0, column)));
    if (fits && column != column_) candidates.push_back(column);
  }
  if (candidates.size() != 1) return;
  const std::size_t column = candidates[0];
  const Cells cells = read(column);
  const std::vector<double>& clock = lacks_clock ? cells.seconds : values_;
  // Beyond a day they are times since a start, and need no date.
  if (std::ranges::any_of(clock, [](double seconds) { return seconds < 0 || seconds > 86400; })) return;
  if (!lacks_clock) take_days(cells);
  for (std::size_t row = 0; row < grid_.rows(); ++row) {
    if (std::isnan(values_[row]) != std::isnan(cells.seconds[row]))
      fail("{}: a date needs its time, and a time its date",
           grid_.where(row, std::isnan(values_[row]) ? column_ : column));
    // The dates may have clock times of their own, which the other column repeats.
    values_[row] = clock[row];
  }
  kind_ = Kind::dates;
  partner_ = column;
  note_ = fmt::format("the columns '{}' and '{}' are read together", grid_.headings[column_].text,
                      grid_.headings[column].text);
}

std::optional<DateTime> TimeColumn::earliest() const {
  std::optional<DateTime> earliest;
  for (std::size_t row = 0; row < days_.size(); ++row) {
    if (!std::isnan(values_[row])) earliest = earlier_of(earliest, DateTime{days_[row], values_[row]});
  }
  return earliest;
}

std::vector<double> TimeColumn::values(const DateTime& origin) const {
  std::vector<double> values = values_;
  if (kind_ == Kind::numbers) return values;
  const double unit = *seconds_in(name(*unit_));
  for (std::size_t row = 0; row < values.size(); ++row) {
    // Rounding to a nanosecond undoes that of the subtraction.
    if (kind_ == Kind::dates)
      values[row] = std::round(1e9 * DateTime{days_[row], values[row]}.seconds_after(origin)) / 1e9;
    values[row] /= unit;
  }
  return values;
}

std::optional<std::size_t> TimeColumn::changing_day(std::span<const std::size_t> rows) const {
  for (std::size_t column = 0; column < grid_.columns() && !rows.empty(); ++column) {
    const std::string_view first = grid_.text(rows[0], column);
    const std::optional<Moment> moment = parse_moment(first);
    const bool is_day =
        names_date(grid_.headings[column]) || (moment && moment->date && moment->seconds == 0);
    const bool is_half_day = folded(first) == "am" || folded(first) == "pm";
    if (column == column_ || column == partner_ || !(is_half_day || (is_day && kind_ != Kind::dates)))
      continue;
    const auto differs = [&](std::size_t row) {
      return !grid_.text(row, column).empty() && grid_.text(row, column) != first;
    };
    if (std::ranges::any_of(rows, differs)) return column;
  }
  return std::nullopt;
}

std::string TimeColumn::check_series(std::span<const std::size_t> rows) const {
  constexpr double hour = 3600;
  const auto any_above = [&](double most) {
    return std::ranges::any_of(rows, [&](std::size_t row) { return values_[row] > most; });
  };
  if (kind_ == Kind::numbers) {
    // They could be hours of the day, or times such as 0930.
    const std::optional<std::size_t> day = any_above(2400) ? std::nullopt : changing_day(rows);
    if (!day || rows.size() < 2 || grid_.text(rows[0], *day) != grid_.text(rows[1], *day)) return "";
    return fmt::format("column '{}': it has no part in the times, which are those of '{}' alone",
                       grid_.headings[*day].text, grid_.headings[column_].text);
  }
  if (kind_ == Kind::durations || (kind_ == Kind::dates && !partner_) || any_above(24 * hour)) return "";
  if (const std::optional<std::size_t> day = changing_day(rows))
    fail(
        "{}: this column changes within a series, so the clock times of '{}' do not say all; write whole "
        "dates such as 2024-03-12 14:30, or add the columns up with --time",
        grid_.where(rows[0], *day), grid_.headings[column_].text);
  // A clock comes round after a day, and minutes with seconds after an hour.
  const double period = any_above(hour) ? 24 * hour : hour;
  for (std::size_t i = 1; i < rows.size() && kind_ == Kind::clock; ++i) {
    const double now = values_[rows[i]], before = values_[rows[i - 1]], first = values_[rows[0]];
    if (before - now > period / 4 && (now < first || (now == first && first > period / 5)))
      fail("{}: '{}' after '{}' may be {}; write whole dates, or count on, as in 25:30",
           grid_.where(rows[i], column_), grid_.text(rows[i], column_), grid_.text(rows[i - 1], column_),
           period > hour ? "on the next day" : "in the next hour");
    if (now < before) break;  // The rows are not in order.
  }
  return "";
}

}  // namespace costate::detail
