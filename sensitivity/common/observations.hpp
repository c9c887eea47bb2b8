// The outputs of a solved run, as the lanes of a program.
#pragma once

#include <bitset>

#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

struct Observation {
  int member;
  std::size_t index, datum;  ///< Among the run's outputs, and among those that have data.
  double time;
  std::bitset<marks> kind;
};

/// One member's outputs, by their slot in its timeline.
class MemberOutputs {
 public:
  MemberOutputs(const Run& run, int member, const Outcome& outcome);
  Observation at(int slot) const;

 private:
  Timeline line_;
  Outcome outcome_;
  int member_, last_;
  std::size_t first_datum_;
};

/// Appends the member's outputs at which the loss has a term. Fails it instead if they lie beyond its stop.
void list_observations(const PreparedModel& prepared, int member, Outcome& outcome,
                       std::vector<Observation>& list);

/// The outputs that the solve got to. The others have NaN for a state.
std::vector<Observation> reached_outputs(const PreparedModel& prepared, const std::vector<Outcome>& outcomes);

/// How many lanes to take at once, if each has this many numbers.
inline std::size_t most_lanes(std::size_t numbers) {
  return std::clamp<std::size_t>((1 << 20) / numbers, 1, 1024);
}

/// All that a term of the loss can read, as one group of a program's inputs.
class ObservationLanes {
 public:
  static std::vector<Expr> leaves(const System& system);

  /// The group's matrix, which lasts until the next call.
  const double* load(const PreparedModel& prepared, std::span<const Observation> observations);

 private:
  std::vector<double> matrix_;
};

/// Evaluates one of the system's expressions at some outputs, and hands over each entry at each of them.
void evaluate_at(PreparedModel& prepared, const Expr& expr, std::span<const Observation> observations,
                 const std::function<void(const Observation&, std::size_t entry, double value)>& take);

}  // namespace costate::detail
