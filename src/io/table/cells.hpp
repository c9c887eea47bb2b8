// What the text of a table's cell stands for.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace costate::detail {

/// Without the blanks at its ends, no-break spaces included.
std::string_view trimmed(std::string_view text);
/// In lower case, and without blanks, hyphens and underscores.
std::string folded(std::string_view text);

/// The finite number that the text spells if `decimal` is the decimal mark. The other mark, a blank or an
/// apostrophe may stand between thousands.
std::optional<double> cell_number(std::string_view text, char decimal);
/// With either mark.
bool spells_number(std::string_view text);
/// As a time, it asks for the steady state.
bool spells_infinity(std::string_view text);
bool spells_missing(std::string_view text);
/// Whether it could be a unit of measurement.
bool spells_unit(std::string_view text);

}  // namespace costate::detail
