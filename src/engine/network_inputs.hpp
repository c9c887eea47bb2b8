// What the networks were given in a solve. A network is only known to be right where it was trained, so
// training notes the range of its inputs, and a prediction says where it leaves that range.
#pragma once

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

/// The ranges at the starts and the outputs of the prepared model's run.
InputRanges input_ranges(PreparedModel& prepared);

/// Adds to the record of the prepared model's run where it left the ranges that the parameters carry.
void note_extrapolations(PreparedModel& prepared, const Parameters& parameters, const ResultData& record);

}  // namespace costate::detail
