#pragma once

#include <costate/objective.hpp>

#include "src/model/batch_data.hpp"

namespace costate::detail {

/// An objective's model, loss and batch in a graph of their own, for training to rewrite. The caller's graph
/// does not grow, and other threads may read it meanwhile.
struct ObjectiveCopy {
  explicit ObjectiveCopy(const Objective& objective);

  /// The draft's copy of an expression of the objective's model.
  Expr own(const Expr& expr) const;
  /// Multiplies each of the loss's terms that belong to members.
  void weigh(const Expr& factor);

  Model model;
  Loss loss;
  BatchData batch;  ///< In double on the host.
};

}  // namespace costate::detail
