// External calls as operations. The derivatives of a call are calls too, of the same routine.
#pragma once

#include <costate/external.hpp>
#include <optional>

#include "src/device/cpu/fftw.hpp"
#include "src/graph/graph.hpp"

namespace costate::detail {

/// An External that has been checked.
struct Routine {
  explicit Routine(External given);

  /// False if it fails. An output that the user's code leaves unwritten is NaN.
  bool value(External::In x, External::Out y) const;
  /// Row i lists the inputs that output i can depend on, in the order of the user's pattern.
  SparseMatrix dependencies() const;
  /// The size against which a change of an input is small or large.
  double size_of(int input, double value) const;

  External user;
  bool finds_steady_state = false;   ///< It is our own, and fails only where there is none.
  std::optional<Fourier> fourier{};  ///< It is that transform, and so is its own derivative.
  /// Makes the routine from a point and a direction to the tangent, if it is our own and can do better than
  /// differences; see src/engine/directions.hpp.
  std::function<External()> tangent{};
};

inline bool is_users_call(const Node& node) { return node.routine && !node.routine->fourier; }
/// Whether the graph has such a node.
bool has_users_calls(const Graph& graph);

/// Divides the rows of a matrix into groups in which no two share a column.
std::vector<std::vector<int>> group_rows(const SparseMatrix& matrix);

bool all_finite(std::span<const double> values);

/// Op::external, with operand x, or one of its derivatives, with operands x and a direction. Each operand is
/// in double on the host, and holds the routine's vector once for each row of a matrix.
Expr call_routine(Op op, std::shared_ptr<const Routine> routine, const std::vector<Expr>& operands,
                  Shape shape);

/// The tangent of the call y, given a tangent d of its operand number `index`.
Expr call_tangent(const Expr& y, int index, const Expr& d);
/// The cotangent that the call y, with cotangent d, passes to its operand number `index`.
Expr call_cotangent(const Expr& y, int index, const Expr& d);

}  // namespace costate::detail
