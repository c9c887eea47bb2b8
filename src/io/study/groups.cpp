#include "src/io/study/groups.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "src/base/fail.hpp"
#include "src/io/study/dosing_columns.hpp"
#include "src/io/study/rows.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/table.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

using modelfile::Sheet;
using modelfile::Wanted;
using Group = Study::Group;

namespace {

std::string base_name(const std::string& path) { return path.substr(path.find_last_of('/') + 1); }

}  // namespace

StudyGroups::StudyGroups(const Translation& file, const std::vector<Table>& tables,
                         const StudyOptions& options, StudyLog& log)
    : file_(file), options_(options), log_(log) {
  if (tables.empty()) fail("a study needs a table, or a list of times");
  wanted_ = modelfile::wanted_by(file, options, tables);
  for (const Table& table : tables) sheets_.emplace_back(table, wanted_, options, tables.size() == 1);
  count_times();
  for (const Sheet& sheet : sheets_) {
    modelfile::refuse_unread_dosing_columns(file, sheet, options.compare);
    describe(sheet);
  }
  check_tables_agree();
  for (std::size_t table = 0; table < tables.size(); ++table) divide(table);
  check_series();
  set_starts();
  check_event_times();
  if (groups_.size() == 1) return;
  std::vector<std::string> names;
  names.reserve(groups_.size());
  for (const Group& group : groups_) names.push_back(group.name);
  log.summary += fmt::format("{} groups: {}\n", names.size(), listed(names));
}

StudyGroups::StudyGroups(const Translation& file, const std::vector<double>& times,
                         const StudyOptions& options, StudyLog& log)
    : file_(file),
      options_(options),
      log_(log),
      groups_{{"", 0, {}, times, file.start_for(times)}},
      aliases_(1) {
  check_event_times();
  if (!file.actions.empty()) log.summary += "There is no table, so no 'at rows' line acts.\n";
}

void StudyGroups::count_times() {
  std::optional<DateTime> earliest;
  for (const Sheet& sheet : sheets_) earliest = earlier_of(earliest, sheet.earliest_date());
  if (!first_date_) first_date_ = earliest;
  for (Sheet& sheet : sheets_) sheet.count_times_from(first_date_.value_or(DateTime{}));
  has_dates_ = earliest.has_value();
  if (has_dates_)
    log_.note(fmt::format("dates count in {}s from {}{}", name(*options_.time_unit), first_date_->text(),
                          options_.from.first_date ? ", as in the fit" : ", the earliest"));
}

bool StudyGroups::has_column(const std::string& name) const {
  return std::ranges::any_of(sheets_, [&](const Sheet& sheet) { return sheet.column(name).has_value(); });
}

std::string StudyGroups::unit_of(const std::optional<std::string>& name) const {
  std::string unit, source;
  for (const Sheet& sheet : sheets_) {
    if (name && !sheet.column(*name)) continue;
    const std::string& own = (name ? sheet.table().heading(*sheet.column(*name)) : sheet.time_heading()).unit;
    if (own.empty()) continue;
    if (!unit.empty() && own != unit)
      fail("'{}' is in {} in {}, but in {} in {}; units are not converted", name.value_or("time"), unit,
           source, own, sheet.table().name());
    unit = own;
    source = sheet.table().name();
  }
  return unit;
}

void StudyGroups::describe(const Sheet& sheet) {
  log_.summary += sheet.describe(wanted_);
  for (const auto& notes : {sheet.notes(), modelfile::rows_passed_over(file_, sheet, options_.compare)}) {
    for (const std::string& note : notes) {
      log_.summary += fmt::format("  {}\n", note);
      log_.notes.push_back(fmt::format("{}, {}", sheet.table().name(), note));
    }
  }
}

void StudyGroups::check_tables_agree() const {
  unit_of(std::nullopt);
  for (const Wanted& name : wanted_) {
    unit_of(name.name);
    if (options_.columns.contains(name.name) && !has_column(name.name))
      fail("--column {}: no table has a column '{}'", name.name, options_.columns.at(name.name));
  }
}

std::string StudyGroups::table_name(std::size_t table) const {
  const std::string& path = sheets_[table].table().name();
  bool is_unique = true;
  for (const Sheet& other : sheets_) {
    if (&other == &sheets_[table]) continue;
    if (other.table().name() == path) fail("{} is given twice", path);
    is_unique = is_unique && base_name(other.table().name()) != base_name(path);
  }
  return is_unique ? base_name(path) : path;
}

void StudyGroups::divide(std::size_t index) {
  const Sheet& sheet = sheets_[index];
  const Table& table = sheet.table();
  const std::optional<std::size_t> column = sheet.group_column();
  const std::string prefix = table_name(index) + (column ? ": " : "");
  std::unordered_map<std::string_view, std::size_t> known;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    // "none" is the usual name of a control group.
    if (column && table.is_missing(row, *column) && folded(table.text(row, *column)) != "none")
      fail("{}: the group is missing; each row must name its own", where_in(table, row, *column));
    const std::string_view cell = column ? table.text(row, *column) : "";
    const auto [found, is_new] = known.try_emplace(cell, groups_.size());
    if (is_new) {
      aliases_.push_back(prefix + std::string(cell));
      groups_.push_back({sheets_.size() > 1 ? aliases_.back() : std::string(cell), index});
    }
    groups_[found->second].rows.push_back(row);
    groups_[found->second].times.push_back(sheet.times()[row]);
  }
}

void StudyGroups::check_series() {
  std::set<std::string> doubts;
  for (const Group& group : groups_) {
    const Sheet& sheet = sheets_[group.table];
    if (const std::string doubt = sheet.check_series(group.rows); !doubt.empty())
      doubts.insert(sheet.table().name() + ", " + doubt);
  }
  for (const std::string& doubt : doubts) log_.note(doubt);
}

void StudyGroups::set_starts() {
  const Translation::Start& start = file_.start;
  double earliest = HUGE_VAL, latest = -HUGE_VAL;
  std::string late;
  for (Group& group : groups_) {
    const auto [low, high] = std::ranges::minmax_element(group.times);
    const auto first = start.backward ? high : low;
    group.start = start.first ? *first : start.time;
    if (std::isinf(group.start))
      fail("{}: 'start first' needs a time that is finite", sheets_[group.table].where(group.rows[0]));
    if (const std::string objection = file_.objection(*first, group.start); !objection.empty())
      fail("{}: {}", sheets_[group.table].where(group.rows[first - group.times.begin()]), objection);
    earliest = std::min(earliest, *low);
    latest = std::max(latest, *high);
    if (has_dates_ && !start.given && *low > 0 && (groups_.size() > 1 || options_.from.first_date) &&
        late.empty())
      late = sheets_[group.table].where(group.rows[low - group.times.begin()]);
  }
  if (!late.empty())
    log_.warn(fmt::format(
        "{}: this series begins after the first date, at which the initial values hold; to start each "
        "series at its own first row, add the line 'start first'",
        late));
  if (!start.given && !has_dates_ && earliest > latest - earliest)
    fail(
        "the data run from t = {0} to {1}, but {2} does not say when its initial values hold; add the line "
        "'start {0}', or 'start 0' if they hold at 0",
        earliest, latest, file_.name());
  log_.summary += start.first ? "initial time: each group's first\n"
                              : fmt::format("initial time: {}{}\n", start.time,
                                            start.given ? "" : " (there is no 'start' line)");
}

void StudyGroups::check_event_times() {
  for (const Declarations::Event& event : Declarations::of(file_.model).events) {
    if (file_.steady_start && same(event.symbol, Access::symbol(*file_.steady_start))) continue;
    for (const double time : event.times) {
      const auto missing = std::ranges::count_if(
          groups_, [&](const Group& group) { return !file_.objection(time, group.start).empty(); });
      if (missing == 0) continue;
      if (!file_.start.first) fail("an 'at' line: {}", file_.objection(time, file_.start.time));
      log_.warn(fmt::format("{} of {} groups start after the event at {}, and so lack it", missing,
                            groups_.size(), time));
      break;
    }
  }
}

}  // namespace costate::detail
