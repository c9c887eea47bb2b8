// The data behind Solution, Gradient, Evaluation and the other public results, which share it by pointer.
// What a GPU has computed stays there until it is asked for.
#pragma once

#include <costate/parameters.hpp>
#include <costate/solution.hpp>
#include <mutex>

#include "solvers/output/trajectory.hpp"
#include "src/model/vectors.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

struct Totals {
  std::size_t failed = 0, probes_dropped = 0, stiff = 0, stopped = 0;
  Stats stats, derivative_stats;
};

/// What a kernel found out about each member. It stays where it was computed until it is asked for.
struct Resident {
  Totals totals;
  Buffer outcomes;  ///< A MemberOutcome for each.
  Buffer by_given;  ///< Like ResultData::by_given, with two more rows for the ends of the span.
};

struct Recording;
struct ResultData;

/// What all ranks know of a loss whose members they have shared. Other outcomes stay with their rank.
struct Spread {
  Totals totals;
  std::size_t outputs_beyond_stop = 0;
  std::size_t first_failed = 0;  ///< If any failed.
  Outcome first_failure;
  std::size_t first_own = 0;
  std::shared_ptr<const ResultData> own;  ///< Of this rank's members, if it has any.
};

/// What the public results hold. Each kind of result fills its own part.
struct ResultData {
  std::shared_ptr<const BatchData> batch;
  std::shared_ptr<const Symbols> symbols;
  Choices choices;
  bool skips_failed = false;
  std::string fault;  ///< A failure that is no one member's.

  // These are attached to a finished result.
  mutable std::optional<ErrorEstimate> estimate;
  mutable std::vector<Extrapolation> extrapolations;

  // A solution.
  Buffer states;
  std::shared_ptr<const Trajectory> trajectory;
  /// For each entry of the states, a value for each of `direction_columns`; with Options::by_initial, then
  /// for the start and the end.
  std::vector<double> tangents;
  std::shared_ptr<Recording> recording;  ///< From Solver::record.

  // A gradient.
  bool has_gradient = false, by_initial = false;
  Parameters gradient;
  double loss = 0;

  // For each member. A kernel fills `resident` instead, so finished records are read through the calls below.
  mutable std::vector<Outcome> outcomes;
  mutable std::vector<double> by_given;  ///< A row for each row of the system, and a column for each member.
  mutable std::vector<Span> by_span;
  std::optional<Resident> resident;
  std::optional<Spread> spread;  ///< In place of `outcomes`.

  /// Keeps the sum over members, or notes as the fault that it is not finite.
  void set_gradient(Parameters sum);

  Totals totals() const;
  /// Whether failed members leave it with no loss and no gradient.
  bool has_failed() const {
    return totals().failed >= (!skips_failed ? 1 : outcomes.empty() ? batch->count : outcomes.size());
  }
  /// Brings the members' figures to the host.
  const ResultData& fetched() const;
  std::span<const double> host_states() const;

 private:
  mutable std::once_flag members_fetched_, states_fetched_;
  mutable std::vector<double> host_states_;
};

struct Results {
  template <class Kind>
  static Kind make(const std::shared_ptr<const ResultData>& record) {
    Kind result;
    result.record_ = record;
    return result;
  }
  static const std::shared_ptr<const ResultData>& record(const Result& result) { return result.record_; }
};

}  // namespace costate::detail
