#include "src/io/table/cells.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <initializer_list>

namespace costate::detail {
namespace {

constexpr std::string_view no_break_space = "\u00A0", narrow_space = "\u202F", minus_sign = "\u2212";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; }

/// Removes whichever of them the text starts with.
bool skip(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (!text.starts_with(prefix)) continue;
    text.remove_prefix(prefix.size());
    return true;
  }
  return false;
}

/// Moves the leading digits to `plain`, and returns their count.
std::size_t take_digits(std::string_view& text, std::string& plain) {
  const auto count = static_cast<std::size_t>(std::ranges::find_if_not(text, is_digit) - text.begin());
  plain += text.substr(0, count);
  text.remove_prefix(count);
  return count;
}

std::optional<double> plain_number(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  while (skip(text, {" ", "\t", no_break_space})) continue;
  while (text.ends_with(' ') || text.ends_with('\t') || text.ends_with(no_break_space))
    text.remove_suffix(text.ends_with(no_break_space) ? no_break_space.size() : 1);
  return text;
}

std::string folded(std::string_view text) {
  std::string result;
  for (const char letter : text)
    if (letter != ' ' && letter != '_' && letter != '-') result += lower(letter);
  return result;
}

bool spells_infinity(std::string_view text) {
  text = trimmed(text);
  skip(text, {"+"});
  return text == "\u221E" || (text.size() == 3 && folded(text) == "inf") ||
         (text.size() == 8 && folded(text) == "infinity");
}

std::optional<double> cell_number(std::string_view text, char decimal) {
  if (decimal == '.')
    if (const std::optional<double> value = plain_number(text)) return value;
  std::string plain;
  if (!skip(text, {"+"}) && skip(text, {"-", minus_sign})) plain += '-';
  const bool zero_first = text.starts_with('0');
  const std::size_t leading = take_digits(text, plain);
  bool grouped = false;
  while (skip(text, {decimal == '.' ? "," : ".", " ", "'", no_break_space, narrow_space})) {
    if (zero_first || leading == 0 || leading > 3 || take_digits(text, plain) != 3) return std::nullopt;
    grouped = true;
  }
  const std::size_t decimals = skip(text, {{&decimal, 1}}) ? take_digits(text, plain += '.') : 0;
  // Fortran leaves out the E before an exponent of three digits. With few decimals that is more likely a
  // range.
  if (leading <= 1 && decimals >= 3 && text.size() == 4 && (text[0] == '+' || text[0] == '-') &&
      text[1] != '0')
    return plain_number(plain + 'e' + std::string(text));
  // Fortran writes the exponent of a double after a D, and with its sign.
  const bool fortran = text.size() > 1 && lower(text[0]) == 'd' && !is_digit(text[1]);
  if (!grouped && skip(text, {"e", "E", fortran ? text.substr(0, 1) : "e"})) {
    plain += !skip(text, {"+"}) && skip(text, {"-", minus_sign}) ? "e-" : "e";
    take_digits(text, plain);
  }
  return text.empty() ? plain_number(plain) : std::nullopt;
}

bool spells_number(std::string_view text) { return cell_number(text, '.') || cell_number(text, ','); }

bool spells_missing(std::string_view text) {
  if (text.empty()) return true;
  if (text.size() > 7 || is_digit(text[0]) || text == "Na") return false;  // That is sodium.
  static constexpr std::array<std::string_view, 16> spellings{
      "na",   "n/a",  "n.a.",    "#n/a", "#na", "<na>", "nan",    "-nan",
      "null", "none", "missing", ".",    "-",   "--",   "\u2013", "\u2014"};
  return std::ranges::any_of(
      spellings, [&](std::string_view spelling) { return std::ranges::equal(text, spelling, {}, lower); });
}

bool spells_unit(std::string_view text) {
  static constexpr std::array<std::string_view, 26> units{
      "",      "s",  "ms",   "sec",   "seconds", "min", "minutes", "h",  "hr", "hours", "d",  "day", "days",
      "weeks", "yr", "year", "years", "mg",      "kg",  "ml",      "mm", "cm", "nm",    "um", "mv",  "mol"};
  if (text.empty()) return false;
  return text.starts_with('(') || text.starts_with('[') || text.starts_with("\u00B0") || text == "%" ||
         (text.find('/') != std::string_view::npos && text.find_first_of("([") == std::string_view::npos) ||
         std::ranges::find(units, folded(text)) != units.end();
}

}  // namespace costate::detail
