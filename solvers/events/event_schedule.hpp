// Timed events and the knots of inputs need no root finding, since their times are known before the solve.
// They are listed beforehand for each member, in the order in which the solve will reach them.
#pragma once

#include "src/backend/program.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

/// The jumps whose times are known before a solve: timed events and the knots of inputs.
///
/// A member's schedule is the given values of the inputs' rows, then an entry for each jump in the order of
/// the solve, then one whose time is NaN. Entries are laid out like cues; see instant.hpp.
struct EventSchedule {
  std::vector<double> numbers;
  std::vector<std::size_t>
      offsets;  ///< Where each member's begins, and the last ends. Empty if they share one.

  const double* of(std::size_t member) const {
    return numbers.data() + (offsets.empty() ? 0 : offsets[member]);
  }
};

/// What a batch gives for the rows of a system and for its context, with a column for each member. Its
/// columns must be on the host.
void load_members(const System& system, const BatchData& batch, std::size_t first, std::size_t members,
                  std::vector<double>& given, std::vector<double>& context);

class EventPlanner {
 public:
  EventPlanner(const System& system, Workspace& workspace);

  /// At the workspace's parameters. Null if the system has no events. Throws if an event's data do not fit.
  std::shared_ptr<const EventSchedule> plan(const std::shared_ptr<const BatchData>& batch);

 private:
  class Writer;

  const System& system_;
  std::vector<Expr> moving_times_;
  Program times_;
  std::shared_ptr<const BatchData> batch_;
  std::shared_ptr<const EventSchedule> schedule_;
};

}  // namespace costate::detail
