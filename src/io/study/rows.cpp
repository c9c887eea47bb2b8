#include "src/io/study/rows.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/io/table/lines.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail::modelfile {
namespace {

/// Keeps rows of equal time in order. A batch has outputs before all events of an instant, or after all. So
/// where an output must lie between two events, the later rows move on by a few roundings.
class Sequencer {
 public:
  Sequencer(const Translation& file, const Study::Group& group) : backward_(file.start.backward) {
    const Declarations& model = Declarations::of(file.model);
    has_other_events_ =
        std::ranges::any_of(model.inputs,
                            [](const auto& input) { return input.interpolation == Interpolation::held; }) ||
        std::ranges::count_if(model.events, [](const auto& event) { return !event.crossing; }) > 1;
    double largest = std::abs(group.start);
    for (const double time : group.times)
      largest = std::isinf(time) ? largest : std::max(largest, std::abs(time));
    shift_ = (backward_ ? -0x1p-50 : 0x1p-50) * (largest > 0 ? largest : 1);
  }

  /// Takes rows in the order of the solve, and returns the time of the row's output and events.
  double place(double time, bool acts, std::size_t output, std::vector<std::size_t>& before) {
    if (time != written_) {
      if (backward_ ? !(now_ <= time) : !(now_ >= time)) begin(time);
      written_ = time;
    }
    if (acts && !outputs_.empty()) {
      if (has_acted_ || has_other_events_ || backward_) {
        begin(now_ + shift_);
      } else {
        before.insert(before.end(), outputs_.begin(), outputs_.end());
      }
    }
    has_acted_ = has_acted_ || acts;
    outputs_.push_back(output);
    return now_;
  }

 private:
  void begin(double time) {
    now_ = time;
    has_acted_ = false;
    outputs_.clear();
  }

  bool backward_, has_other_events_ = false, has_acted_ = false;
  double shift_ = 0, written_ = NAN, now_ = NAN;
  std::vector<std::size_t> outputs_;  // At `now_`.
};

void add_action(const Translation& file, std::size_t line, RowReader& reader, Settings& data) {
  auto column = data.begin();
  (column++)->second.push_back(static_cast<double>(line));
  for (const Translation::RowRule& rule : file.actions) {
    for (const RowValue& part : rule.values)
      (column++)->second.push_back(&rule == &file.actions[line] ? reader.value(rule, *part.term) : 0);
  }
}

/// The index among the line's values of the one that is this whole term.
std::optional<std::size_t> value_of(const Translation::Match& match, const Term& term) {
  const auto found = std::ranges::find(match.values, &term, &RowValue::term);
  return found == match.values.end() ? std::nullopt
                                     : std::optional<std::size_t>(found - match.values.begin());
}

/// The line's values at the reader's row. False if it does not score that row.
bool read_match(const Translation::Match& match, RowReader& reader, std::vector<double>& values) {
  if (!reader.selects(match)) return false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] = reader.value(match, *match.values[i].term, i < match.measured_values);
    if (std::isnan(values[i])) return false;
  }
  if (const auto sigma = value_of(match, match.line->sigma); sigma && values[*sigma] <= 0)
    reader.refuse(match, fmt::format("the standard deviation is {}", values[*sigma]));
  return true;
}

}  // namespace

std::vector<std::size_t> solve_order(const Study::Group& group, bool backward) {
  std::vector<std::size_t> order(group.rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](std::size_t i) { return backward ? -group.times[i] : group.times[i]; });
  return order;
}

RowActions act_on_rows(const Translation& file, const std::vector<Sheet>& sheets,
                       const std::vector<Study::Group>& groups) {
  RowActions result{{}, {}, {}, {{file.which_action, {}}}, std::vector<std::size_t>(file.actions.size())};
  for (const Translation::RowRule& rule : file.actions) {
    for (const RowValue& part : rule.values) result.data.push_back({part.data, {}});
  }
  RowReader reader(*file.syntax);
  std::size_t first_output = 0;
  std::vector<std::size_t> lines;
  for (const Study::Group& group : groups) {
    std::vector<double>&outputs = result.output_times.emplace_back(group.times),
    &events = result.event_times.emplace_back();
    if (file.actions.empty()) continue;
    Sequencer sequencer(file, group);
    for (const std::size_t i : solve_order(group, file.start.backward)) {
      reader.move_to(sheets[group.table], group.rows[i]);
      lines.clear();
      for (std::size_t line = 0; line < file.actions.size(); ++line) {
        if (reader.selects(file.actions[line])) lines.push_back(line);
      }
      if (!lines.empty() && std::isinf(group.times[i]))
        reader.refuse(file.actions[lines[0]], "nothing can act at the time inf");
      outputs[i] = sequencer.place(group.times[i], !lines.empty(), first_output + i, result.before);
      for (const std::size_t line : lines) {
        add_action(file, line, reader, result.data);
        events.push_back(outputs[i]);
        ++result.counts[line];
      }
    }
    first_output += group.rows.size();
  }
  // A batch would take data that has been simplified out of the event for data of the observations.
  const Declarations& model = Declarations::of(file.model);
  std::set<Id> used;
  if (file.row_event) {
    for (const Declarations::Datum& datum : model.data_of(model.events.back()))
      used.insert(id_of(datum.symbol));
  }
  std::erase_if(result.data, [&](const auto& column) {
    return column.second.empty() || !used.contains(id_of(column.first));
  });
  return result;
}

std::vector<std::string> rows_passed_over(const Translation& file, const Sheet& sheet, bool scores) {
  const costate::Table& table = sheet.table();
  std::vector<std::string> notes;
  for (const ModelFile::Symbol& symbol : file.symbols) {
    const std::optional<std::size_t> column = sheet.column(symbol.name);
    if (symbol.kind != ModelFile::Kind::input || !column) continue;
    Lines gaps;
    for (std::size_t row = 0; row < table.rows(); ++row) {
      if (table.is_missing(row, *column)) gaps.add(table.line(row));
    }
    gaps.note(notes, fmt::format("the input '{}' is missing, so its other rows decide it", symbol.name));
  }
  if (!scores || file.matches.empty()) return notes;
  Lines idle;
  RowReader reader(*file.syntax);
  const auto takes = [&](const Translation::RowRule& rule) { return reader.selects(rule); };
  for (std::size_t row = 0; row < table.rows(); ++row) {
    reader.move_to(sheet, row);
    if (std::ranges::none_of(file.matches, takes) && std::ranges::none_of(file.actions, takes))
      idle.add(table.line(row));
  }
  idle.note(notes, "not scored, since no line's 'where' holds there");
  return notes;
}

RowScores score_rows(const Translation& file, const Translation::Match& match,
                     const std::vector<Sheet>& sheets, const std::vector<Study::Group>& groups) {
  const MatchLine& line = *match.line;
  const std::optional<std::size_t> cell = value_of(match, line.measured);
  // Where the model enters the left side too, the difference of the two sides is compared with zero.
  RowScores result{
      Study::Comparison{.name = file.syntax->excerpt(line.mean) +
                                (cell ? "" : " - (" + file.syntax->excerpt(line.measured) + ")"),
                        .unit = "",
                        .predicted = cell ? match.mean : match.mean - match.measured,
                        .measured = {},
                        .sigma = match.sigma,
                        .needs_rows = ((line.mean.uses | (cell ? 0 : line.measured.uses)) & uses_cell) != 0},
      select(match.active, gaussian_nll(match.mean, match.measured, match.sigma), 0),
      {}};
  for (const RowValue& part : match.values) result.data.push_back({part.data, {}});
  std::vector<double> active, values(match.values.size());
  RowReader reader(*file.syntax);
  for (const Study::Group& group : groups) {
    const Sheet& sheet = sheets[group.table];
    if (const auto column = sheet.column(line.measured.spelling); column && line.measured.kind == Term::name)
      result.comparison.unit = sheet.table().heading(*column).unit;
    for (const std::size_t row : group.rows) {
      reader.move_to(sheet, row);
      const bool scores = read_match(match, reader, values);
      active.push_back(scores ? 1 : 0);
      result.comparison.measured.push_back(!scores ? NAN : cell ? values[*cell] : 0);
      for (std::size_t i = 0; i < values.size(); ++i)
        result.data[i].second.push_back(scores ? values[i] : NAN);
    }
  }
  result.data.emplace_back(match.active, std::move(active));
  return result;
}

}  // namespace costate::detail::modelfile
