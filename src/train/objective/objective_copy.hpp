// An objective's model, loss and batch, copied into a graph of their own so that training can rewrite them.
// The caller's graph does not grow, and other threads may read it meanwhile.
#pragma once

#include <costate/objective.hpp>

#include "src/model/batch_data.hpp"

namespace costate::detail {

struct ObjectiveCopy {
  explicit ObjectiveCopy(const Objective& objective);

  /// This graph's copy of an expression of the objective's model.
  Expr own(const Expr& expr) const;
  /// The same for a batch, in double on the host.
  BatchData own(const Batch& given) const;
  /// Multiplies each of the loss's terms that belong to members.
  void weigh(const Expr& factor);

  Model model;
  Loss loss;
  BatchData batch;  ///< In double on the host.
};

}  // namespace costate::detail
