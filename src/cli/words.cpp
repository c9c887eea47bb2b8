#include "src/cli/words.hpp"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"

namespace costate::cli {
namespace {

using detail::fail;

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;
       text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

double parse_number(std::string_view option, std::string_view text) {
  const std::optional<double> value = detail::cell_number(detail::trimmed(text), '.');
  if (!value) fail("{}: '{}' is not a finite number", option, text);
  return *value;
}

void append_range(std::string_view option, std::vector<double>& times, std::string_view text) {
  const std::vector<std::string_view> parts = split(text, ':');
  if (parts.size() != 3)
    fail("{}: write a range as start:step:end, such as 0:0.1:10, not '{}'", option, text);
  const double start = parse_number(option, parts[0]), step = parse_number(option, parts[1]),
               end = parse_number(option, parts[2]);
  const double steps = std::floor((end - start) / step + 1e-7);
  if (step == 0 || !(steps >= (start == end ? 0 : 1)))
    fail("{}: steps of {} do not lead from {} to {}; a range is start:step:end", option, step, start, end);
  if (steps + static_cast<double>(times.size()) >= max_times)
    fail("{}: '{}' gives {:.3g} times, and the limit is {}", option, text, steps + 1, max_times);
  // Each time is rounded to the decimal number that was meant, so that 3 * 0.1 meets an event at 0.3.
  const double largest = std::max({std::abs(start), std::abs(end), std::abs(step)});
  const int decimals = std::max(0, 14 - static_cast<int>(std::floor(std::log10(largest))));
  for (int i = 0; i <= steps; ++i)
    times.push_back(parse_number(option, fmt::format("{:.{}f}", start + i * step, decimals)) + 0.0);
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

}  // namespace

std::pair<std::string, std::string> parse_assignment(std::string_view option, std::string_view text) {
  const std::size_t at = text.find('=');
  if (at == 0 || at == std::string_view::npos || at + 1 == text.size())
    fail("{}: '{}' needs a name, '=' and a value", option, text);
  return {std::string(detail::trimmed(text.substr(0, at))), std::string(text.substr(at + 1))};
}

std::vector<double> parse_numbers(std::string_view option, std::string_view text) {
  std::vector<double> numbers;
  for (const std::string_view part : split(text, ',')) numbers.push_back(parse_number(option, part));
  return numbers;
}

std::vector<double> parse_times(std::string_view option, std::string_view text) {
  std::vector<double> times;
  for (const std::string_view part : split(text, ',')) {
    if (part.find(':') == std::string_view::npos) {
      times.push_back(detail::spells_infinity(part) ? HUGE_VAL : parse_number(option, part));
    } else {
      append_range(option, times, part);
    }
  }
  return times;
}

std::string entry_name(std::string_view name, std::size_t index, std::size_t size) {
  return size == 1 ? std::string(name) : fmt::format("{}[{}]", name, index);
}

std::string shell_line(const std::vector<std::string>& words) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("-_./:,=+@").find(letter) != std::string_view::npos;
  };
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    line += !word.empty() && std::ranges::all_of(word, is_plain) ? word
                                                                 : "'" + replaced(word, "'", R"('\'')") + "'";
  }
  return line;
}

std::string csv_text(std::string_view text) {
  const bool is_formula =
      detail::trimmed(text).find_first_of("=+-@\r\n") == 0 && !detail::cell_number(text, '.');
  std::string cell = (is_formula ? "'" : "") + std::string(text);
  if (cell.find_first_of(",;\t\"\r\n#") == std::string::npos) return cell;
  return '"' + replaced(cell, "\"", "\"\"") + '"';
}

std::string csv_number(double value) { return std::isnan(value) ? "" : fmt::format("{}", value); }

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
}

void say(std::string_view line) {
  std::fwrite(line.data(), 1, line.size(), stderr);
  if (!line.ends_with('\n')) std::fputc('\n', stderr);
}

std::string in_terms_of_options(std::string message) {
  for (const auto& [field, option] : {std::pair("Options::max_steps", "--max-steps"),
                                      {"Options::max_backward_steps", "--max-steps"},
                                      {"Options::skip_beyond_stop", "--skip-beyond-stop"},
                                      {"Options::fixed_step", "--fixed-step"},
                                      {"Options::rtol is 0, so atol", "--rtol is 0, so --atol"},
                                      {"than max_step", "than --max-step"},
                                      {"use esdirk or bdf", "use --method esdirk or bdf"},
                                      {"the option 'decimal'", "--decimal . or --decimal ,"},
                                      {"WeightOptions::names", "--weight-names"},
                                      {"the option 'date_order'", "--date-order dmy, mdy or ymd"},
                                      {"Sensitivity::automatic", "--sensitivity auto"},
                                      {"Sensitivity::", "--sensitivity "},
                                      {"Device::automatic()", "--device auto"},
                                      {"Device::automatic", "--device auto"}})
    message = replaced(std::move(message), field, option);
  return message;
}

}  // namespace costate::cli
