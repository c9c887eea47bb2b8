// Rewrites a model and its loss with one expression in place of another. Sparse regression uses it to replace
// a trained network by a candidate equation.
#pragma once

#include <costate/loss.hpp>
#include <costate/model.hpp>

namespace costate::detail {

/// Puts `value` wherever the model's derivatives, its events or the loss use `target`, which has as many
/// entries. Of what only the target used, networks are removed and parameters frozen. Throws if nothing uses
/// it; `where` is the public call, for messages.
void replace(std::string_view where, Model& model, Loss& loss, const Expr& target, const Expr& value);

}  // namespace costate::detail
