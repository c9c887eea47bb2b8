// Tables of measurements, read as people and spreadsheets save them.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace costate {

namespace detail {
struct CellGrid;
}

/// Of the fields of a date such as 01/02/03.
enum class DateOrder { automatic, day_month_year, month_day_year, year_month_day };

/// A year has 365.25 days.
enum class TimeUnit { second, minute, hour, day, year };

/// Settles what a file leaves open. What is zero or empty is found from the file.
struct TableOptions {
  char separator = 0;  ///< ',', ';', a tab, '|', or ' ' for runs of blanks.
  char decimal = 0;    ///< '.' or ','.
  DateOrder date_order = DateOrder::automatic;
  std::string sheet{};  ///< Of a workbook.
};

/// Rows of cells under a header. A cell is a number, text or missing. Copies are cheap.
///
/// The file is an .xlsx workbook, or text in UTF-8, UTF-16 or Windows-1252 with any line end. Titles above
/// the header, a row of units below it, comments, summaries of other rows and empty rows are no rows of the
/// table. Every error names the file and the line. docs/reference/tables.md states the rules, and the limits
/// on its size.
class Table {
 public:
  static Table load(const std::string& path, const TableOptions& options = {});
  /// The same from a file's bytes. `name` stands for them in messages.
  static Table parse(std::string_view bytes, std::string name = "table", const TableOptions& options = {});

  /// The path or the name.
  const std::string& name() const&;
  std::string name() const&& { return name(); }
  std::size_t rows() const;
  std::size_t columns() const;

  struct Heading {
    std::string text;  ///< As written: "Time (h)".
    std::string name;  ///< Without the unit: "Time".
    std::string unit;  ///< From brackets, or from the row of units: "h".
  };
  const Heading& heading(std::size_t column) const&;
  Heading heading(std::size_t column) const&& { return heading(column); }
  /// The column with this text, or else this name, or else this name in another case unless it is one letter.
  /// Throws if that leaves several.
  std::optional<std::size_t> find(std::string_view name) const;
  /// The same, but it throws and lists the columns if there is none.
  std::size_t column(std::string_view name) const;

  /// Without its quotes and the blanks around it.
  std::string_view text(std::size_t row, std::size_t column) const&;
  std::string text(std::size_t row, std::size_t column) const&& { return std::string(text(row, column)); }
  /// Empty, or NA or one of its spellings.
  bool is_missing(std::size_t row, std::size_t column) const;
  /// Finite, or NaN if the cell is missing. Throws for text, and for a number that can be read in two ways.
  double number(std::size_t row, std::size_t column) const;
  /// That for each row of the named column.
  std::vector<double> numbers(std::string_view name) const;
  /// A column of dates, clock times or durations, in this unit. Dates count from the earliest, and clock
  /// times from 0:00. Numbers are converted if the heading gives them another unit of time. NaN where a cell
  /// is missing.
  std::vector<double> times(std::string_view name, TimeUnit unit) const;

  /// The line on which a row starts, counted from 1.
  std::size_t line(std::size_t row) const;
  /// What a user should know of how it was read, such as the lines that were taken for a title.
  const std::vector<std::string>& notes() const&;
  std::vector<std::string> notes() const&& { return notes(); }

 private:
  friend struct detail::CellGrid;
  Table(std::string bytes, std::string source, const TableOptions& options);
  std::shared_ptr<const detail::CellGrid> grid_;
};

}  // namespace costate
