// The variational system. For a direction (dp, dy0), the tangent dy obeys
//
//   dy' = (df/dy) dy + (df/dp) dp,
//
// and is solved as further rows of the state, under the same error control.
#pragma once

#include "solvers/simulator.hpp"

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

/// The workspace's direction.
Seeds direction_seeds(const System& system);

/// Random entries of size max(|p|, 1), or the user's scale. A dense layer's has rank one, so it adds no
/// large product.
Seeds probe_seeds(const System& system, std::uint64_t seed);

/// The system with its tangent appended to the state, and the seeds' context to its own.
struct Variational {
  Variational(const Simulator& simulator, const Seeds& seeds);

  Signature initial, rhs;
  Stepping stepping;
};

/// Solves for tangents. Each lane is one direction of one member, and takes its own steps.
class TangentFlow {
 public:
  TangentFlow(Simulator& simulator, const Seeds& seeds)
      : TangentFlow(simulator, Variational(simulator, seeds)) {}

  /// Starts a set of lanes, with zero for their given tangents and their seeds' context.
  void reset(std::span<const int> members);
  double& given_tangent(int lane, int row) { return given_[(rows_ + row) * members_.size() + lane]; }
  double& seed_context(int lane, int row) { return context_[(context_rows_ + row) * members_.size() + lane]; }
  /// Solves, and merges each lane's outcome into its member's.
  void run(std::vector<Outcome>& outcomes);
  /// The tangent of the whole state at each of the lane's outputs.
  const double* tangents(int lane) const { return outputs_.data() + timelines_[lane].first * rows_; }

 private:
  TangentFlow(Simulator& simulator, Variational variational);

  const Run& run_;
  std::size_t rows_, context_rows_, all_context_rows_;
  Program initial_;
  Flow flow_;
  std::vector<int> members_;
  std::vector<Timeline> timelines_;
  std::vector<double> given_, context_, start_, outputs_;
  std::vector<Outcome> outcomes_;
};

}  // namespace costate::detail
