// Rows that sum up other rows, such as "Total", "Mean" and "SD", are no measurements.
//
// A word alone proves nothing, since a group may be named "Total" and a subject "SD". So a row counts as a
// summary if its word stands where a time belongs, or if its numbers are that statistic of the rows above it.
#pragma once

#include "src/io/table/grid.hpp"

namespace costate::detail {

/// Also drops closing lines of text alone, and notes all that it drops. Throws for a row that is left in
/// doubt.
void drop_summary_rows(CellGrid& grid);

}  // namespace costate::detail
