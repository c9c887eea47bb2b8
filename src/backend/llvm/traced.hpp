// Turns the table of operations into IR, by evaluating each row's formula on values that write instructions.
//
// So an operation's value is defined once. A formula that uses anything beyond arithmetic, comparisons and
// the few functions here is not written out: compiled code calls the interpreter's loop for it instead.
#pragma once

#include <optional>

#include "src/backend/llvm/ir_text.hpp"
#include "src/graph/operations.hpp"

namespace costate::detail {

/// Whether `write_operation` can write it.
bool is_written_out(Op op);

/// `operands` are three registers of one type.
Register write_operation(IrText& ir, Op op, std::span<const Register> operands);

}  // namespace costate::detail
