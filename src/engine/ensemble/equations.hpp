// The equations that one member of an ensemble kernel steps. source.cpp writes them as text.
#pragma once

#include <costate/error.hpp>
#include <functional>

#include "solvers/drivers/prepared_model.hpp"
#include "src/engine/job.hpp"
#include "src/system/tangents.hpp"

namespace costate::detail {

/// Beyond these a thread has too much memory of its own, or its code takes too long to compile.
constexpr std::size_t most_kernel_states = 128, most_kernel_switches = 32, most_kernel_width = 100,
                      most_kernel_operations = 6000, most_kernel_entries = 128,
                      most_kernel_parameters = 40000;

/// The model does not fit one thread. The message says why.
class TooLarge : public Error {
 public:
  using Error::Error;
};

/// Throws TooLarge if `count` exceeds `most`.
void limit_thread(std::string_view what, std::size_t count, std::size_t most);

struct KernelEquations {
  using Exprs = std::vector<Expr>;

  struct Direction {
    Tangent of_state;  ///< Its tangent of the stepped rows is an input.
    Tangent of_given;  ///< At the start, before System::initial.
    Expr size;         ///< Of a change that matters.
  };

  KernelEquations(const PreparedModel& prepared, Job job, Sensitivity sensitivity);

  int width() const { return rows * (1 + static_cast<int>(directions.size())); }
  /// Of a value for each leaf of the system's state, those that the kernel steps.
  Exprs stepped(const Exprs& values) const { return {values.begin(), values.begin() + std::ssize(y)}; }
  /// The values, and then their tangent in each direction.
  Exprs with_tangents(const Exprs& values, Tangent Direction::*tangent = &Direction::of_state) const;
  Exprs inputs_like(const Exprs& leaves) const;
  /// Values shaped like `leaves`: 1 in one row, and 0 in the others.
  Exprs one_hot(const Exprs& leaves, int row) const { return ones_in(leaves, {&row, 1}); }
  /// The same for several rows.
  Exprs ones_in(const Exprs& leaves, std::span<const int> which) const;

  Graph& graph;
  const Job job;
  const bool scores, differentiates, reverses, probes, by_initial;
  const int rows;
  Exprs states, coupled, y;  ///< The model's own states, those in Newton's matrix, and all that are stepped.
  Exprs own, data, rhs, residual, initial;
  /// Leaves for the sizes of parameter_sizes.hpp that it needs, and their values, given the start's.
  Exprs sizes, size_values;
  Expr observed;
  std::vector<Direction> directions;
  std::vector<std::size_t> shared;  ///< The entry of the flat vector for each of the first directions.

 private:
  Exprs filled(const Exprs& leaves, const std::function<double(int)>& number) const;
  void check_size(const PreparedModel& prepared) const;
  void score_by_cotangents(const System& system);
  void add_sizes(const System& system);
  /// `given` has the tangent of each leaf of the state at the start.
  void add_direction(const System& system, const Seeds& seeds, const Exprs& given, const Expr& size);
  void add_probe(const PreparedModel& prepared);
  void add_directions(const PreparedModel& prepared);

  Exprs state_sizes_;  // Among `sizes`, with Options::by_initial.
};

}  // namespace costate::detail
