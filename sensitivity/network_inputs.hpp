// What the networks were given in a solve. A network is only known to be right where it was trained, so
// training notes the range of its inputs, and a prediction says where it leaves that range.
#pragma once

#include "solvers/simulator.hpp"

namespace costate::detail {

/// The ranges at the starts and the outputs of the simulator's run.
InputRanges input_ranges(Simulator& simulator);

/// Adds to the record of the simulator's run where it left the ranges that the parameters carry.
void note_extrapolations(Simulator& simulator, const Parameters& parameters, const Record& record);

}  // namespace costate::detail
