#include "src/io/table/summary_rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <span>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/lines.hpp"
#include "src/io/table/moments.hpp"

namespace costate::detail {
namespace {

using Rows = std::vector<std::size_t>;

/// `spread` and `other` are not worked out, and count only beside one that is.
enum class Statistic { sum, mean, geometric_mean, median, deviation, least, largest, spread, other };

std::optional<Statistic> statistic_named(std::string_view text) {
  using enum Statistic;
  static const std::map<std::string, Statistic, std::less<>> words{{"total", sum},
                                                                   {"totals", sum},
                                                                   {"sum", sum},
                                                                   {"subtotal", sum},
                                                                   {"grandtotal", sum},
                                                                   {"summe", sum},
                                                                   {"gesamt", sum},
                                                                   {"ergebnis", sum},
                                                                   {"all", sum},
                                                                   {"overall", sum},
                                                                   {"mean", mean},
                                                                   {"average", mean},
                                                                   {"avg", mean},
                                                                   {"mittelwert", mean},
                                                                   {"moyenne", mean},
                                                                   {"median", median},
                                                                   {"sd", deviation},
                                                                   {"std", deviation},
                                                                   {"stdev", deviation},
                                                                   {"stddev", deviation},
                                                                   {"standarddeviation", deviation},
                                                                   {"min", least},
                                                                   {"minimum", least},
                                                                   {"max", largest},
                                                                   {"maximum", largest},
                                                                   {"se", spread},
                                                                   {"sem", spread},
                                                                   {"stderr", spread},
                                                                   {"standarderror", spread},
                                                                   {"cv", spread},
                                                                   {"rsd", spread},
                                                                   {"variance", spread},
                                                                   {"geomean", geometric_mean},
                                                                   {"geometricmean", geometric_mean},
                                                                   {"range", other},
                                                                   {"n", other},
                                                                   {"count", other}};
  if (text.empty() || text.size() > 60 || (text[0] <= '9' && text.back() <= '9' && text[0] != '%'))
    return std::nullopt;
  std::string word = folded(text.substr(0, text.find('(')));
  std::erase_if(word, [](char letter) { return letter == '.' || letter == ':' || letter == '%'; });
  if (const auto found = words.find(word); found != words.end()) return found->second;
  // A spreadsheet's subtotals are named "A Total", and people write "Mean of A".
  for (const std::string_view part : {text.substr(text.rfind(' ') + 1), text.substr(0, text.find(' '))}) {
    const auto found = part.size() < text.size() ? words.find(folded(part)) : words.end();
    if (found != words.end() && found->second <= mean && found->first != "all") return found->second;
  }
  return std::nullopt;
}

/// Half a unit of the last digit that a number shows.
double rounding_of(std::string_view text) {
  std::string last_digit(text);
  const std::size_t end = std::min(last_digit.find_first_of("eEdD"), last_digit.size());
  const std::size_t mark = last_digit.substr(0, end).find_last_of(".,");
  const double decimals = mark == std::string::npos ? 0 : static_cast<double>(end - mark - 1);
  return 0.5 *
         std::pow(10, cell_number(text.substr(std::min(end + 1, text.size())), '.').value_or(0) - decimals);
}

class Finder {
 public:
  explicit Finder(CellGrid& grid) : grid_(grid), goes_(grid.rows()) {}

  void drop() {
    std::size_t end = grid_.rows();
    Lines footnotes, summaries;
    while (end > 1 && is_footnote(end - 1)) goes_[--end] = true;
    for (std::size_t row = end; row < grid_.rows(); ++row) footnotes.add(grid_.lines[row]);

    std::size_t block = 0;  // Where the data since the last summary begin, in `data_`.
    for (std::size_t row = 0; row < end;) {
      Rows run;
      for (; row < end && statistic_of(row); ++row) run.push_back(row);
      if (run.empty()) {
        data_.push_back(row++);
      } else if (is_summary(run, std::span(data_).subspan(block), row == end)) {
        for (const std::size_t summary : run) {
          goes_[summary] = true;
          summaries.add(grid_.lines[summary]);
        }
      }
      if (!run.empty()) block = data_.size();
    }
    if (!data_.empty() && data_.back() + 1 == end && is_unlabelled_summary()) {
      goes_[data_.back()] = true;
      summaries.add(grid_.lines[data_.back()]);
    }
    summaries.note(grid_.notes, "left out, as a summary of the rows above");
    footnotes.note(grid_.notes, "left out, as text below the table");
    if (std::ranges::count(goes_, true) > 0) grid_.erase_rows(goes_);
  }

 private:
  /// The first cell that is not empty.
  std::size_t label_column(std::size_t row) const {
    std::size_t column = 0;
    while (column + 1 < grid_.columns() && grid_.text(row, column).empty()) ++column;
    return column;
  }
  std::string_view label(std::size_t row) const { return grid_.text(row, label_column(row)); }
  std::optional<Statistic> statistic_of(std::size_t row) const { return statistic_named(label(row)); }

  bool is_footnote(std::size_t row) const {
    if (grid_.columns() == 1 || label_column(row) + 1 == grid_.columns()) return false;
    for (std::size_t column = label_column(row) + 1; column < grid_.columns(); ++column)
      if (!grid_.text(row, column).empty()) return false;
    const std::string_view text = label(row);
    return !text.empty() && !(text[0] >= '0' && text[0] <= '9') && !spells_number(text) &&
           !spells_missing(text) && !spells_moment(text) && !spells_infinity(text);
  }

  /// Whether the rows have times or counters in a column, and no names of groups.
  bool holds_no_names(std::size_t column, std::span<const std::size_t> rows) const {
    std::set<std::string_view> seen;
    for (const std::size_t row : rows.first(std::min<std::size_t>(rows.size(), 1000))) {
      const std::string_view cell = grid_.text(row, column);
      if (!spells_number(cell) && !spells_moment(cell)) return false;
      seen.insert(cell);
    }
    return names_time(grid_.headings[column]) ||
           (rows.size() > 1 && seen.size() == std::min<std::size_t>(rows.size(), 1000));
  }

  /// Whether a cell is its row's statistic of a column, as far as the digits of both show.
  bool agrees(Statistic statistic, std::size_t row, std::size_t column,
              std::span<const std::size_t> over) const {
    std::vector<double> values;
    double rounding = 0;
    for (const std::size_t other : over) {
      const std::optional<double> value = grid_.number(other, column);
      if (!value) continue;
      values.push_back(*value);
      // Whole numbers are taken to be exact.
      if (*value != std::floor(*value)) rounding = std::max(rounding, rounding_of(grid_.text(other, column)));
    }
    if (values.size() < 2) return false;
    std::ranges::sort(values);
    const auto count = static_cast<double>(values.size());
    const double shown = *grid_.number(row, column), sum = std::accumulate(values.begin(), values.end(), 0.0);
    const auto is = [&](double exact, double slack) {
      const double own =
          shown == std::floor(shown) && std::abs(shown) < 100 ? 0 : rounding_of(grid_.text(row, column));
      return std::abs(shown - exact) <=
             own + std::min(slack, 0.01 * std::abs(exact)) + 1e-9 * std::abs(exact);
    };
    double squares = 0, logarithms = 0;
    for (const double value : values) {
      squares += std::pow(value - sum / count, 2);
      logarithms += std::log(value);
    }
    switch (statistic) {
      case Statistic::geometric_mean: return is(std::exp(logarithms / count), rounding);
      case Statistic::sum: return is(sum, count * rounding);
      case Statistic::mean: return is(sum / count, rounding);
      case Statistic::median:
        return is((values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2, rounding);
      case Statistic::deviation:
        return is(std::sqrt(squares / (count - 1)), rounding) || is(std::sqrt(squares / count), rounding);
      case Statistic::least: return is(values.front(), 0);
      case Statistic::largest: return is(values.back(), 0);
      default: return false;
    }
  }

  struct Tally {
    std::size_t numbers = 0, agreeing = 0;
    bool has_nonzero = false;
    bool is_striking = false;  ///< A cell agrees in too many digits for chance.

    bool all_agree() const { return numbers > 0 && agreeing == numbers; }
  };

  Tally compare(Statistic statistic, std::size_t row, std::span<const std::size_t> over,
                std::optional<std::size_t> key = {}) const {
    Tally tally;
    for (std::size_t column = 0; column < grid_.columns(); ++column) {
      const std::optional<double> shown = grid_.number(row, column);
      if (!shown || column == key) continue;
      ++tally.numbers;
      if (!agrees(statistic, row, column, over)) continue;
      ++tally.agreeing;
      tally.has_nonzero = tally.has_nonzero || *shown != 0;
      tally.is_striking = tally.is_striking || std::abs(*shown) > 200 * rounding_of(grid_.text(row, column));
    }
    return tally;
  }

  /// Whether each of the rows sums up those of the block that share a cell with it, as the means at each time
  /// do.
  bool agree_by_key(const Rows& rows, std::span<const std::size_t> block) const {
    for (std::size_t key = label_column(rows[0]) + 1;
         key < std::min(label_column(rows[0]) + 4, grid_.columns()); ++key) {
      std::map<std::string_view, Rows> by_key;
      for (const std::size_t row : block) by_key[grid_.text(row, key)].push_back(row);
      // Each key is taken out as it is used, since it has one summary.
      const auto fits = [&](std::size_t row) {
        const auto same = by_key.extract(grid_.text(row, key));
        return !same.empty() && compare(*statistic_of(row), row, same.mapped(), key).all_agree();
      };
      if (std::ranges::all_of(rows, fits)) return true;
    }
    return false;
  }

  /// Whether the last row has no word, and is the sums or the means of all the others.
  bool is_unlabelled_summary() const {
    const std::size_t row = data_.back();
    const std::span<const std::size_t> above(data_.data(), data_.size() - 1);
    const auto time = std::ranges::find_if(grid_.headings, names_time);
    if (above.size() < 3 || time == grid_.headings.end() || !spells_number(label(row))) return false;
    const std::size_t column = time - grid_.headings.begin();
    if (grid_.text(row, column).empty())
      return compare(Statistic::sum, row, above).all_agree() ||
             compare(Statistic::mean, row, above).all_agree();
    // Times often add up by chance, so they are tried first, and prove little.
    if (!grid_.number(row, column) || !agrees(Statistic::sum, row, column, above)) return false;
    const Tally tally = compare(Statistic::sum, row, above, column);
    if (!tally.all_agree() || !tally.has_nonzero) return false;
    if (tally.is_striking) return true;
    fail(
        "{}, line {}: each number is the sum of those above it; delete the row if it is a total, or else put "
        "it above another",
        grid_.source, grid_.lines[row]);
  }

  bool is_summary(const Rows& run, std::span<const std::size_t> block, bool closes) const {
    if (block.empty()) return false;
    if (holds_no_names(label_column(run[0]), block)) return true;
    std::map<Statistic, Rows> kinds;
    for (const std::size_t row : run) kinds[*statistic_of(row)].push_back(row);
    std::optional<std::size_t> doubtful;
    for (const auto& [statistic, rows] : kinds) {
      const bool is_centre = statistic >= Statistic::mean && statistic <= Statistic::median;
      // Max and Min are also names, and one row may well have the largest of each value.
      if (statistic > Statistic::largest || (statistic > Statistic::median && (!closes || kinds.size() == 1)))
        continue;
      if (is_centre && agree_by_key(rows, block)) return true;
      if (is_centre && statistic != Statistic::median &&
          (rows.size() == 1 || kinds.contains(Statistic::deviation) || kinds.contains(Statistic::spread)))
        doubtful = rows[0];
      if (rows.size() > 1 && label(rows[0]) == label(rows[1])) continue;
      const Tally tally = compare(statistic, rows[0], block);
      if (tally.all_agree() || (closes && compare(statistic, rows[0], data_).all_agree())) return true;
      if (tally.is_striking && statistic <= Statistic::deviation) doubtful = rows[0];
    }
    // Where a group's rows are spread through the table, one of them stands alone by chance.
    const auto has_label = [&](std::size_t row) { return label(row) == label(*doubtful); };
    if (!doubtful || (!closes && kinds.size() == 1)) return false;
    for (std::size_t row = 0; row < run[0]; ++row)
      if (!goes_[row] && has_label(row)) return false;
    fail(
        "{}, line {}: '{}' looks like a summary, but not all its numbers follow from the rows above; delete "
        "the row, or if it is data, give it another name",
        grid_.source, grid_.lines[*doubtful], excerpt(label(*doubtful)));
  }

  CellGrid& grid_;
  std::vector<bool> goes_;
  Rows data_;  // The rows so far that have no such word.
};

}  // namespace

void drop_summary_rows(CellGrid& grid) { Finder(grid).drop(); }

}  // namespace costate::detail
