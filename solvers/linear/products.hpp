// Jacobian-vector products of the right-hand side, for implicit methods. They come from automatic
// differentiation, and need no stored Jacobian.
#pragma once

#include "solvers/linear/linear_system.hpp"
#include "src/backend/program.hpp"

namespace costate::detail {

/// Products of vectors with the J of linear_system.hpp, or with its transpose.
///
/// A partial derivative that is not finite, as that of sqrt at 0, counts as zero. It is dropped where it
/// arises: in the result it would already have spoilt every term that it was added to.
/// The product of J, or of its transpose, with a vector. It takes time, state, context and that vector.
Signature product_signature(const StageEquations& equations, bool transposed);

class Products {
 public:
  /// What the arithmetic of a product involves.
  struct Profile {
    std::size_t entries = 0;  ///< Of all values of one lane.
    bool has_float = false, uses_gpu = false;
  };

  Products(const StageEquations& equations, bool transposed);

  const Profile& profile() const { return profile_; }
  /// False if an entry of the result is not finite all the same.
  bool multiply(int lanes, const double* t, const double* y, const double* context, const double* vectors,
                double* result);

 private:
  Products(const System& system, Workspace& workspace, int states, const Signature& signature);

  std::size_t states_;
  Profile profile_;
  Program plain_;
  Program guarded_;  // Slower, and the same to the bit wherever the plain one is finite.
};

}  // namespace costate::detail
