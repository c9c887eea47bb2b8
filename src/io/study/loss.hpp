// The loss of a study: the columns and `match` lines that are compared with the model, and the penalties.
#pragma once

#include "src/io/study/conditions.hpp"

namespace costate::detail {

struct StudyLoss {
  Loss loss;
  std::vector<Study::Comparison> comparisons;
  /// Why there is no loss, or nothing.
  std::string objection;
};

/// Declares the measurements as data of `model`, and sets them in `batch`.
StudyLoss build_loss(const Translation& file, const StudyOptions& options, const StudyGroups& data,
                     const StudyConditions& conditions, Model& model, Batch& batch, StudyLog& log);

}  // namespace costate::detail
