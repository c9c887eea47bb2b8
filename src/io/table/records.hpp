// Cutting a table's text into records and cells, and finding its separator and header.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace costate::detail {

/// A line of cells, or several lines if a quoted cell has a line break.
struct TextRecord {
  struct Cell {
    std::string_view text;
    bool quoted = false;  ///< Then each quote in the text is doubled.
  };

  std::size_t line = 0, last_line = 0;
  bool comment = false;
  std::vector<Cell> cells;
  std::string_view text;  ///< All of it.

  /// Whether a comment, such as "#1,0,2.5", could be a row whose first cell starts with '#'.
  bool could_be_row() const;
  /// That row.
  TextRecord as_row() const;
  /// The count of cells up to the last that is not empty.
  std::size_t extent() const;
};

/// Goes through the records that are not empty. A quote that no proper one closes is an ordinary character.
class RecordReader {
 public:
  /// The separator ' ' stands for any run of blanks. `source` is for messages.
  RecordReader(std::string_view text, char separator, std::string_view source)
      : rest_(text), source_(source), separator_(separator) {}

  /// False at the end of the text. A comment has the cells that follow its '#'.
  bool next(TextRecord& record);

 private:
  void split(std::string_view& text, TextRecord& record) const;
  std::optional<TextRecord::Cell> take_quoted(std::string_view& text) const;
  TextRecord::Cell take_plain(std::string_view& text) const;
  void skip_blanks(std::string_view& text) const;
  bool ends_cell(char letter) const;

  std::string_view rest_, source_;
  char separator_;
  std::size_t line_ = 1;
};

struct TableLayout {
  char separator;
  TextRecord header;
  std::optional<TextRecord> units{};
};

/// Judges by the first records. `separator` is zero unless it is known. Throws if there is no header.
TableLayout find_layout(std::string_view text, char separator, std::string_view source);

}  // namespace costate::detail
