#include "src/io/table/moments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <map>
#include <vector>

#include "src/io/table/cells.hpp"

namespace costate::detail {
namespace {

constexpr double minute = 60, hour = 3600, day = 86400;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_letter(char letter) { return letter >= 'a' && letter <= 'z'; }

/// Goes through a text in lower case. Whatever fails to take something leaves the place as it was.
struct Cursor {
  bool take(std::initializer_list<std::string_view> texts) {
    const auto* found =
        std::ranges::find_if(texts, [&](std::string_view text) { return rest.starts_with(text); });
    if (found != texts.end()) rest.remove_prefix(found->size());
    return found != texts.end();
  }
  void skip_blanks() {
    while (take({" ", "\u00A0", "\u202F"})) continue;
  }
  std::string_view take_while(bool (*test)(char)) {
    const std::string_view taken = rest.substr(0, std::ranges::find_if_not(rest, test) - rest.begin());
    rest.remove_prefix(taken.size());
    return taken;
  }
  std::string_view digits() { return take_while(is_digit); }
  std::string_view word() { return take_while(is_letter); }
  /// A decimal mark and digits, or else zero.
  double fraction() {
    if (rest.size() < 2 || !is_digit(rest[1]) || !take({".", ","})) return 0;
    return cell_number("0." + std::string(digits()), '.').value_or(0);
  }

  std::string_view rest;
};

double whole(std::string_view digits) { return cell_number(digits, '.').value_or(0); }

/// The number, from 1, of the name that a word of three letters or more begins.
int number_in(std::initializer_list<std::string_view> names, std::string_view word) {
  const auto* found =
      std::ranges::find_if(names, [&](std::string_view name) { return name.starts_with(word); });
  return word.size() < 3 || found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

int month_named(std::string_view word) {
  return number_in({"january", "february", "march", "april", "may", "june", "july", "august", "september",
                    "october", "november", "december"},
                   word);
}

bool is_weekday(std::string_view word) {
  return number_in({"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}, word) > 0;
}

/// "10:30", "36:15:00.5", "1:30.25" or "9 pm". After a date, "09.30.00", "09-30-00" and "9h30" are clear too.
bool take_clock(Cursor& at, Moment& moment, bool follows_date = false) {
  Cursor next = at;
  std::vector<double> parts;
  do {
    const std::string_view digits = next.digits();
    if (digits.empty() || digits.size() > 9 || (!parts.empty() && (digits.size() > 2 || whole(digits) >= 60)))
      return false;
    parts.push_back(whole(digits));
  } while (parts.size() < 3 &&
           (next.take({":"}) ||
            (follows_date && (parts.size() == 1 || at.rest[at.rest.find_first_not_of("0123456789")] != ':') &&
             next.take({".", "-", "h"}))));
  const std::size_t before_fraction = next.rest.size();
  parts.back() +=
      follows_date && parts.size() == 3 && next.take({":"}) ? whole(next.digits()) / 1000 : next.fraction();
  const bool has_fraction = next.rest.size() < before_fraction;

  Cursor after = next;
  after.skip_blanks();
  const bool is_pm = after.take({"pm", "p.m."}), has_half = is_pm || after.take({"am", "a.m."});
  if (has_half) {
    if (parts[0] > 12 || (has_fraction && parts.size() < 3)) return false;
    parts[0] = (parts[0] == 12 ? 0 : parts[0]) + (is_pm ? 12 : 0);
    next = after;
  } else if (parts.size() == 1) {
    return false;
  }
  if (parts.size() == 2 && has_fraction) parts.insert(parts.begin(), 0);  // A stopwatch.
  moment.has_two_parts = parts.size() == 2 && !has_half;
  parts.resize(3);
  moment.seconds += parts[0] * hour + parts[1] * minute + parts[2];
  moment.is_clock = true;
  at = next;
  return true;
}

/// "Z", "+01:00", "UTC-5" or "CET".
void take_zone(Cursor& at, Moment& moment) {
  at.skip_blanks();
  const std::string_view name = at.word();
  moment.zone = name == "z" || name == "utc" || name == "gmt" ? "UTC" : name;
  const double sign = at.take({"+"}) ? 1 : at.take({"-"}) ? -1 : 0;
  if (sign == 0) return;
  std::string digits(at.digits());
  if (at.take({":"})) digits += at.digits();
  if (digits.size() <= 2) digits += "00";
  moment.seconds -= sign * (whole(digits.substr(0, digits.size() - 2)) * hour +
                            whole(digits.substr(digits.size() - 2)) * minute);
  moment.zone = "UTC";
}

/// A number of a date, or the name of its month.
struct Field {
  int value;
  std::size_t digits;  ///< Zero for a name.
};

std::optional<WrittenDate> date_from(std::vector<Field> fields, bool dotted) {
  using Form = WrittenDate::Form;
  if (fields.size() == 2 && (fields[0].digits == 4) != (fields[1].digits == 4)) {  // A month.
    if (fields[1].digits == 4) std::swap(fields[0], fields[1]);
    fields.push_back({1, 1});
  }
  if (fields.size() != 3 || fields[2].digits == 0) return std::nullopt;
  if (fields[0].digits == 0) {  // "March 5, 2024"
    if (fields[1].digits == 0) return std::nullopt;
    const int year =
        fields[2].digits == 4 ? fields[2].value : fields[2].value + (fields[2].value < 69 ? 2000 : 1900);
    return WrittenDate{{year, fields[0].value, fields[1].value}};
  }
  const std::array<int, 3> values{fields[0].value, fields[1].value, fields[2].value};
  if (fields[0].digits == 4) return WrittenDate{values};
  if (fields[2].digits == 4 && fields[1].digits == 0) return WrittenDate{{values[2], values[1], values[0]}};
  if (fields[2].digits == 1) return std::nullopt;
  return WrittenDate{values,
                     fields[2].digits == 4   ? Form::year_last
                     : fields[1].digits == 0 ? Form::named_month
                                             : Form::short_year,
                     dotted};
}

/// The fields of a date, with a time of day before, among or after them.
std::optional<Moment> parse_date(Cursor at) {
  Moment moment;
  std::vector<Field> fields;
  bool dotted = false;
  for (const char* start = at.rest.data(); !at.rest.empty();) {
    const bool is_apart = at.rest.data() == start || *(at.rest.data() - 1) == ' ';
    if (!moment.is_clock && (fields.size() == 3 || is_apart) && take_clock(at, moment, fields.size() == 3)) {
      if (moment.seconds > day) return std::nullopt;
      take_zone(at, moment);
    } else if (const std::string_view digits = at.digits(); !digits.empty()) {
      if (digits.size() > 4 || digits.size() == 3) return std::nullopt;
      fields.push_back({static_cast<int>(whole(digits)), digits.size()});
      dotted = dotted || (fields.size() == 1 && at.rest.starts_with('.'));
      at.take({"st", "nd", "rd", "th"});
    } else if (const std::string_view word = at.word(); month_named(word) > 0) {
      fields.push_back({month_named(word), 0});
    } else if (word.empty()
                   ? !at.take({" ", "-", "/", ".", ",", ":", "_", "\u00A0", "\u5E74", "\u6708", "\u65E5"})
                   : !is_weekday(word) && word != "t" && word != "at" && word != "of") {
      return std::nullopt;
    }
  }
  moment.date = date_from(std::move(fields), dotted);
  moment.is_clock = moment.has_two_parts = false;
  return moment.date ? std::optional(moment) : std::nullopt;
}

/// "1 h 30 min", "2 days 03:00:00", "PT1H30M", "1.02:00:00", "Day 3", or a clock alone.
std::optional<Moment> parse_duration(Cursor at) {
  Moment moment;
  const double sign = at.take({"-", "\u2212"}) ? -1 : 1;
  at.take({"+"});
  if (Cursor next = at; const std::optional<double> unit = seconds_in(next.word())) {
    next.skip_blanks();
    const std::optional<double> count = cell_number(next.rest, '.');
    return count ? std::optional(Moment{.seconds = *count * *unit}) : std::nullopt;
  }
  bool in_iso_days = at.take({"p"});
  double total = 0, last_unit = 0;
  for (Cursor next = at; !at.rest.empty(); next = at) {
    if (next.take({"t"})) in_iso_days = false;
    const std::string_view digits = next.digits();
    if (digits.empty() || digits.size() > 12) break;
    if (Cursor clock = next;
        last_unit == 0 && clock.take({"."}) && take_clock(clock, moment) && clock.rest.empty())
      return Moment{.seconds = sign * (whole(digits) * day + moment.seconds)};
    const double count = whole(digits) + next.fraction();
    next.skip_blanks();
    const std::string_view word = next.take({"\u00B5s", "\u03BCs"}) ? "us" : next.word();
    // In "P1DT2H" the T runs into the unit before it, and an M before the T is a month.
    const bool ends_days = in_iso_days && word.size() == 2 && word[1] == 't';
    std::optional<double> unit = in_iso_days && word.starts_with('m')
                                     ? std::nullopt
                                     : seconds_in(word.substr(0, ends_days ? 1 : word.size()));
    if (word.empty() && next.rest.empty() && last_unit == hour) unit = minute;  // "1h30"
    if (!unit || (last_unit > 0 && *unit >= last_unit)) break;
    in_iso_days = in_iso_days && !ends_days;
    total += count * (last_unit = *unit);
    next.take({",", "."});
    next.skip_blanks();
    at = next;
  }
  if (at.rest.empty()) return last_unit > 0 ? std::optional(Moment{.seconds = sign * total}) : std::nullopt;
  moment = {};
  at.take({"+"});
  if ((last_unit > 0 && last_unit < day) || !take_clock(at, moment)) return std::nullopt;
  at.skip_blanks();
  if (at.take({"hrs", "h", "uhr"})) moment.has_two_parts = false;
  if (!at.rest.empty()) return std::nullopt;
  // In Python's "-1 day, 23:00:00" the sign belongs to the days alone.
  if (last_unit > 0) return Moment{.seconds = sign * total + moment.seconds};
  moment.seconds *= sign;
  return moment;
}

/// In lower case and without MATLAB's quotes, with English months, and with separators in 20240305T101500.
std::string normalised(std::string_view text) {
  if (text.size() > 2 && text.starts_with('\'') && text.ends_with('\''))
    text = text.substr(1, text.size() - 2);
  std::string lower(text);
  for (char& letter : lower)
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  if (const std::size_t digits = Cursor{lower}.digits().size(); digits == 8 && lower.size() > 9) {
    if (Cursor{std::string_view(lower).substr(9)}.digits().size() == 6) lower.insert(13, ":").insert(11, ":");
    lower.insert(6, "-").insert(4, "-");
  }
  // German, French and Spanish, where they do not begin the English name.
  static const std::map<std::string, std::string, std::less<>> months{
      {"janv", "jan"},      {"janvier", "jan"},      {"ene", "jan"},      {"enero", "jan"},
      {"f\u00E9vr", "feb"}, {"f\u00E9vrier", "feb"}, {"febrero", "feb"},  {"m\u00E4r", "mar"},
      {"m\u00E4rz", "mar"}, {"mrz", "mar"},          {"mars", "mar"},     {"marzo", "mar"},
      {"avr", "apr"},       {"avril", "apr"},        {"abr", "apr"},      {"abril", "apr"},
      {"mai", "may"},       {"mayo", "may"},         {"juni", "jun"},     {"juin", "jun"},
      {"junio", "jun"},     {"juli", "jul"},         {"juil", "jul"},     {"juillet", "jul"},
      {"julio", "jul"},     {"ao\u00FBt", "aug"},    {"ago", "aug"},      {"agosto", "aug"},
      {"septembre", "sep"}, {"septiembre", "sep"},   {"okt", "oct"},      {"oktober", "oct"},
      {"octobre", "oct"},   {"octubre", "oct"},      {"novembre", "nov"}, {"noviembre", "nov"},
      {"dez", "dec"},       {"dezember", "dec"},     {"d\u00E9c", "dec"}, {"d\u00E9cembre", "dec"},
      {"dic", "dec"},       {"diciembre", "dec"}};
  const std::size_t first = std::min(lower.find_first_not_of("0123456789 .-/"), lower.size());
  const std::size_t size = std::min(lower.find_first_of("0123456789 .-/", first), lower.size()) - first;
  if (const auto month = months.find(std::string_view(lower).substr(first, size)); month != months.end())
    lower.replace(first, size, month->second);
  return lower;
}

}  // namespace

std::optional<Moment> parse_moment(std::string_view text) {
  if (text.size() > 64 || std::ranges::none_of(text, is_digit) || spells_number(text)) return std::nullopt;
  const std::string lower = normalised(text);
  const std::optional<Moment> duration = parse_duration({lower});
  return duration ? duration : parse_date({lower});
}

std::string clock_text(double seconds) {
  const auto microseconds = std::llround(std::abs(seconds) * 1e6), whole = microseconds / 1'000'000;
  std::string text = fmt::format("{}{:02}:{:02}:{:02}.{:06}", seconds < 0 ? "-" : "", whole / 3600,
                                 whole / 60 % 60, whole % 60, microseconds % 1'000'000);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

std::optional<double> seconds_in(std::string_view unit) {
  const std::string word = folded(unit);
  const auto is = [&](std::initializer_list<std::string_view> spellings) {
    return std::ranges::count(spellings, word) > 0;
  };
  if (is({"us", "\u00B5s", "\u03BCs"})) return 1e-6;
  if (is({"ms", "msec"})) return 1e-3;
  if (is({"s", "sec", "secs", "second", "seconds"})) return 1;
  if (is({"m", "min", "mins", "minute", "minutes"})) return minute;
  if (is({"h", "hr", "hrs", "hour", "hours"})) return hour;
  if (is({"d", "day", "days"})) return day;
  if (is({"w", "wk", "wks", "week", "weeks"})) return 7 * day;
  if (is({"y", "yr", "yrs", "year", "years"})) return 365.25 * day;
  return std::nullopt;
}

}  // namespace costate::detail
