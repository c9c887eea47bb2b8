#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include "src/io/study.hpp"

#include "src/device/fail.hpp"
#include "src/graph/declarations.hpp"
#include "src/io/cells.hpp"
#include "src/io/dosing_columns.hpp"
#include "src/io/study_rows.hpp"
#include "src/io/table.hpp"
#include "src/io/weights.hpp"

namespace costate::detail {

using modelfile::Sheet;
using modelfile::Wanted;
using Kind = ModelFile::Kind;

/// All of a batch that does not depend on its output times.
struct Study::Conditions {
  std::shared_ptr<const Translation> file;
  modelfile::Settings values{};
  std::vector<std::pair<Expr, std::vector<Series>>> inputs{};
  std::vector<std::vector<double>> event_times{};
  /// By group and written time, where the last row of that time lies, if the order of rows has moved it.
  std::map<std::pair<std::size_t, double>, double> moved{};
  NamedValues given{};  ///< Initial states and constant inputs, from the options.
  std::optional<TimeUnit> time_unit{};
  std::optional<DateTime> first_date{};

  Batch batch(const std::vector<Group>& groups, const std::vector<std::vector<double>>& times) const {
    Batch result = times.size() == 1 ? Batch(groups.size(), times[0]) : Batch::ragged(times);
    std::vector<double> starts;
    starts.reserve(groups.size());
    for (const Group& group : groups) starts.push_back(group.start);
    result.starts(starts);
    for (const auto& [symbol, numbers] : values) result.set(symbol, numbers);
    for (const auto& [input, series] : inputs) result.series(input, series);
    if (file->row_event && !event_times.empty()) result.schedule(*file->row_event, event_times);
    return result;
  }
};

namespace {

std::string base_name(const std::string& path) { return path.substr(path.find_last_of('/') + 1); }

/// "'a', 'b', 'c' and 20 more"
std::string listed(const std::vector<std::string>& names) {
  const std::size_t shown = std::min<std::size_t>(names.size(), 12);
  return fmt::format("'{}'{}", fmt::join(std::span(names).first(shown), "', '"),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

}  // namespace

class Study::Join {
 public:
  Join(Study& study, const ModelFile& file, const StudyOptions& options)
      : study_(study), file_(Translation::of(file)), name_(file.name()), options_(options) {
    study_.model_ = file.model();
    study_.conditions_ = conditions_;
    conditions_->file = Translation::shared(file);
    conditions_->time_unit = options.time_unit;
    conditions_->first_date = options.from.first_date;
    if (options.from.time_unit && options.time_unit != options.from.time_unit)
      fail("--time-unit: the fit counted time in {}s, so its values hold only for that",
           name(*options.from.time_unit));
    for (const External& external : file.externals()) {
      if (!external.value)
        fail("{} calls 'extern {}', which only a program that loads the file can bind", name_, external.name);
    }
    if (options.logarithmic && !file_.matches.empty())
      fail(
          "--loss log does not apply to {}, whose 'match' lines give the loss; write: match log(y) ~ "
          "normal(log(x), sd)",
          name_);
    take_values();
    choose_fitted();
  }

  void without_tables(const std::vector<double>& times, double start) {
    study_.groups_.push_back({"", 0, {}, times, start});
    aliases_.emplace_back();
    check_event_times();
    if (!file_.actions.empty()) summary_ += "There is no table, so no 'at rows' line acts.\n";
    set_conditions();
    study_.batch_ = conditions_->batch(groups_, {times});
    study_.no_loss_ = "there is no table, so there is nothing to compare the model with";
  }

  void with(const std::vector<Table>& tables) {
    if (tables.empty()) fail("a study needs a table, or a list of times");
    wanted_ = modelfile::wanted_by(file_, options_, tables);
    for (const Table& table : tables) sheets_.emplace_back(table, wanted_, options_, tables.size() == 1);
    count_times();
    for (const Sheet& sheet : sheets_) {
      modelfile::refuse_unread_dosing_columns(file_, sheet, options_.compare);
      summary_ += sheet.describe(wanted_);
      for (const auto& notes : {sheet.notes(), modelfile::rows_passed_over(file_, sheet, options_.compare)}) {
        for (const std::string& note : notes) {
          summary_ += fmt::format("  {}\n", note);
          study_.notes_.push_back(fmt::format("{}, {}", sheet.table().name(), note));
        }
      }
    }
    check_tables_agree();
    for (std::size_t table = 0; table < tables.size(); ++table) divide(table);
    std::set<std::string> doubts;
    for (const Group& group : groups_) {
      const Sheet& sheet = sheets_[group.table];
      if (const std::string doubt = sheet.check_series(group.rows); !doubt.empty())
        doubts.insert(sheet.table().name() + ", " + doubt);
    }
    for (const std::string& doubt : doubts) note(doubt);
    set_starts();
    check_event_times();
    if (groups_.size() > 1) {
      std::vector<std::string> names;
      names.reserve(groups_.size());
      for (const Group& group : groups_) names.push_back(group.name);
      summary_ += fmt::format("{} groups: {}\n", names.size(), listed(names));
    }
    set_conditions();
    act();
    if (options_.compare) {
      compare();
    } else {
      study_.no_loss_ = "StudyOptions::compare is off, so there is no loss";
    }
  }

 private:
  void note(const std::string& text, std::string_view prefix = "") {
    summary_ += fmt::format("{}{}\n", prefix, text);
    study_.notes_.push_back(text);
  }
  void warn(const std::string& text) { note(text, "warning: "); }

  // The options.

  Declarations::Parameter& block(std::string_view option, const std::string& name) {
    std::vector<Declarations::Parameter>& blocks = Declarations::edit(study_.model_).parameters;
    const auto found = std::ranges::find(blocks, name, &Declarations::Parameter::name);
    if (found != blocks.end()) return *found;
    if (const ModelFile::Symbol* symbol = file_.find(name))
      fail("{}: '{}' is {}", option, name,
           symbol->kind == Kind::state   ? "a state; to fit its initial value, make that a 'param'"
           : symbol->kind == Kind::input ? "an input, which takes its values from a table"
                                         : "computed from other names; choose among those");
    std::vector<std::string> names;
    names.reserve(blocks.size());
    for (const Declarations::Parameter& other : blocks) names.push_back(other.name);
    fail("{}: {} has no parameter, constant or network '{}'{}", option, name_, name,
         modelfile::suggestion(name, names));
  }

  void require_unsettled(std::string_view what, const std::string& name) const {
    if (file_.settled.contains(name))
      fail(
          "{} cannot change '{}': {} computes a size, an index, a bound, a condition on rows, the start or a "
          "parameter's first value from it; change it in the file",
          what, name, name_);
  }

  static std::vector<double> filled(std::string_view option, const std::string& name,
                                    std::vector<double> values, std::size_t size) {
    require_finite(fmt::format("{}: '{}'", option, name), values);
    if (values.size() == 1) values.resize(size, double{values[0]});
    if (values.size() != size)
      fail("{}: '{}' has {} entries, but {} values were given", option, name, size, values.size());
    return values;
  }

  void declare(std::string_view option, const std::string& name, const std::vector<double>& given) {
    Declarations::Parameter& parameter = block(option, name);
    auto values =
        std::make_shared<std::vector<double>>(filled(option, name, given, parameter.values->size()));
    if (*values != *parameter.values) require_unsettled(option, name);
    parameter.values = std::move(values);
    parameter.trained_in.reset();
    kept_.insert(name);
  }

  void take(std::string_view option, const std::string& name, const std::vector<double>& values) {
    const ModelFile::Symbol* symbol = file_.find(name);
    if (symbol != nullptr && (symbol->kind == Kind::state || symbol->kind == Kind::input)) {
      conditions_->given[name] = filled(option, name, values, symbol->value.size());
    } else {
      declare(option, name, values);
    }
  }

  void take_values() {
    for (const auto& [name, values] : options_.from.shared) {
      const auto origin = options_.from.networks.find(name);
      if (origin == options_.from.networks.end()) {
        take("--from", name, values);
        continue;
      }
      Declarations::Parameter& network = block("--from", name);
      if (const std::string objection = layers_objection(network, origin->second.layers); !objection.empty())
        fail("--from: {}", objection);
      declare("--from", name, values);
      network.trained_in = origin->second.range;
    }
    for (const auto& [name, values] : options_.set) take("--set", name, values);
  }

  void choose_fitted() {
    const auto add = [&](std::string_view option, const std::string& name, std::set<std::string>& names) {
      names.insert(block(option, name).name);
      require_unsettled(option, name);
      if (&names == &own_ && file_.find(name) == nullptr)
        fail("{}: '{}' is a network, which all groups share", option, name);
    };
    for (const std::string& name : options_.fit) add("--fit", name, fitted_);
    for (const std::string& name : options_.each) add("--each", name, own_);
    fitted_.insert(own_.begin(), own_.end());
    for (const auto& [group, values] : options_.from.groups) {
      for (const auto& [name, numbers] : values) add("--from", name, own_);
    }
    for (Declarations::Parameter& parameter : Declarations::edit(study_.model_).parameters) {
      if (options_.fit.empty() && !parameter.frozen) fitted_.insert(parameter.name);
      parameter.frozen = !fitted_.contains(parameter.name);
      if (!own_.contains(parameter.name) && (!parameter.frozen || kept_.contains(parameter.name)))
        study_.kept_.push_back(parameter.name);
    }
    std::ranges::copy_if(file_.symbols, std::back_inserter(study_.each_),
                         [&](const ModelFile::Symbol& symbol) { return own_.contains(symbol.name); });
    std::ranges::copy_if(file_.bounds, std::back_inserter(study_.bounds_),
                         [&](const Bound& bound) { return fitted_.contains(bound.name); });
  }

  // The groups.

  void count_times() {
    std::optional<DateTime> earliest;
    for (const Sheet& sheet : sheets_) earliest = earlier_of(earliest, sheet.earliest_date());
    std::optional<DateTime>& origin = conditions_->first_date;
    if (!origin) origin = earliest;
    for (Sheet& sheet : sheets_) sheet.count_times_from(origin.value_or(DateTime{}));
    has_dates_ = earliest.has_value();
    if (has_dates_)
      note(fmt::format("dates count in {}s from {}{}", name(*options_.time_unit), origin->text(),
                       options_.from.first_date ? ", as in the fit" : ", the earliest"));
  }

  bool has_column(const std::string& name) const {
    return std::ranges::any_of(sheets_, [&](const Sheet& sheet) { return sheet.column(name).has_value(); });
  }

  /// The unit that the tables give a name, or the time.
  std::string unit_of(const std::optional<std::string>& name) const {
    std::string unit, source;
    for (const Sheet& sheet : sheets_) {
      if (name && !sheet.column(*name)) continue;
      const std::string& own =
          (name ? sheet.table().heading(*sheet.column(*name)) : sheet.time_heading()).unit;
      if (own.empty()) continue;
      if (!unit.empty() && own != unit)
        fail("'{}' is in {} in {}, but in {} in {}; units are not converted", name.value_or("time"), unit,
             source, own, sheet.table().name());
      unit = own;
      source = sheet.table().name();
    }
    return unit;
  }

  void check_tables_agree() {
    study_.time_name_ = sheets_[0].time_heading().name;
    study_.time_unit_ = unit_of(std::nullopt);
    for (const Wanted& name : wanted_) {
      unit_of(name.name);
      if (options_.columns.contains(name.name) && !has_column(name.name))
        fail("--column {}: no table has a column '{}'", name.name, options_.columns.at(name.name));
    }
  }

  /// The file's own name, or its path where that is not enough.
  std::string table_name(std::size_t table) const {
    const std::string& path = sheets_[table].table().name();
    bool is_unique = true;
    for (const Sheet& other : sheets_) {
      if (&other == &sheets_[table]) continue;
      if (other.table().name() == path) fail("{} is given twice", path);
      is_unique = is_unique && base_name(other.table().name()) != base_name(path);
    }
    return is_unique ? base_name(path) : path;
  }

  void divide(std::size_t index) {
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

  void set_starts() {
    const Translation::Start& start = file_.start;
    double earliest = HUGE_VAL, latest = -HUGE_VAL;
    std::string late;
    for (Group& group : groups_) {
      const auto [low, high] = std::ranges::minmax_element(group.times);
      const auto first = start.backward ? high : low;
      group.start = start.first ? *first : start.time;
      if (const std::string objection = file_.objection(*first, group.start); !objection.empty())
        fail("{}: {}", sheets_[group.table].where(group.rows[first - group.times.begin()]), objection);
      earliest = std::min(earliest, *low);
      latest = std::max(latest, *high);
      if (has_dates_ && !start.given && *low > 0 && (groups_.size() > 1 || options_.from.first_date) &&
          late.empty())
        late = sheets_[group.table].where(group.rows[low - group.times.begin()]);
    }
    if (!late.empty())
      warn(fmt::format(
          "{}: this series begins after the first date, at which the initial values hold; to start each "
          "series at its own first row, add the line 'start first'",
          late));
    if (!start.given && !has_dates_ && earliest > latest - earliest)
      fail(
          "the data run from t = {0} to {1}, but {2} does not say when its initial values hold; add the line "
          "'start {0}', or 'start 0' if they hold at 0",
          earliest, latest, name_);
    summary_ += start.first ? "initial time: each group's first\n"
                            : fmt::format("initial time: {}{}\n", start.time,
                                          start.given ? "" : " (there is no 'start' line)");
  }

  void check_event_times() {
    for (const Declarations::Event& event : Declarations::of(study_.model_).events) {
      for (const double time : event.times) {
        const auto missing = std::ranges::count_if(
            groups_, [&](const Group& group) { return !file_.objection(time, group.start).empty(); });
        if (missing == 0) continue;
        if (!file_.start.first) fail("an 'at' line: {}", file_.objection(time, file_.start.time));
        warn(fmt::format("{} of {} groups start after the event at {}, and so lack it", missing,
                         groups_.size(), time));
        break;
      }
    }
  }

  // Constants, the groups' own parameters, and inputs.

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
    if (found == known.end()) found = known.find(aliases_[group]);
    return found == known.end() ? nullptr : &found->second;
  }

  void set_for_groups(const ModelFile::Symbol& symbol) {
    const std::string& name = symbol.name;
    require_unsettled("a column", name);
    if (fitted_.contains(name) && !own_.contains(name))
      fail("--fit {0}: a column sets this constant; to fit it from there, use --each {0}", name);
    const std::vector<double>& declared = *block("", name).values;
    std::vector<double> all;
    bool replaces = false;
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      std::vector<double> values = declared;
      const NamedValues* from = earlier(group);
      const bool was_fitted = from != nullptr && from->contains(name) && !options_.set.contains(name);
      if (was_fitted) values = filled("--from", name, from->at(name), declared.size());
      if (const std::optional<double> cell = constant_in(groups_[group], name)) {
        replaces = replaces || (was_fitted && values[0] != *cell);
        values = {*cell};
      }
      all.insert(all.end(), values.begin(), values.end());
    }
    conditions_->values.emplace_back(symbol.value, std::move(all));
    if (replaces) warn(fmt::format("the column for '{}' replaces the values that the fit found", name));
    for (const Sheet& sheet : sheets_) {
      if (has_column(name) && !sheet.column(name))
        summary_ +=
            fmt::format("{} has no column for '{}', so it does not set it\n", sheet.table().name(), name);
    }
  }

  Series input_in(const Group& group, const std::string& name) const {
    if (sheets_.empty()) fail("the input '{0}' needs a table, or a constant value: --set {0}=VALUE", name);
    const Table& table = sheets_[group.table].table();
    const std::optional<std::size_t> column = sheets_[group.table].column(name);
    if (!column)
      fail("{0} has no column for the input '{1}'; name one with --column {1}=HEADER", table.name(), name);
    Series series;
    std::size_t last = 0;
    for (const std::size_t i : modelfile::solve_order(group, false)) {
      const std::size_t row = group.rows[i];
      const double value = table.number(row, *column);
      if (std::isnan(value)) continue;
      if (series.times.empty() || group.times[i] > series.times.back()) {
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
    const auto found = conditions_->given.find(symbol.name);
    if (found == conditions_->given.end()) return false;
    if (symbol.kind == Kind::state) conditions_->values.emplace_back(symbol.value, found->second);
    if (symbol.kind == Kind::input) conditions_->inputs.push_back({symbol.value, {{{0}, found->second}}});
    if (!options_.set.contains(symbol.name))
      summary_ +=
          fmt::format("'{}' is set to {}, as in the fit\n", symbol.name, fmt::join(found->second, ","));
    return true;
  }

  void set_conditions() {
    for (const ModelFile::Symbol& symbol : file_.symbols) {
      if (own_.contains(symbol.name) || (symbol.kind == Kind::constant && has_column(symbol.name)))
        set_for_groups(symbol);
      if (symbol.kind == Kind::input && has_column(symbol.name)) conditions_->given.erase(symbol.name);
      if (set_given(symbol) || symbol.kind != Kind::input) continue;
      std::vector<Series> series;
      series.reserve(groups_.size());
      for (const Group& group : groups_) series.push_back(input_in(group, symbol.name));
      conditions_->inputs.emplace_back(symbol.value, std::move(series));
    }
    if (!options_.from.groups.empty()) tell_of_earlier_groups();
  }

  void tell_of_earlier_groups() {
    std::vector<std::string> seen, unseen;
    for (std::size_t group = 0; group < groups_.size(); ++group)
      (earlier(group) == nullptr ? unseen : seen).push_back(groups_[group].name);
    const auto named = [](const std::vector<std::string>& names) {
      return names[0].empty() ? "this trajectory" : "group " + listed(names);
    };
    const std::string own = listed({own_.begin(), own_.end()});
    if (!seen.empty()) summary_ += fmt::format("the fit gives {} for {}\n", own, named(seen));
    if (unseen.empty()) return;
    warn(fmt::format(
        "the fit never saw {}, so there {} keep the model file's values{}", named(unseen), own,
        seen.empty() ? "; for the fitted ones, give the fit's table and its --group, or use --set" : ""));
  }

  // The batch and the loss.

  std::size_t line_of(const Translation::RowRule& rule) const { return file_.syntax->source.line(rule.at); }

  void act() {
    modelfile::RowActions actions = modelfile::act_on_rows(file_, sheets_, groups_);
    conditions_->event_times = std::move(actions.event_times);
    std::ranges::move(actions.data, std::back_inserter(conditions_->values));
    study_.batch_ = conditions_->batch(groups_, actions.output_times);
    for (std::size_t group = 0; group < groups_.size() && !file_.actions.empty(); ++group) {
      for (std::size_t i = 0; i < groups_[group].times.size(); ++i) {
        const double written = groups_[group].times[i], placed = actions.output_times[group][i];
        if (placed != written) conditions_->moved[{group, written}] = placed;
      }
    }
    if (!actions.before.empty()) study_.batch_.before(actions.before);
    for (std::size_t i = 0; i < file_.actions.size(); ++i)
      summary_ +=
          fmt::format("'at rows' on line {}: {} rows\n", line_of(file_.actions[i]), actions.counts[i]);
  }

  void compare_column(const Wanted& name) {
    std::vector<double> measured;
    for (const Group& group : groups_) {
      const Table& table = sheets_[group.table].table();
      const std::optional<std::size_t> column = sheets_[group.table].column(name.name);
      for (const std::size_t row : group.rows) {
        if (measured.emplace_back(column ? table.number(row, *column) : NAN) <= 0 && options_.logarithmic)
          fail("{}: {} is not positive, so --loss log cannot take it; leave the cell empty to skip it",
               where_in(table, row, *column), table.text(row, *column));
      }
    }
    const Expr data = study_.model_.data("measured " + name.name);
    study_.batch_.set(data, measured);
    study_.loss_.observed +=
        options_.logarithmic ? logarithmic_error(name.value, data) : squared_error(name.value, data);
    study_.comparisons_.push_back({name.name, unit_of(name.name), name.value, std::move(measured)});
  }

  void compare_match(const Translation::Match& match) {
    modelfile::RowScores scores = modelfile::score_rows(file_, match, sheets_, groups_);
    for (const auto& [data, values] : scores.data) study_.batch_.set(data, values);
    study_.loss_.observed += scores.term;
    std::string& name = scores.comparison.name;
    if (std::ranges::count(study_.comparisons_, name, &Comparison::name) > 0)
      name += fmt::format(" (line {})", line_of(match));
    study_.comparisons_.push_back(std::move(scores.comparison));
  }

  void add_penalty(const Expr& penalty) {
    const Declarations& model = Declarations::of(study_.model_);
    const std::vector<Id> used = model.graph->reachable(ids_of({&penalty, 1}));
    const auto uses = [&](const Expr& symbol) { return std::ranges::binary_search(used, id_of(symbol)); };
    const bool per_group =
        std::ranges::any_of(conditions_->values, [&](const auto& set) { return uses(set.first); });
    for (const Declarations::Event& event : model.events) {
      if (per_group && std::ranges::any_of(event.assignments, uses, &Assignment::target))
        fail(
            "{}: a penalty for each group cannot use a parameter that an event changes; let the event change "
            "a state",
            name_);
    }
    (per_group ? study_.loss_.final : study_.loss_.penalty) += sum(penalty);
  }

  void compare() {
    std::vector<std::string> candidates;
    for (const Wanted& name : wanted_) {
      if (name.role != Wanted::measurement) continue;
      candidates.push_back(name.name);
      if (has_column(name.name)) compare_column(name);
    }
    for (const Translation::Match& match : file_.matches) compare_match(match);
    for (const Expr& penalty : file_.penalties) add_penalty(penalty);

    std::size_t cells = 0;
    std::vector<std::string> counts;
    for (const Comparison& comparison : study_.comparisons_) {
      const auto count =
          std::ranges::count_if(comparison.measured, [](double value) { return !std::isnan(value); });
      cells += count;
      counts.push_back(fmt::format("{} with {}", count, comparison.name));
    }
    summary_ +=
        fmt::format("{} cells compared{}{}\n", cells, counts.empty() ? "" : ": ", fmt::join(counts, ", "));
    if (cells > 0) return;
    study_.no_loss_ = fmt::format(
        "nothing is compared: {}",
        !file_.matches.empty() ? "no row meets a 'match' line's condition and has its value"
        : !counts.empty()      ? "all the matched cells are missing"
        : candidates.empty()   ? "no column is named like an entry of a state or an observable, such as Y[0]"
                               : fmt::format("no column is named like {}; map one, as in --column {}=HEADER",
                                             listed(candidates), candidates.front()));
  }

  Study& study_;
  const Translation& file_;
  const std::string& name_;
  const StudyOptions& options_;
  std::vector<Group>& groups_ = study_.groups_;
  std::string& summary_ = study_.summary_;
  std::shared_ptr<Conditions> conditions_ = std::make_shared<Conditions>();
  std::set<std::string> fitted_, own_, kept_;
  std::vector<Wanted> wanted_;
  std::vector<Sheet> sheets_;
  bool has_dates_ = false;
  std::vector<std::string> aliases_;  // Each group's name in a fit of several tables.
};

Study::Study(const ModelFile& file, const std::vector<Table>& tables, const StudyOptions& options) {
  Join(*this, file, options).with(tables);
}

Study::Study(const ModelFile& file, const std::vector<double>& times, const StudyOptions& options) {
  Join(*this, file, options).without_tables(times, Translation::of(file).start_for(times));
}

const Loss& Study::loss() const {
  if (!no_loss_.empty()) throw Error(no_loss_);
  return loss_;
}

bool Study::is_likelihood() const { return !conditions_->file->matches.empty(); }

Batch Study::batch_at(const std::vector<std::vector<double>>& times, const Batch& fitted) const {
  if (times.size() != 1 && times.size() != groups_.size())
    fail("batch_at: {} lists of times were given for {} groups", times.size(), groups_.size());
  for (std::size_t group = 0; group < groups_.size(); ++group)
    conditions_->file->check_times(times[group % times.size()], groups_[group].start);
  std::vector<std::vector<double>> placed = times;
  if (!conditions_->moved.empty()) placed.resize(groups_.size(), times[0]);
  for (const auto& [written, time] : conditions_->moved)
    std::ranges::replace(placed[written.first], written.second, time);
  Batch result = conditions_->batch(groups_, placed);
  for (const ModelFile::Symbol& symbol : each_) result.set(symbol.value, fitted.values(symbol.value));
  return result;
}

FittedValues Study::values(const Parameters& parameters, const Batch& fitted) const {
  FittedValues result{.shared = conditions_->given,
                      .time_unit = conditions_->time_unit,
                      .first_date = conditions_->first_date};
  for (const std::string& name : kept_) result.shared[name] = parameters.values(name);
  for (const Declarations::Parameter& block : Declarations::of(model_).parameters) {
    if (!block.layers.empty() && result.shared.contains(block.name))
      result.networks[block.name] = {block.layers, parameters.trained_range(block.name)};
  }
  for (const ModelFile::Symbol& symbol : each_) {
    const std::vector<double> all = fitted.values(symbol.value);
    const std::size_t size = symbol.value.size();
    if (all.size() != size * groups_.size()) fail("values: the batch is not one of this study");
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      const std::span<const double> own = std::span(all).subspan(group * size, size);
      result.groups[groups_[group].name][symbol.name].assign(own.begin(), own.end());
    }
  }
  return result;
}

}  // namespace costate::detail
