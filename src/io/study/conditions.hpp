// What sets the groups of a study apart: their constants, their own parameters, their inputs and their
// events.
#pragma once

#include <cmath>

#include "src/io/study/groups.hpp"
#include "src/io/study/parameters.hpp"
#include "src/io/study/rows.hpp"

namespace costate::detail {

/// All of a batch that does not depend on its output times.
struct StudyConditions {
  modelfile::Settings values{};
  std::vector<std::pair<Expr, std::vector<Series>>> inputs{};
  /// The event of the `at rows` lines, and its times in each group.
  std::optional<Event> row_event{};
  std::vector<std::vector<double>> event_times{};
  /// By group and written time, where the last row of that time lies, if the order of rows has moved it.
  std::map<std::pair<std::size_t, double>, double> moved{};
  std::optional<Event> steady_start{};
  /// The event that stands for the time `inf`, and the latest of the model's own timed events.
  std::optional<Event> steady_end{};
  double last_event = -HUGE_VAL;
  NamedValues given{};  ///< Initial states and constant inputs, from the options.

  Batch batch(const std::vector<Study::Group>& groups, const std::vector<std::vector<double>>& times) const;

 private:
  /// A time just after all else that happens in a group, at which it goes to its steady state.
  double time_of_rest(std::size_t group, double start, const std::vector<double>& times) const;
};

/// Takes the constants, the groups' own parameters and the inputs from the options and the columns.
StudyConditions read_conditions(const Translation& file, const StudyOptions& options,
                                const StudyParameters& parameters, const StudyGroups& data, StudyLog& log);

}  // namespace costate::detail
