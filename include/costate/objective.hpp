// An objective joins a model, a batch and a loss into one function of the parameters, with its gradient. It
// is what `train` minimises, and an optimiser of your own can call it too.
#pragma once

#include <costate/loss.hpp>
#include <costate/parameter_matrix.hpp>
#include <costate/ranks.hpp>
#include <costate/solver.hpp>

namespace costate {

namespace detail {
class ObjectiveUse;
}

/// A loss and its gradient.
class Evaluation : public Gradient {
 public:
  /// Infinite unless `ok`: a failure must never look like an improvement.
  double loss() const;
};

/// A prepared loss of a model's solutions, as a function of its parameters. Use one for each thread.
///
/// With several ranks, all make the same calls with the same batch and parameters. Each solves a share of the
/// members, and all get the whole loss and gradient, or the same failure.
class Objective {
 public:
  Objective(const Model& model, const Batch& batch, const Loss& loss, Options options = {}, Ranks ranks = {});
  /// The sum of `observed` over all output times.
  Objective(const Model& model, const Batch& batch, const Expr& observed, Options options = {},
            Ranks ranks = {});
  Objective(Objective&&) noexcept;
  Objective& operator=(Objective&&) noexcept;
  ~Objective();

  /// The loss and its gradient.
  Evaluation evaluate(const Parameters& parameters);
  /// The loss alone.
  Evaluation value(const Parameters& parameters);
  /// The Hessian of the loss times a direction: how the gradient changes as the shared parameters move that
  /// way. It costs a few gradients.
  Gradient hessian_product(const Parameters& parameters, const Parameters& direction);
  /// All second derivatives, from one such product for each entry of the parameters. Throws if one fails.
  ParameterMatrix hessian(const Parameters& parameters);

  /// Replaces the times, initial states and data. Nothing is prepared again if the same symbols are set.
  void set_batch(const Batch& batch);

  /// In the model and the options, Device::automatic() is replaced by what was chosen for the batch.
  const Model& model() const&;
  Model model() const&& { return model(); }
  const Batch& batch() const&;
  Batch batch() const&& { return batch(); }
  const Loss& loss() const&;
  Loss loss() const&& { return loss(); }
  const Options& options() const&;
  Options options() const&& { return options(); }
  const Ranks& ranks() const&;
  Ranks ranks() const&& { return ranks(); }

 private:
  friend class detail::ObjectiveUse;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace costate
