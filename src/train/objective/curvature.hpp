// The second derivatives of an objective. Each product with its Hessian is the gradient of another objective,
// whose model has a direction; see src/system/second_order.hpp.
#pragma once

#include <costate/objective.hpp>

#include "src/model/declarations.hpp"
#include "src/train/objective/gradient_differences.hpp"
#include "src/train/objective/objective_copy.hpp"

namespace costate::detail {

class Curvature {
 public:
  /// It serves all batches that set the same symbols as the objective's does now.
  explicit Curvature(const Objective& objective);

  /// `own`, if there is one, sets each parameter that `batch` sets to the members' directions. Otherwise
  /// those are zero.
  Gradient product(const Parameters& parameters, const Batch& batch, const Parameters& direction,
                   const Batch* own = nullptr);

  /// Nothing, and a failure, where a product cannot be had.
  std::optional<ParameterMatrix> hessian(const Parameters& parameters, const Batch& batch,
                                         std::string& failure);
  /// The products that it takes.
  std::size_t directions() const;

 private:
  /// A parameter that is not frozen.
  struct Fitted {
    std::size_t block, twin;
    Expr symbol{}, twin_symbol{};  ///< In the two models, if the batch sets it.

    bool is_own() const { return graph_of(symbol) != nullptr; }
  };

  Batch with_directions(const Batch& batch, const Batch* own, double length) const;
  double length_of(const Parameters& parameters, const Parameters& direction, const Batch* own) const;
  Gradient along_entry(const Parameters& parameters, const Batch& batch, const Fitted& moved,
                       std::size_t entry);
  /// Makes the other objective's result one of the given objective.
  Gradient translated(const Evaluation& evaluation, const Parameters& like) const;

  Model model_;  // Of the given objective, whose nodes have the same ids in the copy.
  Loss loss_;
  Options options_;
  std::shared_ptr<const Layout> layout_;
  ObjectiveCopy copy_;
  Expr length_;  // The direction is divided by it, and the loss multiplied.
  std::vector<Fitted> fitted_;
  Parameters doubled_;
  std::optional<Objective> objective_;
  std::shared_ptr<const BatchData> batch_;  // The one that it has.
  std::optional<GradientDifferences> differences_;
};

/// The blocks of a ParameterMatrix for a model and a batch.
std::vector<Block> fitted_blocks(const Model& model, const Batch& batch);

}  // namespace costate::detail
