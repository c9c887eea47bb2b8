// What the library and the command know of tables beyond their public interface.
#pragma once

#include "src/io/table/grid.hpp"

namespace costate::detail {

/// Larger input is refused.
namespace table_limits {
constexpr std::size_t bytes = std::size_t{128} << 20, cells = 20'000'000, columns = 10'000;
constexpr std::size_t unpacked_bytes = std::size_t{256} << 20;  ///< Of the XML in a workbook.
}  // namespace table_limits

/// For messages: "data.csv, line 7, column 'conc'".
inline std::string where_in(const Table& table, std::size_t row, std::size_t column) {
  return CellGrid::of(table).where(row, column);
}

}  // namespace costate::detail
