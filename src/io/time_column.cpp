#include "src/io/time_column.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "src/device/fail.hpp"
#include "src/io/cells.hpp"
#include "src/io/moments.hpp"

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

/// The dates of a column in one order of their fields.
struct Reading {
  std::vector<int> days;  ///< It ends before the first date that does not exist.

  int span() const { return std::ranges::max(days) - std::ranges::min(days); }
};

Reading read_in(const std::vector<WrittenDate>& dates, DateOrder order) {
  Reading reading;
  for (const WrittenDate& date : dates) {
    const std::optional<int> day = day_of(date, order);
    if (!day) break;
    reading.days.push_back(*day);
  }
  return reading;
}

/// 20240305, which only a unit of time marks as a date.
std::optional<Moment> compact_date(std::string_view text) {
  if (text.size() != 8 || text.find_first_not_of("0123456789") != std::string_view::npos || text < "18" ||
      text > "22")
    return std::nullopt;
  const std::optional<Moment> moment =
      parse_moment(fmt::format("{}-{}-{}", text.substr(0, 4), text.substr(4, 2), text.substr(6)));
  return moment && day_of(*moment->date, DateOrder::automatic) ? moment : std::nullopt;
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
  for (std::size_t row = 0; row < grid_.rows(); ++row) {
    const double value = grid_.needed_number(row, column_);
    values_.push_back(converts ? value * *own / *seconds_in(name(*unit_)) : value);
  }
}

void TimeColumn::settle_two_parts(const Cells& cells) {
  note_ = "the times count from 0:00";
  if (cells.two_part_rows.empty()) return;
  const std::string heading = folded(grid_.headings[column_].text),
                    unit = folded(grid_.headings[column_].unit);
  const auto says = [&](std::string_view words) {
    return heading.find(words) != std::string::npos || unit.find(words) != std::string::npos;
  };
  const bool in_hours = says("h:m") || seconds_in(unit) == 3600.0;
  const bool in_minutes = !in_hours && (says("m:s") || says("min:s") || seconds_in(unit) == 60.0);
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
  std::optional<Reading> found;
  std::size_t farthest = 0;
  for (const DateOrder order : orders) {
    const Reading reading = read_in(cells.dates, order);
    farthest = std::max(farthest, reading.days.size());
    if (reading.days.size() < cells.dates.size()) continue;
    if (!found) found = reading;
    // Most dates with short years could begin with the year. That counts only if it brings them closer
    // together.
    if (reading.days == found->days || (order == DateOrder::year_month_day && reading.span() > found->span()))
      continue;
    refuse(std::ranges::mismatch(reading.days, found->days).in1 - reading.days.begin(),
           "leaves the order of day, month and year in doubt; give it with the option 'date_order'");
  }
  if (!found)
    refuse(farthest, farthest == 0 ? "is no date"
                                   : "is no date in the order of day and month that the rows above have");
  if (has_short_years && found->span() > 50 * 365)
    refuse(std::ranges::max_element(found->days) - found->days.begin(),
           "leaves its century in doubt; write years with four digits");
  days_.assign(grid_.rows(), 0);
  for (std::size_t i = 0; i < cells.dates.size(); ++i) days_[cells.date_rows[i]] = found->days[i];
}

void TimeColumn::take_partner() {
  const bool lacks_clock = kind_ == Kind::dates && std::ranges::none_of(values_, [](double seconds) {
                             return std::abs(seconds) > 0;
                           });
  if (kind_ != Kind::clock && !lacks_clock) return;
  const std::string wanted = lacks_clock ? "time" : "date";
  const auto other = std::ranges::find(grid_.headings, wanted,
                                       [](const Table::Heading& heading) { return folded(heading.name); });
  const auto column = static_cast<std::size_t>(other - grid_.headings.begin());
  if (other == grid_.headings.end() || column == column_) return;
  const Cells cells = read(column);
  if (cells.kind != (lacks_clock ? Kind::clock : Kind::dates)) return;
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
  note_ =
      fmt::format("the columns '{}' and '{}' are read together", grid_.headings[column_].text, other->text);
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

void TimeColumn::check_one_day(std::span<const std::size_t> rows) const {
  if (kind_ != Kind::clock ||
      std::ranges::any_of(rows, [&](std::size_t row) { return values_[row] > 86400; }))
    return;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    const double now = values_[rows[i]], before = values_[rows[i - 1]];
    if (now < values_[rows[0]] && before - now > 6 * 3600)
      fail(
          "{}: '{}' after '{}' may be on the next day; add a column 'date', or count the hours on, as in "
          "25:30",
          grid_.where(rows[i], column_), grid_.text(rows[i], column_), grid_.text(rows[i - 1], column_));
    if (now < before) return;  // The rows are not in order.
  }
}

}  // namespace costate::detail
