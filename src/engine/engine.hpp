#pragma once

#include "sensitivity/common/pullback.hpp"
#include "sensitivity/forward/jacobian.hpp"
#include "src/engine/ensemble/kernels.hpp"
#include "src/engine/sensitivity_choice.hpp"

namespace costate::detail {

/// Everything derived from a model, for batches that set the same symbols.
class Engine {
 public:
  Engine(const Model& model, const BatchData& batch, const Loss& loss, const Options& options)
      : prepared(model, batch, loss, options) {}

  Pullback& pullback() { return pullback_ ? *pullback_ : pullback_.emplace(prepared); }

  PreparedModel prepared;
  Jacobians jacobians{prepared};
  Kernels kernels{prepared};
  SensitivityChoice choice{prepared, kernels};

 private:
  std::optional<Pullback> pullback_;
};

}  // namespace costate::detail
