// Excel's .xlsx. A sheet is turned into text with tabs, which is then read like any other table.
#pragma once

#include <vector>

#include "src/io/table/workbook/zipped_xml.hpp"

namespace costate::detail {

class Workbook {
 public:
  struct Sheet {
    std::string name, part;
    bool is_hidden;
  };
  struct Text {
    /// A line for each row. Cells that are stored as text are in quotes, and dates are in ISO 8601.
    std::string rows;
    std::vector<std::string> notes;
  };

  /// The bytes must outlive it. This and `text_of` throw with the cause, but without the file's name.
  explicit Workbook(std::string_view bytes);

  const std::vector<Sheet>& sheets() const { return sheets_; }
  Text text_of(const Sheet& sheet);

 private:
  /// What a cell's format makes of a number.
  enum class Format : unsigned char { number, date, time };
  class SheetReader;

  void read_strings(const std::string& part);
  void read_formats(const std::string& part);

  ZippedXml archive_;
  std::vector<Sheet> sheets_;
  std::string strings_;  // Those that cells share, one after the other,
  std::vector<std::size_t> string_ends_{0};
  std::vector<Format> formats_;
  bool counts_from_1904_ = false;
  bool is_uncalculated_ = false;  // The program that wrote it left the formulas to Excel.
};

}  // namespace costate::detail
