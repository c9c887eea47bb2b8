#include "src/io/table/grid.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"

namespace costate::detail {
namespace {

/// The decimal marks that numbers have shown beyond doubt.
struct Marks {
  bool point = false, comma = false;

  char only() const { return point == comma ? 0 : point ? '.' : ','; }
};

}  // namespace

std::string_view CellGrid::text(std::size_t row, std::size_t column) const {
  if (row >= rows() || column >= columns())
    fail("{} has {} rows and {} columns, so no cell ({}, {})", source, rows(), columns(), row, column);
  const std::size_t cell = row * columns() + column;
  return std::string_view(characters).substr(ends[cell], ends[cell + 1] - ends[cell]);
}

std::string CellGrid::where(std::size_t row, std::size_t column) const {
  return fmt::format("{}, line {}, column '{}'", source, lines.at(row), excerpt(headings.at(column).text));
}

CellGrid::Readings CellGrid::readings(std::size_t row, std::size_t column) const {
  const std::string_view cell = text(row, column);
  const char fixed = !stored_numbers.empty() && stored_numbers[row * columns() + column] ? '.' : decimal;
  return {fixed == ',' ? std::nullopt : cell_number(cell, '.'),
          fixed == '.' ? std::nullopt : cell_number(cell, ',')};
}

std::optional<double> CellGrid::number(std::size_t row, std::size_t column) const {
  const auto [point, comma] = readings(row, column);
  if (!point || !comma || *point == *comma) return point ? point : comma;
  // Other columns can show that the mark is a decimal one. Only its own can show that it parts thousands.
  char mark = column_decimals[column];
  if (mark == 0 && text(row, column).find(file_decimal) != std::string_view::npos) mark = file_decimal;
  if (mark == 0) return std::nullopt;
  return mark == '.' ? point : comma;
}

double CellGrid::needed_number(std::size_t row, std::size_t column) const {
  if (const std::optional<double> value = number(row, column)) return *value;
  const std::string_view cell = text(row, column);
  if (spells_missing(cell)) return NAN;
  const auto [point, comma] = readings(row, column);
  if (!point)
    fail("{}: '{}' is not a number; leave the cell empty or write NA if it is missing", where(row, column),
         excerpt(cell));
  fail("{}: '{}' is {} with a decimal point and {} with a decimal comma; say which with the option 'decimal'",
       where(row, column), cell, *point, *comma);
}

void CellGrid::find_decimals(char separator) {
  // Semicolons are the separator of countries that write a thousand as 1.000.
  if (decimal == 0 && separator != ';' && characters.find(',') == std::string::npos) decimal = '.';
  if (decimal != 0) return;
  std::vector<Marks> shown(columns());
  Marks file;
  for (std::size_t row = 0; row < rows(); ++row) {
    for (std::size_t i = 0; i < columns(); ++i) {
      if (!stored_numbers.empty() && stored_numbers[row * columns() + i]) continue;
      const auto [point, comma] = readings(row, i);
      if (point.has_value() == comma.has_value()) continue;
      for (Marks* marks : {&shown[i], &file}) (point ? marks->point : marks->comma) = true;
    }
  }
  for (const Marks& marks : shown) column_decimals.push_back(marks.only());
  file_decimal = file.point || file.comma || separator == ';' ? file.only() : '.';
}

void CellGrid::erase_rows(const std::vector<bool>& goes) {
  const std::size_t width = columns();
  std::size_t kept = 0;
  std::uint32_t begin = 0;  // Of the row, before the move.
  for (std::size_t row = 0; row < rows(); ++row) {
    const std::uint32_t end = ends[(row + 1) * width];
    if (!goes[row]) {
      const std::uint32_t to = ends[kept * width];
      std::char_traits<char>::move(characters.data() + to, characters.data() + begin, end - begin);
      for (std::size_t i = 0; i < width; ++i) {
        ends[kept * width + i + 1] = ends[row * width + i + 1] - begin + to;
        if (!stored_numbers.empty()) stored_numbers[kept * width + i] = stored_numbers[row * width + i];
      }
      lines[kept++] = lines[row];
    }
    begin = end;
  }
  lines.resize(kept);
  ends.resize(kept * width + 1);
  characters.resize(ends.back());
}

std::string excerpt(std::string_view text) {
  std::size_t size = std::min<std::size_t>(text.size(), 60);
  while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
  std::string shown(text.substr(0, size));
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' '; }, ' ');
  return size < text.size() ? shown + "..." : shown;
}

bool names_time(const Table::Heading& heading) {
  constexpr std::array<std::string_view, 6> names{"time",      "date",        "datetime",
                                                  "date/time", "dateandtime", "timestamp"};
  return heading.name == "t" || std::ranges::count(names, folded(heading.name)) > 0;
}

}  // namespace costate::detail
