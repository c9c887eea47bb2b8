// The tables' part of a study: their rows, divided into groups that are each one trajectory with its start.
#pragma once

#include "src/io/study/log.hpp"
#include "src/io/study/sheet.hpp"

namespace costate::detail {

class StudyGroups {
 public:
  StudyGroups(const Translation& file, const std::vector<Table>& tables, const StudyOptions& options,
              StudyLog& log);
  /// With no table, there is one group with these times.
  StudyGroups(const Translation& file, const std::vector<double>& times, const StudyOptions& options,
              StudyLog& log);

  const std::vector<Study::Group>& groups() const { return groups_; }
  const std::vector<modelfile::Sheet>& sheets() const { return sheets_; }
  const std::vector<modelfile::Wanted>& wanted() const { return wanted_; }
  /// The name that a group would have in a fit of several tables.
  const std::string& alias(std::size_t group) const { return aliases_[group]; }
  const std::optional<DateTime>& first_date() const { return first_date_; }

  bool has_column(const std::string& name) const;
  /// The unit that the tables give a name, or the time. Throws if they disagree.
  std::string unit_of(const std::optional<std::string>& name) const;

 private:
  void count_times();
  void describe(const modelfile::Sheet& sheet);
  void check_tables_agree() const;
  /// The file's own name, or its path where that is not enough.
  std::string table_name(std::size_t table) const;
  void divide(std::size_t index);
  void check_series();
  void set_starts();
  void check_event_times();

  const Translation& file_;
  const StudyOptions& options_;
  StudyLog& log_;
  std::vector<modelfile::Wanted> wanted_;
  std::vector<modelfile::Sheet> sheets_;
  std::vector<Study::Group> groups_;
  std::vector<std::string> aliases_;
  std::optional<DateTime> first_date_ = options_.from.first_date;
  bool has_dates_ = false;
};

}  // namespace costate::detail
