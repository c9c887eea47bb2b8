// What sets the groups of a study apart: their constants, their own parameters, their inputs and their
// events.
#pragma once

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
  NamedValues given{};  ///< Initial states and constant inputs, from the options.

  Batch batch(const std::vector<Study::Group>& groups, const std::vector<std::vector<double>>& times) const;
};

/// Takes the constants, the groups' own parameters and the inputs from the options and the columns.
StudyConditions read_conditions(const Translation& file, const StudyOptions& options,
                                const StudyParameters& parameters, const StudyGroups& data, StudyLog& log);

}  // namespace costate::detail
