// Columns of NONMEM's dosing records that change what a row means. A model that passes over one of them would
// solve another problem than the table describes, and give a plausible but wrong result.
#pragma once

#include "src/io/study/rows.hpp"

namespace costate::detail::modelfile {

/// Throws, naming the line, if a row depends on such a column and the model has no name for it.
void refuse_unread_dosing_columns(const Translation& file, const Sheet& sheet, bool scores);

}  // namespace costate::detail::modelfile
