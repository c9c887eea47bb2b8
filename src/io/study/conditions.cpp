#include "src/io/study/conditions.hpp"

#include <cmath>

#include "src/base/fail.hpp"
#include "src/io/table/table.hpp"

namespace costate::detail {

namespace {

using modelfile::Sheet;
using Group = Study::Group;
using Kind = ModelFile::Kind;

class ConditionReader {
 public:
  ConditionReader(const Translation& file, const StudyOptions& options, const StudyParameters& parameters,
                  const StudyGroups& data, StudyLog& log)
      : file_(file), options_(options), parameters_(parameters), data_(data), log_(log) {}

  StudyConditions read() {
    for (const ModelFile::Symbol& symbol : file_.symbols) {
      if (parameters_.own().contains(symbol.name) ||
          (symbol.kind == Kind::constant && data_.has_column(symbol.name)))
        set_for_groups(symbol);
      if (symbol.kind == Kind::input && data_.has_column(symbol.name)) conditions_.given.erase(symbol.name);
      if (set_given(symbol) || symbol.kind != Kind::input) continue;
      std::vector<Series> series;
      series.reserve(groups_.size());
      for (const Group& group : groups_) series.push_back(input_in(group, symbol.name));
      conditions_.inputs.emplace_back(symbol.value, std::move(series));
    }
    if (!options_.from.groups.empty()) tell_of_earlier_groups();
    return std::move(conditions_);
  }

 private:
  std::string of_group(const Group& group) const {
    return sheets_[group.table].group_column() ? fmt::format(" in group '{}'", group.name) : "";
  }

  std::optional<double> constant_in(const Group& group, const std::string& name) const {
    const std::optional<std::size_t> column =
        sheets_.empty() ? std::nullopt : sheets_[group.table].column(name);
    if (!column) return std::nullopt;
    const Table& table = sheets_[group.table].table();
    std::optional<std::size_t> first;
    for (const std::size_t row : group.rows) {
      if (table.is_missing(row, *column)) continue;
      if (!first) first = row;
      if (table.number(row, *column) != table.number(*first, *column))
        fail(
            "{0}: the constant '{1}' is {2} here, but {3} on line {4}; divide the rows with --group, or "
            "write 'input {1}'",
            where_in(table, row, *column), name, table.text(row, *column), table.text(*first, *column),
            table.line(*first));
    }
    if (!first)
      fail("{}: the constant '{}' has no value{}", where_in(table, group.rows[0], *column), name,
           of_group(group));
    return table.number(*first, *column);
  }

  const NamedValues* earlier(std::size_t group) const {
    const auto& known = options_.from.groups;
    auto found = known.find(groups_[group].name);
    if (found == known.end()) found = known.find(data_.alias(group));
    return found == known.end() ? nullptr : &found->second;
  }

  void set_for_groups(const ModelFile::Symbol& symbol) {
    const std::string& name = symbol.name;
    parameters_.require_unsettled("a column", name);
    if (parameters_.is_fitted(name) && !parameters_.own().contains(name))
      fail("--fit {0}: a column sets this constant; to fit it from there, use --each {0}", name);
    const std::vector<double>& declared = *parameters_.block("", name).values;
    std::vector<double> all;
    bool replaces = false;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      std::vector<double> values = declared;
      const NamedValues* from = earlier(group);
      const bool was_fitted = from != nullptr && from->contains(name) && !options_.set.contains(name);
      if (was_fitted) values = StudyParameters::filled("--from", name, from->at(name), declared.size());
      if (const std::optional<double> cell = constant_in(groups_[group], name)) {
        replaces = replaces || (was_fitted && values[0] != *cell);
        values = {*cell};
      }
      all.insert(all.end(), values.begin(), values.end());
    }
    conditions_.values.emplace_back(symbol.value, std::move(all));
    if (replaces) log_.warn(fmt::format("the column for '{}' replaces the values that the fit found", name));
    for (const Sheet& sheet : sheets_) {
      if (data_.has_column(name) && !sheet.column(name))
        log_.summary +=
            fmt::format("{} has no column for '{}', so it does not set it\n", sheet.table().name(), name);
    }
  }

  Series input_in(const Group& group, const std::string& name) const {
    if (sheets_.empty()) fail("the input '{0}' needs a table, or a constant value: --set {0}=VALUE", name);
    const Table& table = sheets_[group.table].table();
    const std::optional<std::size_t> column = sheets_[group.table].column(name);
    if (!column)
      fail("{0} has no column for the input '{1}'{2}; name one with --column {1}=HEADER", table.name(), name,
           name.size() == 1 ? " (in a name of one letter, case counts)" : "");
    Series series;
    std::size_t last = 0;
    for (const std::size_t i : modelfile::solve_order(group, false)) {
      const std::size_t row = group.rows[i];
      const double value = table.number(row, *column);
      if (std::isnan(value)) continue;
      if (std::isinf(group.times[i])) {
        if (series.times.empty()) series = {{group.start}, {value}};
        if (value != series.values.back())
          fail("{}: the input '{}' changes at the time inf; add a row for the time at which it does",
               where_in(table, row, *column), name);
      } else if (series.times.empty() || group.times[i] > series.times.back()) {
        series.times.push_back(group.times[i]);
        series.values.push_back(value);
        last = row;
      } else if (value != series.values.back()) {
        fail(
            "{}: the input '{}' has another value at t = {} on line {}; divide the rows with --group, or "
            "keep one value",
            where_in(table, row, *column), name, group.times[i], table.line(last));
      }
    }
    if (series.times.empty())
      fail("{}: the input '{}' has no value{}", where_in(table, group.rows[0], *column), name,
           of_group(group));
    return series;
  }

  bool set_given(const ModelFile::Symbol& symbol) {
    const auto found = conditions_.given.find(symbol.name);
    if (found == conditions_.given.end()) return false;
    if (symbol.kind == Kind::state) conditions_.values.emplace_back(symbol.value, found->second);
    if (symbol.kind == Kind::input) conditions_.inputs.push_back({symbol.value, {{{0}, found->second}}});
    if (!options_.set.contains(symbol.name))
      log_.summary +=
          fmt::format("'{}' is set to {}, as in the fit\n", symbol.name, fmt::join(found->second, ","));
    return true;
  }

  void tell_of_earlier_groups() {
    std::vector<std::string> seen, unseen;
    for (std::size_t group = 0; group < groups_.size(); ++group)
      (earlier(group) == nullptr ? unseen : seen).push_back(groups_[group].name);
    const auto named = [](const std::vector<std::string>& names) {
      return names[0].empty() ? "this trajectory" : "group " + listed(names);
    };
    const std::string own = listed({parameters_.own().begin(), parameters_.own().end()});
    if (!seen.empty()) log_.summary += fmt::format("the fit gives {} for {}\n", own, named(seen));
    if (unseen.empty()) return;
    log_.warn(fmt::format(
        "the fit never saw {}, so there {} keep the model file's values{}", named(unseen), own,
        seen.empty() ? "; for the fitted ones, give the fit's table and its --group, or use --set" : ""));
  }

  const Translation& file_;
  const StudyOptions& options_;
  const StudyParameters& parameters_;
  const StudyGroups& data_;
  StudyLog& log_;
  const std::vector<Group>& groups_ = data_.groups();
  const std::vector<Sheet>& sheets_ = data_.sheets();
  StudyConditions conditions_{.given = parameters_.given()};
};

}  // namespace

StudyConditions read_conditions(const Translation& file, const StudyOptions& options,
                                const StudyParameters& parameters, const StudyGroups& data, StudyLog& log) {
  return ConditionReader(file, options, parameters, data, log).read();
}

double StudyConditions::time_of_rest(std::size_t group, double start,
                                     const std::vector<double>& times) const {
  double last = std::max(start, last_event);
  const auto take = [&](const std::vector<double>& list) {
    for (const double time : list) last = std::isinf(time) ? last : std::max(last, time);
  };
  take(times);
  if (row_event) take(event_times[group]);
  for (const auto& [input, series] : inputs) take(series[group % series.size()].times);
  return last + std::max({0x1p-20 * (last - start), 0x1p-30 * std::abs(last), 0x1p-100});
}

Batch StudyConditions::batch(const std::vector<Group>& groups,
                             const std::vector<std::vector<double>>& times) const {
  std::vector<double> starts;
  std::vector<std::vector<double>> placed = times, first_rests, last_rests;
  if (steady_end) placed.resize(groups.size(), times[0]);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    first_rests.push_back({starts.emplace_back(groups[i].start)});
    std::vector<double>& rests = last_rests.emplace_back();
    if (!steady_end || std::ranges::count(placed[i], HUGE_VAL) == 0) continue;
    std::ranges::replace(placed[i], HUGE_VAL, rests.emplace_back(time_of_rest(i, starts[i], placed[i])));
  }
  Batch result = placed.size() == 1 ? Batch(groups.size(), placed[0]) : Batch::ragged(placed);
  result.starts(starts);
  if (steady_start) result.schedule(*steady_start, first_rests);
  if (steady_end) result.schedule(*steady_end, last_rests);
  for (const auto& [symbol, numbers] : values) result.set(symbol, numbers);
  for (const auto& [input, series] : inputs) result.series(input, series);
  if (row_event) result.schedule(*row_event, event_times);
  return result;
}

}  // namespace costate::detail
