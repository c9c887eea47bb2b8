// Solves for every row of a system, so that any of its expressions can be evaluated at the outputs. Whichever
// back end does the work, the result is in the prepared model's run.
#pragma once

#include "src/engine/engine.hpp"

namespace costate::detail {

class RowSolver {
 public:
  RowSolver(const Model& model, const BatchData& batch, const Loss& loss, Options options);

  /// `where` is the public call, for messages.
  std::shared_ptr<ResultData> solve(std::string_view where, const Parameters& parameters,
                                    const std::shared_ptr<const BatchData>& batch);
  /// The same, with forward sensitivities.
  std::shared_ptr<ResultData> differentiate(std::string_view where, const Parameters& parameters,
                                            const std::shared_ptr<const BatchData>& batch);

  /// The entry of the flat vector for each direction. The shared ones come first, then the members' own.
  const std::vector<std::size_t>& directions() const { return directions_; }
  std::size_t shared_count() const { return directions_.size() - (rows_ - stepped_); }
  /// Of one row at one output, after `differentiate`.
  double tangent(std::size_t output, std::size_t row, std::size_t direction) const {
    if (row >= stepped_) return row + directions_.size() == direction + rows_ ? 1 : 0;
    return tangents_[(output * stepped_ + row) * directions_.size() + direction];
  }

  Engine engine;
  PreparedModel& prepared = engine.prepared();

 private:
  std::shared_ptr<ResultData> run(Job job, std::string_view where, const Parameters& parameters,
                                  const std::shared_ptr<const BatchData>& batch);

  std::size_t rows_ = prepared.system.rows, stepped_ = prepared.system.first_own_row;
  std::vector<std::size_t> directions_ = direction_columns(prepared);
  std::vector<double> tangents_;
};

}  // namespace costate::detail
