#include "src/io/table/grid_reader.hpp"

#include <algorithm>
#include <unordered_set>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/lines.hpp"
#include "src/io/table/moments.hpp"
#include "src/io/table/records.hpp"
#include "src/io/table/summary_rows.hpp"
#include "src/io/table/table.hpp"

namespace costate::detail {
namespace {

void append(std::string& out, const TextRecord::Cell& cell) {
  const std::size_t start = out.size();
  std::string_view rest = cell.text;
  for (std::size_t quote = 0; cell.quoted && (quote = rest.find('"')) != std::string_view::npos;) {
    out += rest.substr(0, quote + 1);
    rest.remove_prefix(quote + 2);
  }
  out += rest;
  // A workbook's line breaks come as returns, so that each of its rows is one line.
  if (cell.quoted) std::replace(out.begin() + static_cast<std::ptrdiff_t>(start), out.end(), '\r', '\n');
}

/// Parts "Time (h)" into the name and the unit. The index of "x[0]" is no unit.
std::pair<std::string_view, std::string_view> name_and_unit(std::string_view text) {
  using Brackets = std::pair<std::string_view, std::string_view>;
  for (const auto& [open, close] : {Brackets{"(", ")"}, Brackets{"[", "]"}, Brackets{"\uFF08", "\uFF09"}}) {
    const std::size_t at = open == "[" ? text.rfind(open) : text.find(open);
    if (at == std::string_view::npos || !text.ends_with(close)) continue;
    const std::string_view unit =
        text.substr(at + open.size(), text.size() - at - open.size() - close.size());
    if (at > 0 && text[at - 1] != ' ' && spells_number(unit)) break;
    return {trimmed(text.substr(0, at)), trimmed(unit)};
  }
  return {text, {}};
}

/// A heading that is wrapped over lines, with one blank for each break.
std::string unwrapped(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find('\n'), text.size());
    const std::string_view part = trimmed(text.substr(0, end));
    if (!line.empty() && !part.empty()) line += ' ';
    line += part;
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return line;
}

Table::Heading heading_of(const TableLayout& layout, std::size_t column) {
  std::string written;
  append(written, layout.header.cells[column]);
  Table::Heading heading{unwrapped(written), {}, {}};
  if (heading.text.empty()) heading.text = fmt::format("column {}", column + 1);
  const auto [name, unit] = name_and_unit(heading.text);
  heading.name = name.empty() ? heading.text : name;
  if (!name.empty()) heading.unit = unit;
  if (const std::size_t last = written.rfind('\n'); heading.unit.empty() && last != std::string::npos) {
    const std::string above = unwrapped(written.substr(0, last)), below = unwrapped(written.substr(last));
    if (!above.empty() && spells_unit(below)) heading = {heading.text, above, below};
  }
  if (heading.unit.empty() && layout.units && column < layout.units->cells.size()) {
    const std::string_view given = layout.units->cells[column].text;
    const auto [before, inside] = name_and_unit(given);
    if (given != "-") heading.unit = before.empty() ? inside : given;
  }
  return heading;
}

bool is_value(std::string_view text) { return spells_number(text) || spells_moment(text); }

class GridReader {
 public:
  GridReader(CellGrid& grid, std::string_view text, const TableLayout& layout, bool is_workbook)
      : grid_(grid),
        text_(text),
        layout_(layout),
        is_workbook_(is_workbook),
        last_heading_(layout.units ? layout.units->line : layout.header.line) {}

  void read_rows() {
    Lines titles, repeats, short_rows, long_rows, broken;
    std::unordered_set<std::string_view> opening;  // Files that were joined have these lines again.
    make_room();
    RecordReader reader(text_, layout_.separator, grid_.source);
    for (TextRecord record; reader.next(record);) {
      if (record.line <= last_heading_) {
        if (record.line < layout_.header.line && !record.comment) titles.add(record.line);
        if (!record.comment && !is_value(record.cells[0].text)) opening.insert(record.text);
      } else if (opening.contains(record.text)) {
        repeats.add(record.line);
        joints_.insert(grid_.rows());
      } else if (record.comment ||
                 (record.extent() == 1 && grid_.columns() > 1 && is_remark(record.cells[0].text))) {
        take_comment(record);
      } else if (layout_.units && record.line == last_heading_ + 1 && record.cells[0].text.empty() &&
                 std::ranges::none_of(record.cells, is_value, &TextRecord::Cell::text)) {
        titles.add(record.line);  // A logger's third line of headings.
      } else {
        if (record.last_line > record.line) check_quotes(record);
        check_width(record);
        if (record.cells.size() < grid_.columns()) short_rows.add(record.line);
        if (record.extent() > grid_.columns()) long_rows.add(record.line);
        if (record.last_line > record.line) broken.add(record.line);
        add_row(record);
      }
    }
    check_joints();
    settle_hashed_rows();
    std::vector<std::string>& notes = grid_.notes;
    titles.note(notes, "left out, as a title");
    repeats.note(notes, "left out, as the header again");
    if (layout_.units) notes.push_back(fmt::format("line {}: read as units", layout_.units->line));
    Lines comments;
    std::ranges::sort(comments_);
    for (const std::uint32_t line : comments_) comments.add(line);
    comments.note(notes, "left out, as a comment");
    short_rows.note(notes, "fewer cells than the header, so the last columns count as missing");
    long_rows.note(notes, "cells beyond the last heading are left out");
    broken.note(notes, "a cell in quotes goes on in the next line");
  }

 private:
  /// A spreadsheet puts a comment in quotes if it has the separator.
  static bool is_remark(std::string_view text) { return text.starts_with("# "); }

  /// Refuses too many cells before it takes the memory for any.
  void make_room() {
    const std::size_t columns = grid_.columns();
    std::size_t rows = std::ranges::count(text_, '\n') + 1;
    if (rows * columns > table_limits::cells) {
      rows = 0;
      RecordReader reader(text_, layout_.separator, grid_.source);
      for (TextRecord record; reader.next(record);) {
        if (record.line > last_heading_ && (!record.comment || could_be_row(record)) &&
            ++rows * columns > table_limits::cells)
          fail("{}, line {}: more than the limit of {} cells", grid_.source, record.line,
               table_limits::cells);
      }
    }
    grid_.characters.reserve(text_.size());
    grid_.ends.reserve(rows * columns + 1);
    grid_.lines.reserve(rows);
  }

  void add_row(const TextRecord& record) {
    for (std::size_t i = 0; i < grid_.columns(); ++i) {
      if (i < record.cells.size()) append(grid_.characters, record.cells[i]);
      grid_.ends.push_back(static_cast<std::uint32_t>(grid_.characters.size()));
      if (is_workbook_) grid_.stored_numbers.push_back(i < record.cells.size() && !record.cells[i].quoted);
    }
    grid_.lines.push_back(static_cast<std::uint32_t>(record.line));
  }

  bool could_be_row(const TextRecord& comment) const {
    return comment.could_be_row() && (layout_.separator != ' ' || comment.cells.size() == grid_.columns()) &&
           comment.extent() <= layout_.header.cells.size();
  }

  void take_comment(const TextRecord& record) {
    if (!record.comment || !could_be_row(record)) return comments_.push_back(record.line);
    hashed_.push_back(grid_.rows());
    add_row(record.as_row());
  }

  /// A line such as "#1,0,2.5" is the row of a subject named "#1", or a row that was commented out. The other
  /// cells of the first column tell which.
  void settle_hashed_rows() {
    if (hashed_.empty()) return;
    std::vector<bool> goes(grid_.rows());
    for (const std::size_t row : hashed_) goes[row] = true;
    std::unordered_set<std::string_view> names;
    std::size_t others = 0, values = 0;
    bool has_hashes = false;
    for (std::size_t row = 0; row < grid_.rows(); ++row) {
      if (goes[row]) continue;
      const std::string_view name = *names.insert(grid_.text(row, 0)).first;
      ++others;
      values += is_value(name) ? 1 : 0;
      has_hashes = has_hashes || name.starts_with('#');
    }
    // Numbers that never repeat are times or counters, and no names of groups.
    const bool holds_names =
        !names_time(grid_.headings[0]) && (2 * values <= others || names.size() < others || others == 1);
    for (const std::size_t row : hashed_) {
      const std::string_view name = grid_.text(row, 0).substr(1);
      const bool is_commented_out = others > 0 && (!holds_names || names.contains(name));
      const bool is_row = others == 0 || has_hashes || (values == 0 && name[0] >= '0' && name[0] <= '9');
      if (!is_commented_out && !is_row)
        fail(
            "{0}, line {1}: '#{2}' could be a name, or begin a comment; put the name in quotes, or write '# "
            "{2}' for a comment",
            grid_.source, grid_.lines[row], excerpt(name));
      goes[row] = is_commented_out;
      if (is_commented_out) comments_.push_back(grid_.lines[row]);
    }
    grid_.erase_rows(goes);
  }

  /// Throws unless the rows below a repeated header go on, with a new name or a later time in the first
  /// column. Otherwise they may be another experiment, which nothing would tell from the first.
  void check_joints() const {
    std::unordered_set<std::string_view> seen;
    for (std::size_t row = 0; row < grid_.rows() && !joints_.empty(); ++row) {
      const bool is_new = seen.insert(grid_.text(row, 0)).second;
      if (row == 0 || !joints_.contains(row)) continue;
      const bool goes_back = names_time(grid_.headings[0]) &&
                             cell_number(grid_.text(row, 0), '.') < cell_number(grid_.text(row - 1, 0), '.');
      if (!is_new || goes_back)
        fail(
            "{}, line {}: the rows start anew below a second header; save each part as its own file, or "
            "delete that header",
            grid_.source, grid_.lines[row]);
    }
  }

  /// Throws if a cell in quotes has swallowed rows: two of the record's lines are whole rows by themselves.
  void check_quotes(const TextRecord& record) const {
    std::string plain(record.text);
    std::ranges::replace(plain, '"', '\'');
    RecordReader reader(plain, layout_.separator, grid_.source);
    int rows = 0;
    for (TextRecord line; reader.next(line);) {
      bool fits = true, has_value = false;
      for (std::size_t i = 0; i < record.cells.size(); ++i) {
        if (!is_value(record.cells[i].text)) continue;
        std::string cell(i < line.cells.size() ? line.cells[i].text : "?");
        std::erase(cell, '\'');
        fits = fits && (is_value(cell) || spells_missing(cell) || spells_infinity(cell));
        has_value = has_value || is_value(cell);
      }
      rows += fits && has_value ? 1 : 0;
    }
    if (rows > 1)
      fail(
          "{}, line {}: a quote opens here and closes only on line {}, so that rows would become one cell; "
          "remove the quote, or close it",
          grid_.source, record.line, record.last_line);
  }

  /// Throws unless each cell surely belongs to the heading above it.
  void check_width(const TextRecord& record) const {
    const char separator = layout_.separator;
    bool wrong = record.extent() > layout_.header.cells.size() ||
                 (separator == ' ' && record.cells.size() < grid_.columns());
    for (std::size_t i = grid_.columns(); i < record.cells.size() && separator == ','; ++i)
      wrong = wrong || spells_number(record.cells[i].text);
    if (!wrong) return;
    fail("{}, line {}: {} cells, but the header on line {} names {} columns; {}", grid_.source, record.line,
         record.extent(), layout_.header.line, grid_.columns(),
         separator == ' '   ? "between blanks, write NA for a missing value and put text in quotes"
         : separator == ',' ? "put quotes around a cell that has a comma, a decimal comma too"
                            : "name each column, and put quotes around a cell that has the separator");
  }

  CellGrid& grid_;
  std::string_view text_;
  const TableLayout& layout_;
  bool is_workbook_;
  std::size_t last_heading_;
  std::unordered_set<std::size_t> joints_;  // Rows that follow a repeated header.
  std::vector<std::size_t> hashed_;         // Rows from lines that start with '#'.
  std::vector<std::uint32_t> comments_;     // Their lines.
};

}  // namespace

CellGrid read_grid(std::string_view text, std::string source, const TableOptions& options, bool is_workbook) {
  const TableLayout layout = find_layout(text, is_workbook ? '\t' : options.separator, source);
  if (layout.header.extent() > table_limits::columns)
    fail("{}, line {}: more than the limit of {} columns", source, layout.header.line, table_limits::columns);
  CellGrid grid;
  grid.source = std::move(source);
  grid.decimal = options.decimal;
  grid.date_order = options.date_order;
  for (std::size_t i = 0; i < layout.header.extent(); ++i) grid.headings.push_back(heading_of(layout, i));
  try {
    GridReader(grid, text, layout, is_workbook).read_rows();
    grid.find_decimals(layout.separator);
    drop_summary_rows(grid);
  } catch (const Error& error) {
    throw RowError(error.what());
  }
  if (grid.rows() == 0) fail("{} has no rows below its header on line {}", grid.source, layout.header.line);
  return grid;
}

}  // namespace costate::detail
