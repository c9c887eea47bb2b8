// The equations that one member of an ensemble kernel steps. source.cpp writes them as text.
#pragma once

#include <costate/error.hpp>
#include <functional>

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

enum class KernelJob {
  solve,
  jacobian,
  loss,
  gradient,  ///< Of the loss.
  pullback,  ///< Of the sum of the states times a last column, of cotangents.
};

/// Beyond these a thread runs out of registers, or its code takes too long to compile.
constexpr std::size_t most_kernel_states = 32, most_kernel_width = 100, most_kernel_operations = 6000,
                      most_kernel_entries = 128, most_kernel_parameters = 2048;

/// The model does not fit one thread. The message says why.
class TooLarge : public Error {
 public:
  using Error::Error;
};

/// Throws TooLarge if `count` exceeds `most`.
void limit_thread(std::string_view what, std::size_t count, std::size_t most);

bool has_gpu(const Ensemble& ensemble);

/// The entries of the flat vector that forward sensitivities are taken by. The rows of Run::given follow
/// them.
std::vector<std::size_t> shared_directions(const System& system);

struct KernelEquations {
  using Exprs = std::vector<Expr>;

  /// A tangent of the state, with the tangents of the leaves that it belongs to.
  struct Direction {
    Exprs state, leaves, seeds;
    Exprs given;  ///< Of the given state.
    Expr size;    ///< Of a change that matters.
  };

  KernelEquations(const PreparedModel& prepared, KernelJob job, Sensitivity sensitivity);

  int width() const { return rows * (1 + static_cast<int>(directions.size())); }
  /// Of a value for each leaf of the system's state, those that the kernel steps.
  Exprs stepped(const Exprs& values) const { return {values.begin(), values.begin() + std::ssize(y)}; }
  /// The values, and then their tangent in each direction.
  Exprs with_tangents(const Exprs& values, Exprs Direction::*state = &Direction::state) const;
  Exprs inputs_like(const Exprs& leaves) const;
  /// Values shaped like `leaves`: 1 in one row, and 0 in the others.
  Exprs one_hot(const Exprs& leaves, int row) const;

  Graph& graph;
  const KernelJob job;
  const bool scores, differentiates, reverses, probes, by_initial;
  const int rows;
  Exprs states, y;  ///< The model's own states, and all that are stepped.
  Exprs own, data, rhs, initial;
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
  void add_probe(const PreparedModel& prepared);
  void add_directions(const PreparedModel& prepared);

  Exprs state_sizes_;  // Among `sizes`, with Options::by_initial.
};

}  // namespace costate::detail
