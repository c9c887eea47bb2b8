// The parts and their elements are those of ECMA-376, part 1, section 18.
#include "src/io/table/workbook/workbook.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <deque>
#include <filesystem>
#include <map>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/lines.hpp"
#include "src/io/table/moments.hpp"
#include "src/io/table/table.hpp"
#include "src/io/table/time_column.hpp"

namespace costate::detail {
namespace {

constexpr std::size_t most_rows = 1 << 20;   // Excel's own limit.
constexpr std::size_t most_names = 100'000;  // Of sheets, parts, formats and merged ranges.

bool is_set(std::string_view flag) { return flag == "1" || flag == "true"; }

std::size_t count_in(std::string_view text) {
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    fail("it is damaged: '{:.20}' stands for a number", text);
  return value;
}

/// The row and the column of a reference such as "B7", each counted from 1.
std::pair<std::size_t, std::size_t> place_of(std::string_view reference) {
  std::size_t column = 0, letters = 0;
  for (; letters < std::min<std::size_t>(reference.size(), 3) && reference[letters] >= 'A'; ++letters)
    column = 26 * column + (reference[letters] & 31);
  return {count_in(reference.substr(letters)), column};
}

struct Relation {
  std::string type, part;
};

/// The parts that a part refers to, by their ids. The empty name is the archive itself.
std::map<std::string, Relation, std::less<>> relations_of(ZippedXml& archive,
                                                          const std::filesystem::path& part) {
  std::map<std::string, Relation, std::less<>> relations;
  archive.read(part.parent_path() / "_rels" / (part.filename().string() + ".rels"),
               [&](const XmlElement& element) {
                 if (element.name != "Relationship" || relations.size() > most_names) return;
                 const std::string_view type = element.attribute("Type");
                 relations[std::string(element.attribute("Id"))] = {
                     std::string(type.substr(type.rfind('/') + 1)),
                     (part.parent_path() / element.attribute("Target")).lexically_normal().relative_path()};
               });
  return relations;
}

/// The letters of a format such as "[h]:mm" that stand for parts of a date or a time.
std::string time_letters(std::string_view code) {
  std::string letters;
  for (std::size_t i = 0; i < code.size() && code[i] != ';'; ++i) {
    const std::string rest = folded(code.substr(i, 7));
    if (code[i] == '\\' || code[i] == '_' || code[i] == '*') {
      ++i;
    } else if (code[i] == '"' || (code[i] == '[' && rest.find_first_not_of("hms", 1) != rest.find(']'))) {
      i = std::min(code.find(code[i] == '"' ? '"' : ']', i + 1), code.size());
    } else if (const std::string letter = folded(code.substr(i, 1)); letter.find_first_of("ymdhs") == 0) {
      letters += letter;
    }
  }
  return letters;
}

/// Gathers the runs of a text, and leaves out the readings that are given beside Japanese.
struct RichText {
  void opens(std::string_view name) { is_phonetic = is_phonetic || name == "rPh"; }
  void closes(std::string_view name, std::string_view run, std::string& text) {
    if (name == "rPh") is_phonetic = false;
    if (name == "t" && !is_phonetic) text += run;
  }

  bool is_phonetic = false;
};

void check_size(const std::string& cells) {
  if (cells.size() > table_limits::bytes)
    fail("its cells have more than the limit of {} bytes", table_limits::bytes);
}

void append_quoted(std::string& out, std::string_view text) {
  out += '"';
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("_x000D_")) {  // A return, before the line break.
      i += 6;
    } else if (text[i] != '\r') {
      out.append(text[i] == '"' ? 2 : 1, text[i] == '\n' ? '\r' : text[i]);
    }
  }
  out += '"';
}

}  // namespace

class Workbook::SheetReader {
 public:
  explicit SheetReader(const Workbook& book) : book_(book) {}

  void opens(const XmlElement& element) {
    rich_.opens(element.name);
    if (element.name == "c") {
      const std::string_view reference = element.attribute("r"), style = element.attribute("s");
      const std::size_t column = reference.empty() ? column_ + 1 : place_of(reference).second;
      if (column <= column_ || row_ == 0) fail("it is damaged: the cells of row {} are out of order", row_);
      column_ = column;
      type_ = element.attribute("t");
      const std::size_t index = style.empty() ? 0 : count_in(style);
      format_ = index < book_.formats_.size() ? book_.formats_[index] : Format::number;
      value_.clear();
      has_formula_ = false;
    } else if (element.name == "row") {
      const std::string_view number = element.attribute("r");
      const std::size_t row = number.empty() ? row_ + 1 : count_in(number);
      if (row <= row_ || row > most_rows) fail("it is damaged: row {} follows row {}", row, row_);
      row_ = row;
      column_ = 0;
      is_hidden_ = is_set(element.attribute("hidden"));
    } else if (element.name == "mergeCell" && merged_.size() < most_rows) {
      const std::string_view range = element.attribute("ref");
      const std::size_t colon = range.find(':');
      if (colon != std::string_view::npos)
        merged_[place_of(range.substr(0, colon))] = place_of(range.substr(colon + 1)).first;
    }
  }

  void closes(std::string_view name, std::string_view text) {
    rich_.closes(name, text, value_);
    if (name == "v") value_ = text;
    if (name == "f") has_formula_ = true;
    if (name == "c") add_cell();
  }

  Text text() const {
    Text text;
    hidden_.note(text.notes, "hidden in the workbook, and read all the same");
    std::vector<std::pair<const Cell*, std::size_t>> above(width_);  // A merged cell, and its last row.
    std::size_t line = 1;
    for (auto cell = cells_.begin(); cell != cells_.end(); ++line) {
      text.rows.append(cell->row - line, '\n');
      line = cell->row;
      const auto end = std::find_if(cell, cells_.end(), [&](const Cell& other) { return other.row != line; });
      const bool has_numbers = std::any_of(cell, end, [](const Cell& other) { return !other.is_text; });
      for (std::size_t column = first_column_; column <= width_; ++column) {
        auto& [carried, last_row] = above[column - 1];
        if (cell != end && cell->column == column) {
          // A name that is merged over rows holds for each. A measurement does not count twice.
          const auto range = merged_.find({line, column});
          if (range != merged_.end() && (cell->is_text || column == first_column_))
            above[column - 1] = {&*cell, range->second};
          append(text.rows, *cell++);
        } else if (line <= last_row && has_numbers) {
          append(text.rows, *carried);
        }
        text.rows += column < width_ ? '\t' : '\n';
        check_size(text.rows);
      }
    }
    return text;
  }

 private:
  struct Cell {
    std::uint32_t row, begin, size;
    std::uint16_t column;
    bool is_text, is_shared;
  };

  void append(std::string& out, const Cell& cell) const {
    const std::string_view text =
        std::string_view(cell.is_shared ? book_.strings_ : own_).substr(cell.begin, cell.size);
    if (cell.is_text) return append_quoted(out, text);
    out += text;
  }

  std::string number_text() const {
    const std::optional<double> value = cell_number(trimmed(value_), '.');
    if (!value) return "#NUM!";
    if (format_ == Format::number || std::abs(*value) > 3e6) return fmt::format("{}", *value);
    // A number of days with 15 digits is good for a tenth of a millisecond.
    const double seconds = std::round(*value * 86'400 * 1e4) / 1e4;
    if (*value < 1 || (format_ == Format::time && *value < 10'000)) return clock_text(seconds);
    // Its 1900 has a leap day.
    const int first_day = book_.counts_from_1904_ ? -24107 : *value < 60 ? -25568 : -25569;
    return DateTime{first_day, seconds}.text();
  }

  void add_cell() {
    const bool is_number = type_.empty() || type_ == "n";
    Cell cell{static_cast<std::uint32_t>(row_),
              static_cast<std::uint32_t>(own_.size()),
              0,
              static_cast<std::uint16_t>(column_),
              !is_number && type_ != "b",
              false};
    if (has_formula_ && is_number && (value_.empty() || (value_ == "0" && book_.is_uncalculated_))) {
      own_ += "formula with no result: open and save the workbook";
      cell.is_text = true;
    } else if (value_.empty()) {
      return;
    } else if (type_ == "s") {
      const std::size_t index = count_in(value_);
      if (index >= book_.string_ends_.size() - 1)
        fail("it is damaged: row {} has a text that it does not store", row_);
      cell.is_shared = true;
      cell.begin = book_.string_ends_[index];
      cell.size = book_.string_ends_[index + 1] - cell.begin;
    } else if (type_ == "b") {
      own_ += is_set(value_) ? '1' : '0';
    } else {
      own_ += is_number ? number_text() : value_;
    }
    if (!cell.is_shared) cell.size = own_.size() - cell.begin;
    if (cells_.empty() || cells_.back().row != row_) {
      ++filled_rows_;
      if (is_hidden_) hidden_.add(row_);
    }
    first_column_ = std::min(first_column_, column_);
    width_ = std::max(width_, column_);
    const std::size_t columns = width_ - first_column_ + 1;
    if (columns > table_limits::columns)
      fail("row {} has more than the limit of {} columns", row_, table_limits::columns);
    if (filled_rows_ * columns > table_limits::cells)
      fail("it has more than the limit of {} cells", table_limits::cells);
    check_size(own_);
    cells_.push_back(cell);
  }

  const Workbook& book_;
  std::deque<Cell> cells_;
  std::string own_;  // The text of the cells that share none.
  std::map<std::pair<std::size_t, std::size_t>, std::size_t>
      merged_;  // From a range's first cell to its last row.
  Lines hidden_;
  std::size_t filled_rows_ = 0, first_column_ = SIZE_MAX, width_ = 0;

  // The cell that is being read.
  std::size_t row_ = 0, column_ = 0;
  std::string type_, value_;
  Format format_ = Format::number;
  RichText rich_;
  bool has_formula_ = false, is_hidden_ = false;
};

Workbook::Workbook(std::string_view bytes) : archive_(bytes, table_limits::unpacked_bytes) {
  std::string main;
  if (archive_.has("_rels/.rels")) {
    for (const auto& [id, relation] : relations_of(archive_, ""))
      if (relation.type == "officeDocument" && relation.part.ends_with(".xml")) main = relation.part;
  }
  if (main.empty()) fail("it is an archive, but no .xlsx workbook; save it as .xlsx or as CSV");
  const auto relations = relations_of(archive_, main);
  archive_.read(main, [&](const XmlElement& element) {
    if (element.name == "workbookPr")
      counts_from_1904_ = counts_from_1904_ || is_set(element.attribute("date1904"));
    if (element.name == "calcPr") is_uncalculated_ = is_set(element.attribute("fullCalcOnLoad"));
    if (element.name != "sheet") return;
    if (sheets_.size() == 1000) fail("it has more than the limit of 1000 sheets");
    const auto found = relations.find(element.attribute("id"));
    if (found != relations.end() && found->second.type == "worksheet")
      sheets_.push_back({std::string(element.attribute("name")), found->second.part,
                         element.attribute("state").ends_with("idden")});
  });
  if (sheets_.empty()) fail("it has no sheet of cells");
  for (const auto& [id, relation] : relations) {
    if (relation.type == "sharedStrings" && archive_.has(relation.part)) read_strings(relation.part);
    if (relation.type == "styles") read_formats(relation.part);
  }
}

void Workbook::read_strings(const std::string& part) {
  RichText rich;
  archive_.read(
      part, [&](const XmlElement& element) { rich.opens(element.name); },
      [&](std::string_view name, std::string_view text) {
        rich.closes(name, text, strings_);
        if (name == "si") string_ends_.push_back(strings_.size());
        if (strings_.size() > table_limits::bytes || string_ends_.size() > table_limits::cells / 2)
          fail("its texts are more than the limit of {} bytes, or of {} in number", table_limits::bytes,
               table_limits::cells / 2);
      });
}

void Workbook::read_formats(const std::string& part) {
  std::map<std::size_t, Format> known;
  for (const auto& [first, last] : {std::pair(14, 17), {22, 22}, {27, 31}, {34, 36}, {50, 58}})
    for (int id = first; id <= last; ++id) known[id] = Format::date;
  for (const int id : {18, 19, 20, 21, 32, 33, 45, 46, 47}) known[id] = Format::time;
  std::string list;
  archive_.read(
      part,
      [&](const XmlElement& element) {
        if (element.name == "numFmts" || element.name == "cellXfs") list = element.name;
        const std::string_view id = element.attribute("numFmtId");
        if (element.name == "numFmt" && list == "numFmts" && known.size() < most_names) {
          const std::string letters = time_letters(element.attribute("formatCode").substr(0, 255));
          const bool is_time =
              letters.find_first_of("hs") != std::string::npos && letters.find('y') == std::string::npos;
          known[count_in(id)] = letters.empty() ? Format::number : is_time ? Format::time : Format::date;
        } else if (element.name == "xf" && list == "cellXfs") {
          const auto found = id.empty() ? known.end() : known.find(count_in(id));
          formats_.push_back(found == known.end() ? Format::number : found->second);
        }
      },
      [&](std::string_view name, std::string_view) {
        if (name == list) list.clear();
      });
}

Workbook::Text Workbook::text_of(const Sheet& sheet) {
  SheetReader reader(*this);
  archive_.read(
      sheet.part, [&](const XmlElement& element) { reader.opens(element); },
      [&](std::string_view name, std::string_view text) { reader.closes(name, text); });
  return reader.text();
}

}  // namespace costate::detail
