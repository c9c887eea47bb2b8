// Reading the values of options, and writing text for shells and spreadsheets.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace costate::cli {

inline constexpr std::size_t max_times = 2'000'000;

/// "NAME=VALUE". `option` is for messages.
std::pair<std::string, std::string> parse_assignment(std::string_view option, std::string_view text);
/// "1,2,5"
std::vector<double> parse_numbers(std::string_view option, std::string_view text);
/// The same, where each entry may be "start:step:end".
std::vector<double> parse_times(std::string_view option, std::string_view text);

/// The name of a scalar, or "name[index]".
std::string entry_name(std::string_view name, std::size_t index, std::size_t size);
/// A command line that a POSIX shell reads as these words.
std::string shell_line(const std::vector<std::string>& words);
/// A cell that a spreadsheet does not take for a formula.
std::string csv_text(std::string_view text);
/// All its digits, or nothing for NaN.
std::string csv_number(double value);

/// Writes to standard output, and throws if that fails.
void print(std::string_view text);
/// Writes a line to standard error.
void say(std::string_view line);
/// A message of the library, with the command's options in place of the fields of Options.
std::string in_terms_of_options(std::string message);

}  // namespace costate::cli
