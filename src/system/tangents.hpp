// The tangent transformation. For a direction (dp, dy0), the tangent dy obeys
//
//   dy' = (df/dy) dy + (df/dp) dp,
//
// and is solved as further rows of the state, under the same error control. Forward mode, a product with the
// Jacobian and the discrete adjoint's probe differ only in their Seeds, on the host and in kernels alike.
#pragma once

#include "src/system/system.hpp"

namespace costate::detail {

/// A tangent for each parameter that the solution depends on.
struct Seeds {
  std::vector<System::Trainable> parameters;
  std::vector<Expr> tangents;
  std::vector<Expr> context;  ///< Per-lane inputs that the tangents read.
  /// If there are any, the tangent of each leaf of the state is read times one of these.
  std::vector<Expr> jitter{};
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
///
/// A state may keep a symmetry exactly, as a field does that is uniform along one axis. The modes that break
/// it would then never limit the steps, and their costate would grow without bound. So the probe's jitter
/// breaks it.
///
/// With `factors`, the context must be those leaves times them, which spares each stage that product.
Seeds probe_seeds(const System& system, std::uint64_t seed, std::vector<double>* factors = nullptr);

/// One entry of one parameter, the same in all lanes.
Seeds entry_seeds(const System::Trainable& parameter, int entry);

/// The probe also moves whatever else a gradient is taken by. For each of the system's rows, this is its
/// tangent at the start over the row's size; or zero.
std::vector<double> probe_start(const System& system, std::uint64_t seed, bool by_initial);

/// One direction in which a system's functions are differentiated.
class Tangent {
 public:
  /// `state` has the tangent of each of the system's leaves: new inputs, unless it is known.
  Tangent(const System& system, const Seeds& seeds, std::vector<Expr> state);

  const std::vector<Expr>& state() const { return state_; }

  /// The tangents of values that are functions of the system's state, such as its right-hand side or a jump.
  std::vector<Expr> of(std::span<const Expr> values) const { return jvp(values, leaves_, changes_); }

 private:
  std::vector<Expr> state_, leaves_, changes_;
};

}  // namespace costate::detail
