// The variational system. For a direction (dp, dy0), the tangent dy obeys
//
//   dy' = (df/dy) dy + (df/dp) dp,
//
// and is solved as further rows of the state, under the same error control.
#pragma once

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

/// A tangent for each parameter that the solution depends on.
struct Seeds {
  std::vector<System::Trainable> parameters;
  std::vector<Expr> tangents;
  std::vector<Expr> context;  ///< Per-lane inputs that the tangents read.
};

/// One entry of the flat vector in each lane. The context is its index, then its size, which networks take
/// as 1.
Seeds unit_seeds(const System& system);
/// The same for the parameters that `exprs` depend on.
Seeds unit_seeds(const System& system, std::span<const Expr> exprs);

/// The workspace's direction.
Seeds direction_seeds(const System& system);

/// Random entries of each parameter's size, with ParameterSizes::leaves as the context. A dense layer's has
/// rank one, so it adds no large product.
/// With `factors`, the context must be those leaves times them, which spares each stage that product.
Seeds probe_seeds(const System& system, std::uint64_t seed, std::vector<double>* factors = nullptr);

/// The system with its tangent appended to the state, and the seeds' context to its own.
struct Variational {
  Variational(const PreparedModel& prepared, const Seeds& seeds, int tangents);

  Signature initial;
  ForwardPass::Equations equations;
};

/// Solves for tangents. A job is a bundle of directions of one member, which share their steps, their events
/// and an implicit method's matrix.
class TangentPass {
 public:
  TangentPass(PreparedModel& prepared, const Seeds& seeds, int directions)
      : TangentPass(prepared, Variational(prepared, seeds, directions)) {}

  int directions() const { return static_cast<int>(directions_); }
  /// Starts a set of jobs, with zero for their given tangents and their seeds' context.
  void reset(std::span<const int> members);
  double& given_tangent(int job, int direction, int row) { return given_[at(rows_, job, direction, row)]; }
  double& seed_context(int job, int direction, int row) {
    return context_[at(context_rows_, job, direction, row)];
  }
  /// Solves, and merges each job's outcome into its member's.
  void run(std::vector<Outcome>& outcomes);
  /// One tangent of the whole state at each of the job's outputs.
  Rows<const double> tangents(int job, int direction) const {
    return {outputs_.data() + timelines_[job].first * rows_ * directions_ + direction, directions_};
  }

 private:
  TangentPass(PreparedModel& prepared, Variational variational);
  std::size_t at(std::size_t shared_rows, int job, int direction, int row) const {
    return (shared_rows + row * directions_ + direction) * members_.size() + job;
  }

  const Run& run_;
  std::size_t rows_, context_rows_, directions_;
  Program initial_;
  ForwardPass pass_;
  std::vector<int> members_;
  std::vector<Timeline> timelines_;
  std::vector<double> starts_, given_, context_, start_, outputs_;
  std::vector<Outcome> outcomes_;
};

}  // namespace costate::detail
