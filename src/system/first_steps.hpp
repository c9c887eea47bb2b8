// Members that each have their own first step size. It is a column of the batch under a symbol of no model,
// so it reaches every stepper and kernel as one more of a member's constants.
#pragma once

#include "src/system/system.hpp"

namespace costate::detail {

/// Zero in this column chooses a size. With the column, Outcome::step of a plain solve that succeeded is the
/// size that the member would try next.
inline const Expr& first_step_symbol() {
  static const Expr symbol = std::make_shared<Graph>()->input();
  return symbol;
}

/// Its row in the context, or -1.
inline int first_step_row(const System& system) {
  const Symbols::Entry* entry = system.symbols->find(first_step_symbol());
  return entry == nullptr ? -1 : entry->row;
}

}  // namespace costate::detail
