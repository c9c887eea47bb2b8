// From the text of a table to its headings and rows.
#pragma once

#include <costate/error.hpp>

#include "src/io/table/grid.hpp"

namespace costate::detail {

/// A fault in the rows of a table whose header has been found.
struct RowError : Error {
  using Error::Error;
};

/// In the text of a workbook's sheet, cells that are stored as numbers are those without quotes.
CellGrid read_grid(std::string_view text, std::string source, const TableOptions& options, bool is_workbook);

}  // namespace costate::detail
