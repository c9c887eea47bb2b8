// What the rows of a study's groups do: `at rows` lines act on the model, and `match` lines are scored.
#pragma once

#include "src/io/study/sheet.hpp"

namespace costate::detail::modelfile {

/// Arguments of Batch::set.
using Settings = std::vector<std::pair<Expr, std::vector<double>>>;

/// A group's rows, as places in its lists, in the order of the solve.
std::vector<std::size_t> solve_order(const Study::Group& group, bool backward);

struct RowActions {
  /// For each group. They differ from the rows' own only where the order of rows of equal time asks for it.
  std::vector<std::vector<double>> output_times, event_times;
  std::vector<std::size_t> before;  ///< For Batch::before.
  Settings data;                    ///< Of the event.
  std::vector<std::size_t> counts;  ///< The rows of each line.
};

RowActions act_on_rows(const Translation& file, const std::vector<Sheet>& sheets,
                       const std::vector<Study::Group>& groups);

struct RowScores {
  Study::Comparison comparison;
  Expr term;
  Settings data;
};

/// Notes on the rows of a table that no `match` or `at rows` line takes, and on inputs' missing cells.
std::vector<std::string> rows_passed_over(const Translation& file, const Sheet& sheet, bool scores);

RowScores score_rows(const Translation& file, const Translation::Match& match,
                     const std::vector<Sheet>& sheets, const std::vector<Study::Group>& groups);

}  // namespace costate::detail::modelfile
