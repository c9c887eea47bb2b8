#pragma once

#include <costate/objective.hpp>

namespace costate::detail {

/// An objective's loss and gradient at one value of its unknowns.
struct Trial {
  Evaluation evaluation;
  Parameters joined{};  ///< The gradient, if members have unknowns of their own.

  bool ok() const { return evaluation.ok(); }
  double loss() const { return evaluation.loss(); }
  const Parameters& gradient() const { return joined.size() > 0 ? joined : evaluation.parameters(); }
};

/// What training changes, as one vector: the model's blocks, then a block for each parameter that the batch
/// sets and that is not frozen. Those blocks hold member after member, on the ensemble's GPU if it has one.
class Unknowns {
 public:
  explicit Unknowns(Objective& objective);

  /// The vector of these shared parameters, in the model's layout, and of the values in the batch.
  Parameters start(Parameters shared) const;
  /// The objective has the same batch afterwards.
  Trial evaluate(const Parameters& unknowns);

  /// The model's blocks. The result lasts until the next call, and no longer than `unknowns`.
  const Parameters& shared(const Parameters& unknowns);
  /// The objective's batch with the members' own values.
  Batch batch(const Parameters& unknowns) const;

 private:
  struct Own {
    Expr symbol;
    std::size_t block;
  };

  /// With zeros for the members' own.
  Parameters joined(const Parameters& shared) const;

  Objective& objective_;
  std::size_t members_;
  std::vector<Own> own_;
  std::shared_ptr<const Layout> layout_;
  Parameters shared_;
};

}  // namespace costate::detail
