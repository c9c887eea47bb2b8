// Runs a program whose lanes have several tangents each, where compiled code does not do so by itself.
//
// Each tangent of each lane becomes a lane. The rows of the tangents already are such a matrix, as Signature
// lays them out, so only the rows that the tangents have in common are repeated.
#pragma once

#include "src/compile/schedule.hpp"

namespace costate::detail {

class TangentLayout {
 public:
  explicit TangentLayout(const Signature& signature);

  /// The call with a lane for each tangent. Its matrices are this object's.
  Call widen(const Call& call);

  /// Copies the outputs of the widened call to those of the original one.
  void narrow(const Call& call) const;

 private:
  struct Group {
    std::size_t common, tangent;  ///< Rows.
    std::vector<double> matrix{};
  };

  std::size_t directions_;
  std::vector<Group> inputs_, outputs_;
  std::vector<const double*> input_matrices_;
  std::vector<double*> output_matrices_;
};

}  // namespace costate::detail
