// One table as a model file sees it: which column each name has, and the time of each row.
#pragma once

#include <costate/table.hpp>
#include "src/io/study/study.hpp"

#include "src/io/model_file/translation.hpp"
#include "src/io/table/time_column.hpp"

namespace costate::detail::modelfile {

/// A name of the model that a column can have.
struct Wanted {
  enum Role { cells, input, constant, measurement };
  std::string name;  ///< "conc", or an entry such as "Y[3]".
  Role role;
  Expr value{};
};

/// All such names of a file. Throws if an option maps another.
std::vector<Wanted> wanted_by(const Translation& file, const StudyOptions& options,
                              const std::vector<costate::Table>& tables);

class Sheet {
 public:
  /// Where there are several tables, one may lack a header that the options name.
  Sheet(costate::Table table, const std::vector<Wanted>& wanted, const StudyOptions& options, bool is_alone);

  const costate::Table& table() const { return table_; }
  std::optional<std::size_t> column(const std::string& name) const;
  std::optional<std::size_t> group_column() const { return group_; }
  /// Whether the model or an option has a use for a column.
  bool reads(std::size_t column) const;

  /// Nothing unless the time has dates.
  std::optional<DateTime> earliest_date() const;
  /// Finds the time of each row. Dates count from `origin`.
  void count_times_from(const DateTime& origin);
  /// TimeColumn::check_series, unless the time is an expression.
  std::string check_series(std::span<const std::size_t> rows) const;
  const std::vector<double>& times() const { return times_; }
  const costate::Table::Heading& time_heading() const { return time_heading_; }
  /// "data.csv, line 7"
  std::string where(std::size_t row) const;

  /// The table's, and those on its times.
  const std::vector<std::string>& notes() const { return notes_; }
  /// Lines on the table, each name's column, and the columns left unused.
  std::string describe(const std::vector<Wanted>& wanted) const;

 private:
  void find_time(const StudyOptions& options);
  std::optional<std::size_t> usual_time_column() const;
  void add_time_column(std::size_t column, const StudyOptions& options);
  bool is_time(std::size_t column) const;
  /// The time's expression, given the value of each header and of `row`.
  double computed_time(const Term& term, const std::function<double(std::size_t)>& cell,
                       std::size_t row) const;
  void match(const std::vector<Wanted>& wanted, const StudyOptions& options, bool is_alone);

  costate::Table table_;
  std::vector<std::string> notes_ = table_.notes();
  std::map<std::string, std::size_t> columns_;
  std::map<std::size_t, TimeColumn> time_columns_;
  std::optional<ModelSource> time_expression_;
  std::optional<std::size_t> group_;
  std::vector<double> times_;
  costate::Table::Heading time_heading_;
};

/// Computes the parts of `at rows` and `match` lines that a row decides.
class RowReader {
 public:
  explicit RowReader(const ModelSyntax& syntax);

  void move_to(const Sheet& sheet, std::size_t row);
  bool selects(const Translation::RowRule& rule);
  /// Finite, or else an error that names the row. NaN if `may_miss` and a cell is missing.
  double value(const Translation::RowRule& rule, const Term& term, bool may_miss = false);
  /// The row's place, and the line of the model file that the message is about.
  [[noreturn]] void refuse(const Translation::RowRule& rule, std::string_view message) const;

 private:
  std::size_t column_of(const Term& name);

  const ModelSyntax& syntax_;
  NumberWalk walk_;
  NumberWalk::Row cells_;
  const Sheet* sheet_ = nullptr;
  std::size_t row_ = 0;
  std::optional<std::size_t> missing_;  // The column of a missing cell that was read.
};

}  // namespace costate::detail::modelfile
