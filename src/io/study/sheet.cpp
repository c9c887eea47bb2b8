#include "src/io/study/sheet.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/table.hpp"

namespace costate::detail::modelfile {
namespace {

using Kind = ModelFile::Kind;

/// The entry that a text such as "Y[3]" names, if Y is a state or an observable that has it.
std::optional<Wanted> entry_named(const Translation& file, const std::string& text) {
  const std::size_t open = text.find('[');
  if (open == std::string::npos || !text.ends_with(']')) return std::nullopt;
  const ModelFile::Symbol* array = file.find(std::string_view(text).substr(0, open));
  if (array == nullptr || (array->kind != Kind::state && array->kind != Kind::observable))
    return std::nullopt;
  int index = -1;
  const bool is_index = std::from_chars(&text[open + 1], &text.back(), index).ptr == &text.back();
  if (!is_index) return std::nullopt;
  if (index < 0 || index >= array->value.size())
    fail("there is no '{}': '{}' has {} entries, counted from 0", text, array->name, array->value.size());
  return Wanted{text, Wanted::measurement, array->value[index]};
}

[[noreturn]] void refuse_mapping(const Translation& file, const std::string& name,
                                 const std::vector<Wanted>& wanted) {
  const ModelFile::Symbol* symbol = file.find(name);
  std::vector<std::string> names;
  names.reserve(wanted.size());
  for (const Wanted& other : wanted) names.push_back(other.name);
  fail("--column {}: {}", name,
       name == "t"                       ? "the time is chosen with --time"
       : symbol == nullptr               ? "the model has no such name" + suggestion(name, names)
       : symbol->kind == Kind::parameter ? "a column cannot set a 'param'; make it a 'const'"
       : symbol->kind == Kind::definition
           ? "this is computed from other names; to compare it, make it an 'observe'"
       : symbol->value.size() > 1 ? fmt::format("this is an array; name an entry, such as {}[0]", name)
                                  : "the model has 'match' lines, so they alone say what is compared");
}

/// The option for the time, as an expression of a row.
class TimeWalk : public TermWalk {
 public:
  TimeWalk(const ModelSource& source, std::function<double(const std::string&)> named)
      : TermWalk(source), named_(std::move(named)) {}

 private:
  std::optional<Expr> special(const Term& term) override {
    if (term.kind == Term::name) return named_(term.spelling);
    if (term.kind == Term::list || term.kind == Term::index ||
        (term.kind == Term::call && function_of(term).apply == nullptr))
      source().fail(term.begin, "a time is one number, so it cannot use arrays");
    return std::nullopt;
  }

  std::function<double(const std::string&)> named_;
};

std::string labelled(const costate::Table::Heading& heading) {
  return heading.unit.empty() ? fmt::format("'{}'", heading.text)
                              : fmt::format("'{}' in {}", heading.name, heading.unit);
}

}  // namespace

std::vector<Wanted> wanted_by(const Translation& file, const StudyOptions& options,
                              const std::vector<costate::Table>& tables) {
  std::vector<Wanted> wanted;
  for (const Definition& definition : file.syntax->definitions) {
    if (definition.kind == Definition::column) wanted.push_back({definition.name, Wanted::cells});
  }
  for (const auto& [name, kind, value] : file.symbols) {
    if (value.size() > 1) continue;
    if (kind == Kind::input) wanted.push_back({name, Wanted::input, value});
    if (kind == Kind::constant) wanted.push_back({name, Wanted::constant, value});
    if ((kind == Kind::state || kind == Kind::observable) && file.matches.empty())
      wanted.push_back({name, Wanted::measurement, value});
  }
  std::set<std::string> entries;
  const auto add_entry = [&](const std::string& text) {
    if (!file.matches.empty() || !entries.insert(text).second) return;
    if (const std::optional<Wanted> entry = entry_named(file, text)) wanted.push_back(*entry);
  };
  for (const costate::Table& table : tables) {
    for (std::size_t column = 0; column < table.columns(); ++column) add_entry(table.heading(column).name);
  }
  for (const auto& [name, header] : options.columns) {
    add_entry(name);
    if (std::ranges::find(wanted, name, &Wanted::name) == wanted.end()) refuse_mapping(file, name, wanted);
  }
  std::erase_if(wanted, [&](const Wanted& name) {
    return name.role == Wanted::measurement ? !options.compare : options.set.contains(name.name);
  });
  return wanted;
}

Sheet::Sheet(costate::Table table, const std::vector<Wanted>& wanted, const StudyOptions& options,
             bool is_alone)
    : table_(std::move(table)) {
  if (table_.rows() == 0) fail("{} has no rows below its header", table_.name());
  find_time(options);
  if (!options.group.empty()) group_ = table_.column(options.group);
  match(wanted, options, is_alone);
}

std::optional<std::size_t> Sheet::column(const std::string& name) const {
  const auto found = columns_.find(name);
  return found == columns_.end() ? std::nullopt : std::optional(found->second);
}

std::string Sheet::where(std::size_t row) const {
  return fmt::format("{}, line {}", table_.name(), table_.line(row));
}

bool Sheet::is_time(std::size_t column) const {
  return std::ranges::any_of(time_columns_, [&](const auto& time) {
    return time.first == column || time.second.partner() == column;
  });
}

bool Sheet::reads(std::size_t column) const {
  return is_time(column) || group_ == column ||
         std::ranges::any_of(columns_, [&](const auto& named) { return named.second == column; });
}

std::optional<std::size_t> Sheet::usual_time_column() const {
  const std::optional<std::size_t> word = table_.find("time"), letter = table_.find("t");
  if (word && letter)
    fail("{}: both '{}' and '{}' could be the time; choose one with --time", table_.name(),
         table_.heading(*letter).text, table_.heading(*word).text);
  if (word || letter) return word ? word : letter;
  for (std::size_t column = 0; column < table_.columns(); ++column)
    if (names_time(table_.heading(column))) return column;
  return std::nullopt;
}

void Sheet::add_time_column(std::size_t column, const StudyOptions& options) {
  if (is_time(column)) return;
  const TimeColumn& added =
      time_columns_.try_emplace(column, CellGrid::of(table_), column, options.time_unit).first->second;
  if (!added.note().empty())
    notes_.push_back(fmt::format("column '{}': {}", table_.heading(column).text, added.note()));
}

void Sheet::find_time(const StudyOptions& options) {
  const std::string& option = options.time;
  std::optional<std::size_t> column = option.empty() ? usual_time_column() : table_.find(option);
  if (!column && option.empty()) {
    std::vector<std::string> headers;
    for (std::size_t i = 0; i < std::min<std::size_t>(table_.columns(), 20); ++i)
      headers.push_back(table_.heading(i).text);
    fail(
        "{} has no column 't' or 'time'; name one of '{}' with --time, or give an expression: --time '4*row'",
        table_.name(), fmt::join(headers, "', '"));
  }
  if (!column && (option == "row" || option.find_first_of("+-*/^") != std::string::npos ||
                  find_function(option.substr(0, option.find('('))) != nullptr)) {
    time_expression_.emplace(ModelSource{"--time", option});
    time_heading_ = {option, option, ""};
    // Computing it once shows which columns it uses.
    const auto note_column = [&](std::size_t used) {
      add_time_column(used, options);
      return 1.0;
    };
    computed_time(parse_term(*time_expression_), note_column, 0);
    return;
  }
  if (!column) column = table_.column(option);
  add_time_column(*column, options);
  time_heading_ = table_.heading(*column);
  if (options.time_unit) time_heading_.unit = fmt::format("{}s", name(*options.time_unit));
}

double Sheet::computed_time(const Term& term, const std::function<double(std::size_t)>& cell,
                            std::size_t row) const {
  TimeWalk walk(*time_expression_, [&](const std::string& name) {
    if (name == "row") return static_cast<double>(row);
    return named_number(name) && !table_.find(name) ? *named_number(name) : cell(table_.column(name));
  });
  return Access::number(walk.value(term));
}

std::optional<DateTime> Sheet::earliest_date() const {
  std::optional<DateTime> earliest;
  for (const auto& [column, times] : time_columns_) earliest = earlier_of(earliest, times.earliest());
  return earliest;
}

void Sheet::count_times_from(const DateTime& origin) {
  std::map<std::size_t, std::vector<double>> values;
  for (const auto& [column, times] : time_columns_) {
    const std::vector<double>& own = values[column] = times.values(origin);
    const auto gap = std::ranges::find_if(own, [](double time) { return std::isnan(time); });
    if (gap != own.end()) fail("{}: the time is missing", where_in(table_, gap - own.begin(), column));
  }
  if (!time_expression_) {
    times_ = std::move(values.begin()->second);
    return;
  }
  const Term term = parse_term(*time_expression_);
  for (std::size_t row = 0; row < table_.rows(); ++row) {
    // A column that was read together with another adds nothing more.
    const auto cell = [&](std::size_t column) { return values.contains(column) ? values[column][row] : 0; };
    const double time = computed_time(term, cell, row);
    if (!std::isfinite(time)) fail("{}: the time '{}' is {}", where(row), time_heading_.text, time);
    // The decimal number that was meant, so that 3 * 0.3 meets an event at 0.9.
    times_.push_back(cell_number(fmt::format("{:.15g}", time), '.').value_or(time));
  }
}

std::string Sheet::check_series(std::span<const std::size_t> rows) const {
  return time_expression_ ? "" : time_columns_.begin()->second.check_series(rows);
}

void Sheet::match(const std::vector<Wanted>& wanted, const StudyOptions& options, bool is_alone) {
  std::vector<std::pair<const Wanted*, std::size_t>> loose;
  std::set<std::size_t> taken;
  for (const Wanted& name : wanted) {
    const auto mapped = options.columns.find(name.name);
    const bool is_mapped = mapped != options.columns.end();
    const std::string& header = is_mapped ? mapped->second : name.name;
    const std::optional<std::size_t> found =
        is_mapped && is_alone ? table_.column(header) : table_.find(header);
    if (!found) continue;
    if (!is_mapped && name.role == Wanted::measurement && (is_time(*found) || found == group_)) continue;
    const costate::Table::Heading& heading = table_.heading(*found);
    if (is_mapped || name.role == Wanted::cells || heading.text == header || heading.name == header) {
      taken.insert(columns_[name.name] = *found);
    } else {
      loose.emplace_back(&name, *found);
    }
  }
  std::map<std::size_t, std::string> claims;
  for (const auto& [name, found] : loose) {
    if (taken.contains(found)) continue;
    if (!claims.emplace(found, name->name).second)
      fail("{0}: the column '{1}' could be '{2}' or '{3}'; choose one, as in --column '{2}={1}'",
           table_.name(), table_.heading(found).text, claims[found], name->name);
    columns_[name->name] = found;
  }
}

std::string Sheet::describe(const std::vector<Wanted>& wanted) const {
  constexpr const char* roles[] = {"column ", "input ", "const ", ""};
  std::string text = fmt::format("{}: {} rows\n", table_.name(), table_.rows());
  text += fmt::format("  time: {}\n", labelled(time_heading_));
  if (group_) text += fmt::format("  group: {}\n", labelled(table_.heading(*group_)));
  for (const Wanted& name : wanted) {
    if (const auto found = column(name.name))
      text += fmt::format("  {}{}: {}\n", roles[name.role], name.name, labelled(table_.heading(*found)));
  }
  std::set<std::size_t> used;
  for (const auto& [name, column] : columns_) used.insert(column);
  std::vector<std::string> unused;
  for (std::size_t i = 0; i < table_.columns(); ++i) {
    if (!used.contains(i) && !is_time(i) && group_ != i) unused.push_back(table_.heading(i).text);
  }
  return unused.empty() ? text : fmt::format("{}  unused: '{}'\n", text, fmt::join(unused, "', '"));
}

RowReader::RowReader(const ModelSyntax& syntax) : syntax_(syntax), walk_(syntax) {
  cells_.text = [this](const Term& name) { return sheet_->table().text(row_, column_of(name)); };
  cells_.number = [this](const Term& name) {
    const std::size_t column = column_of(name);
    const double number = sheet_->table().number(row_, column);
    if (std::isnan(number)) missing_ = column;
    return number;
  };
}

std::size_t RowReader::column_of(const Term& name) {
  if (const std::optional<std::size_t> found = sheet_->column(name.spelling)) return *found;
  fail("{0} has no column '{1}', which line {2} of {3} needs; map one with --column {1}=HEADER",
       sheet_->table().name(), name.spelling, syntax_.source.line(name.begin), syntax_.source.name);
}

void RowReader::move_to(const Sheet& sheet, std::size_t row) {
  sheet_ = &sheet;
  row_ = row;
  cells_.time = sheet.times()[row];
}

bool RowReader::selects(const Translation::RowRule& rule) {
  return rule.condition == nullptr || std::abs(walk_.number(*rule.condition, &cells_)) > 0;
}

double RowReader::value(const Translation::RowRule& rule, const Term& term, bool may_miss) {
  missing_.reset();
  const double number = walk_.number(term, &cells_);
  if (std::isfinite(number) && !missing_) return number;
  if (missing_ && may_miss) return NAN;
  refuse(rule, missing_ ? fmt::format("'{}' is missing", sheet_->table().heading(*missing_).text)
                        : fmt::format("{} is not a finite number", syntax_.excerpt(term)));
}

void RowReader::refuse(const Translation::RowRule& rule, std::string_view message) const {
  fail("{}: {}, but line {} of {} uses this row; to leave it out, give that line a 'where'",
       sheet_->where(row_), message, syntax_.source.line(rule.at), syntax_.source.name);
}

}  // namespace costate::detail::modelfile
