// `predict`, prepared once for several calls.
#pragma once

#include <costate/predict.hpp>

#include "src/engine/placement.hpp"
#include "src/engine/row_solver.hpp"

namespace costate::detail {

class Predictor {
 public:
  Predictor(const Model& model, const Batch& batch, const Expr& expr, const Options& options);

  /// The batch must set the same symbols as the first. Options::check is left to the caller.
  Prediction operator()(const Parameters& parameters, const Batch& batch);

 private:
  Placement placed_;
  RowSolver solver_;
};

}  // namespace costate::detail
