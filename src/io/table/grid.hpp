// The cells of a table, as text, and how to read a number from one.
#pragma once

#include <costate/table.hpp>
#include <cstdint>

namespace costate::detail {

struct CellGrid {
  static const CellGrid& of(const Table& table) { return *table.grid_; }

  std::size_t rows() const { return lines.size(); }
  std::size_t columns() const { return headings.size(); }

  std::string_view text(std::size_t row, std::size_t column) const;
  /// For messages: "data.csv, line 7, column 'conc'".
  std::string where(std::size_t row, std::size_t column) const;

  /// The cell's value with a decimal point and with a decimal comma, as far as the table allows these.
  struct Readings {
    std::optional<double> point, comma;
  };
  Readings readings(std::size_t row, std::size_t column) const;
  /// Nothing if it is no number, or if the decimal mark is in doubt.
  std::optional<double> number(std::size_t row, std::size_t column) const;
  /// Table::number
  double needed_number(std::size_t row, std::size_t column) const;

  /// Looks through all cells for those that show which mark is the decimal one.
  void find_decimals(char separator);
  /// `goes` has an entry for each row.
  void erase_rows(const std::vector<bool>& goes);

  std::string source;
  std::vector<Table::Heading> headings;
  std::vector<std::string> notes;
  std::string characters;              ///< Of all cells, row after row.
  std::vector<std::uint32_t> ends{0};  ///< Of each cell in them, after the start of the first.
  std::vector<std::uint32_t> lines;
  /// For each cell of a workbook, whether it is stored as a number. Such a cell has a decimal point.
  std::vector<bool> stored_numbers;
  DateOrder date_order = DateOrder::automatic;
  char decimal = 0;  ///< Zero if cells may differ.
  /// For each column, the mark that makes "1.234" or "1,234" a fraction; or zero if that is in doubt.
  std::vector<char> column_decimals;
  char file_decimal = 0;
};

/// Short and on one line, for a message.
std::string excerpt(std::string_view text);

/// Whether a heading's name is one that the time goes by: "t", "time", "date", "timestamp" and their like.
bool names_time(const Table::Heading& heading);

}  // namespace costate::detail
