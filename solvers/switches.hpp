// A jump in the right-hand side that moves with a state or a parameter adds a term to the gradient, and one
// that a step crosses spoils the step's derivative. Until jumps are located, the only safe ones are those
// that depend on time alone and lie at declared breakpoints.
#pragma once

#include <optional>

#include "solvers/system.hpp"
#include "src/runtime/program.hpp"

namespace costate::detail {

class Switches {
 public:
  Switches(const System& system, Workspace& workspace);

  /// Whether the right-hand side jumps at fixed times.
  bool any_in_time() const { return !timed_.empty(); }
  /// Whether it has relu, or another kink on every entry of an array.
  bool has_many_kinks() const { return many_kinks_; }

  /// Throws unless a gradient is safe for these members. `context` has a column for each.
  void check(const Members& batch, const double* context);

 private:
  /// Looks for a jump between two times.
  void search(Span span, int zooms);
  void sample(Span span);
  [[noreturn]] void refuse(Span bracket, int row);

  const System& system_;
  Stepping stepping_;  // One-sided, like that of any solve with a jump in time.
  std::string refusal_;
  bool many_kinks_ = false;
  std::vector<Expr> timed_;
  std::optional<Program> program_;
  std::vector<double> t_, context_, sides_, margins_;
};

}  // namespace costate::detail
