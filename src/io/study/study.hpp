// A model file joined with tables: all that an Objective, a prediction and a report need.
// docs/reference/model-file.md says how columns are matched.
#pragma once

#include <costate/loss.hpp>
#include <costate/model_file.hpp>
#include <costate/table.hpp>
#include <map>

#include "src/io/study/log.hpp"
#include "src/io/table/time_column.hpp"

namespace costate::detail {

class StudyGroups;
class StudyParameters;
struct StudyConditions;

/// Values by name. An array or a network has its entries in a flat list; one number fills an array.
using NamedValues = std::map<std::string, std::vector<double>>;

/// What is known of a network's weights beside their values.
struct NetworkOrigin {
  std::string layers;
  std::optional<InputRange> range{};
};

/// What a fit found.
struct FittedValues {
  NamedValues shared{};
  /// By the group's name, the parameters that were fitted for each group.
  std::map<std::string, NamedValues> groups{};
  std::map<std::string, NetworkOrigin> networks{};
  /// How it counted time, which other tables must then do alike.
  std::optional<TimeUnit> time_unit{};
  std::optional<DateTime> first_date{};
};

/// Values come from the model file, then `from`, then columns, then `set`; the last wins.
struct StudyOptions {
  /// A header, or an expression of headers and `row`. Empty means the column `t`, `time` or `date`.
  std::string time{};
  /// The model's, for a column of dates, clock times or durations.
  std::optional<TimeUnit> time_unit{};
  /// The header for a name of the model, where the two differ.
  std::map<std::string, std::string> columns{};
  /// The header whose cells divide a table into trajectories.
  std::string group{};
  /// Compares logarithms. It is refused for a file with `match` lines.
  bool logarithmic = false;
  /// Parameters that each group has its own value of. Those in `from.groups` are added.
  std::vector<std::string> each{};
  /// The only parameters, constants and networks to fit, beside `each`. Empty means every `param` and `net`.
  std::vector<std::string> fit{};
  FittedValues from{};
  /// For parameters, constants and networks; a state's initial value; or an input, which is then constant.
  NamedValues set{};
  /// False reads only what a solve needs: times, groups, constants, inputs and events.
  bool compare = true;
  /// `batch_at` will be given the time `inf`, though no table may have it.
  bool needs_steady_end = false;
};

/// Each group is a member of the batch, and each of its rows an output, in the order of the file.
/// Bad input is an Error that names the table's line, or the option of the command that mends it.
class Study {
 public:
  struct Group {
    /// The cell of the group's column, or the table's name, or "table: cell". Empty for a lone trajectory.
    std::string name;
    std::size_t table = 0;
    std::vector<std::size_t> rows{};  ///< In that table.
    std::vector<double> times{};      ///< Of those rows.
    double start = 0;
  };

  /// A column that is compared with a state or an observable, or a `match` line.
  struct Comparison {
    std::string name, unit;
    Expr predicted;  ///< For `predict`.
    /// For each output of the batch, group after group. NaN where nothing is compared.
    std::vector<double> measured;
    /// The standard deviation of a `match` line, and else 1.
    Expr sigma = 1;
    /// `predicted` uses a row's cells, so it has no value in `batch_at`.
    bool needs_rows = false;
  };

  Study(const ModelFile& file, const std::vector<Table>& tables, const StudyOptions& options = {});
  /// With no table: one group with these times, and nothing to compare.
  Study(const ModelFile& file, const std::vector<double>& times, const StudyOptions& options = {});

  /// The file's model with the options' values declared, and all that is not fitted frozen. It accepts the
  /// file's expressions, and the Parameters of any other study of the file.
  const Model& model() const { return model_; }
  const Batch& batch() const { return batch_; }
  /// Throws, with the names on both sides, if nothing is compared.
  const Loss& loss() const;
  /// The loss is a negative log-likelihood, since the file has `match` lines.
  bool is_likelihood() const;
  /// Those of the file, for what is fitted.
  const std::vector<Bound>& bounds() const { return bounds_; }

  const std::vector<Group>& groups() const { return groups_; }
  const std::vector<Comparison>& comparisons() const { return comparisons_; }
  /// The parameters that each group has its own value of.
  const std::vector<ModelFile::Symbol>& each() const { return each_; }
  /// The time's header or expression, and its unit.
  const std::string& time_name() const { return time_name_; }
  const std::string& time_unit() const { return time_unit_; }
  /// Lines that say what was read: each name's column and unit, the start, the groups, the count of cells
  /// used, the columns left unused, and the groups that `from` does not know.
  const std::string& summary() const { return log_.summary; }
  /// Those of its lines that tell of rows left out or read in a special way, and its warnings.
  const std::vector<std::string>& notes() const { return log_.notes; }

  /// The groups, with their constants, inputs and events, at other times: one list for all, or one for each.
  /// Their own parameters are those of `fitted`, which is `batch()` or a Fit's batch.
  Batch batch_at(const std::vector<std::vector<double>>& times, const Batch& fitted) const;
  /// A fit's result, as StudyOptions::from takes it: all that was fitted, set, or taken from `from`.
  FittedValues values(const Parameters& parameters, const Batch& fitted) const;

 private:
  Study(const ModelFile& file, const StudyOptions& options);
  void keep(const StudyParameters& parameters, const StudyGroups& data, StudyConditions conditions);

  std::shared_ptr<const Translation> file_;
  Model model_;
  Batch batch_{0.0};
  Loss loss_;
  std::vector<Bound> bounds_;
  std::vector<Group> groups_;
  std::vector<Comparison> comparisons_;
  std::vector<ModelFile::Symbol> each_;
  std::vector<std::string> reported_;  // The names in FittedValues::shared.
  std::optional<TimeUnit> model_time_unit_;
  std::optional<DateTime> first_date_;
  std::string time_name_ = "t", time_unit_, no_loss_;
  StudyLog log_;
  std::shared_ptr<const StudyConditions> conditions_;
};

}  // namespace costate::detail
