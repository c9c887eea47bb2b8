#include "src/io/table/table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/grid_reader.hpp"
#include "src/io/table/time_column.hpp"
#include "src/io/table/workbook/workbook.hpp"
#include "src/io/text.hpp"

namespace costate {
namespace {

namespace limits = detail::table_limits;

using detail::CellGrid;
using detail::excerpt;
using detail::fail;
using detail::Workbook;

/// Puts the workbook's name before the cause of a failure.
template <class Body>
auto in_workbook(const std::string& source, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    fail("cannot read the workbook '{}': {}", source, error.what());
  }
}

bool has_number(const CellGrid& grid) {
  for (std::size_t row = 0; row < grid.rows(); ++row)
    for (std::size_t column = 0; column < grid.columns(); ++column)
      if (detail::spells_number(grid.text(row, column))) return true;
  return false;
}

/// The sheet that the options name; or the first with a column of times, or else with numbers.
CellGrid read_workbook(std::string_view bytes, const std::string& source, const TableOptions& options) {
  Workbook book = in_workbook(source, [&] { return Workbook(bytes); });
  std::vector<std::string> names;
  std::vector<const Workbook::Sheet*> candidates;
  for (const Workbook::Sheet& sheet : book.sheets()) {
    names.push_back(excerpt(sheet.name));
    if (options.sheet.empty() ? !sheet.is_hidden : sheet.name == options.sheet) candidates.push_back(&sheet);
  }
  if (candidates.empty())
    fail("{} has no sheet '{}'; it has '{}'", source, options.sheet, fmt::join(names, "', '"));

  std::optional<CellGrid> best;
  std::string failure;
  int best_rank = 0;
  for (const Workbook::Sheet* sheet : candidates) {
    const Workbook::Text text = in_workbook(source, [&] { return book.text_of(*sheet); });
    if (text.rows.empty()) continue;
    try {
      CellGrid grid = detail::read_grid(text.rows, source, options, true);
      const int rank = !has_number(grid) ? 1 : std::ranges::any_of(grid.headings, detail::names_time) ? 3 : 2;
      if (rank <= best_rank) continue;
      grid.notes.insert(grid.notes.end(), text.notes.begin(), text.notes.end());
      if (candidates.size() > 1)
        grid.notes.insert(grid.notes.begin(), fmt::format("sheet '{}': read alone, of the sheets '{}'",
                                                          excerpt(sheet->name), fmt::join(names, "', '")));
      best = std::move(grid);
      best_rank = rank;
      if (rank == 3) break;
    } catch (const detail::RowError& error) {
      // It has a table, so passing on to another sheet would hide the fault.
      fail("{} (in the sheet '{}')", error.what(), excerpt(sheet->name));
    } catch (const Error& error) {
      if (failure.empty())
        failure = fmt::format("{} (in the sheet '{}')", error.what(), excerpt(sheet->name));
    }
  }
  if (best_rank < 2 && !failure.empty()) throw Error(failure);
  if (!best) fail("{} is empty", source);
  return std::move(*best);
}

}  // namespace

Table Table::load(const std::string& path, const TableOptions& options) {
  return {detail::read_bytes(path, limits::bytes), path, options};
}

Table Table::parse(std::string_view bytes, std::string name, const TableOptions& options) {
  return {std::string(bytes), std::move(name), options};
}

Table::Table(std::string bytes, std::string source, const TableOptions& options) {
  const detail::DefaultArithmetic arithmetic;
  if (options.decimal != 0 && options.decimal != '.' && options.decimal != ',')
    fail("the decimal mark is '.' or ',', not '{}'", options.decimal);
  if (options.separator != 0 && std::string_view(",;\t| ").find(options.separator) == std::string_view::npos)
    fail("the separator is a comma, a semicolon, a tab, '|' or a blank, not '{}'", options.separator);
  if (bytes.size() > limits::bytes) fail("'{}' is larger than the limit of {} bytes", source, limits::bytes);
  if (bytes.starts_with("PK\x03\x04")) {
    grid_ = std::make_shared<CellGrid>(read_workbook(bytes, source, options));
    return;
  }
  const std::string text = detail::decode_text(std::move(bytes), source);
  grid_ = std::make_shared<CellGrid>(detail::read_grid(text, std::move(source), options, false));
}

const std::string& Table::name() const& { return grid_->source; }
std::size_t Table::rows() const { return grid_->lines.size(); }
std::size_t Table::columns() const { return grid_->headings.size(); }
const std::vector<std::string>& Table::notes() const& { return grid_->notes; }

const Table::Heading& Table::heading(std::size_t column) const& {
  if (column >= columns()) fail("{} has {} columns, so no column {}", name(), columns(), column);
  return grid_->headings[column];
}

std::optional<std::size_t> Table::find(std::string_view name) const {
  const std::string loose = detail::folded(name);
  for (int level = 0; level < (loose.size() > 1 ? 3 : 2); ++level) {
    std::optional<std::size_t> found;
    for (std::size_t i = 0; i < columns(); ++i) {
      const Heading& each = heading(i);
      if (level == 0   ? each.text != name
          : level == 1 ? each.name != name
                       : detail::folded(each.name) != loose && detail::folded(each.text) != loose)
        continue;
      if (found)
        fail("{}: '{}' could be column {} ('{}') or column {} ('{}'); give the whole heading, or rename one",
             this->name(), name, *found + 1, excerpt(heading(*found).text), i + 1, excerpt(each.text));
      found = i;
    }
    if (found) return found;
  }
  return std::nullopt;
}

std::size_t Table::column(std::string_view name) const {
  if (const std::optional<std::size_t> found = find(name)) return *found;
  std::string names;
  for (std::size_t i = 0; i < std::min<std::size_t>(columns(), 30); ++i)
    names += fmt::format("{}'{}'", i > 0 ? ", " : "", excerpt(heading(i).text));
  fail("{} has no column '{}'; it has {}{}", this->name(), name, names, columns() > 30 ? " and more" : "");
}

std::string_view Table::text(std::size_t row, std::size_t column) const& { return grid_->text(row, column); }

bool Table::is_missing(std::size_t row, std::size_t column) const {
  return detail::spells_missing(text(row, column));
}

double Table::number(std::size_t row, std::size_t column) const { return grid_->needed_number(row, column); }

std::vector<double> Table::numbers(std::string_view name) const {
  const std::size_t index = column(name);
  std::vector<double> values(rows());
  for (std::size_t row = 0; row < rows(); ++row) values[row] = number(row, index);
  return values;
}

std::vector<double> Table::times(std::string_view name, TimeUnit unit) const {
  const detail::DefaultArithmetic arithmetic;
  const detail::TimeColumn times(*grid_, column(name), unit);
  std::vector<std::size_t> all(rows());
  std::iota(all.begin(), all.end(), 0);
  times.check_series(all);
  return times.values(times.earliest().value_or(detail::DateTime{}));
}

std::size_t Table::line(std::size_t row) const {
  if (row >= rows()) fail("{} has {} rows, so no row {}", name(), rows(), row);
  return grid_->lines[row];
}

}  // namespace costate
