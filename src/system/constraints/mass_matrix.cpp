#include "src/system/constraints/mass_matrix.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "src/base/fail.hpp"
#include "src/graph/analysis/matching.hpp"
#include "src/graph/analysis/sample.hpp"
#include "src/graph/build.hpp"
#include "src/graph/linear_solve.hpp"

namespace costate::detail {
namespace {

/// A difference counts as zero below this share of its terms.
constexpr double cancelled = 1e-10;

/// An entry of M: its typical value, and the expression that gives it.
struct Entry {
  double value = 0;
  Expr expr;
};

/// A row of M by its columns, with its entry of f.
struct Row {
  std::map<int, Entry> entries;
  Expr side;
};

/// Gaussian elimination, a row at a time. The values decide, and the expressions follow. Those may all be
/// plain numbers, if only the rank is wanted.
class Elimination {
 public:
  /// Removes from the row what the earlier ones can. True if something is left, and it is independent.
  bool add(Row& row) {
    for (;;) {
      auto earliest = pivots_.end();
      for (const auto& [column, entry] : row.entries) {
        const auto pivot = pivots_.find(column);
        if (pivot != pivots_.end() && (earliest == pivots_.end() || pivot->second < earliest->second))
          earliest = pivot;
      }
      if (earliest == pivots_.end()) break;
      subtract(row, rows_[earliest->second], earliest->first);
    }
    if (row.entries.empty()) return false;
    const auto size = [](const auto& entry) { return std::abs(entry.second.value); };
    pivots_[std::ranges::max_element(row.entries, {}, size)->first] = rows_.size();
    rows_.push_back(row);
    return true;
  }

  Expr cancels = 1;  ///< Whether the expressions cancel wherever the values have.

 private:
  void subtract(Row& row, const Row& earlier, int pivot) {
    const Entry &above = row.entries.at(pivot), &below = earlier.entries.at(pivot);
    const Entry factor{above.value / below.value, above.expr / below.expr};
    row.entries.erase(pivot);
    row.side -= factor.expr * earlier.side;
    for (const auto& [column, entry] : earlier.entries) {
      if (column == pivot) continue;
      Entry& own = row.entries[column];
      const Entry part{factor.value * entry.value, factor.expr * entry.expr};
      own = {own.value - part.value, own.expr - part.expr};
      if (std::abs(own.value) > cancelled * std::abs(part.value)) continue;
      cancels *= abs(own.expr) <= 10 * cancelled * abs(part.expr);
      row.entries.erase(column);
    }
  }

  std::vector<Row> rows_;
  std::map<int, std::size_t> pivots_;  // By column, the row.
};

class Reduction {
 public:
  Reduction(const ImplicitEquations& equations, SemiExplicitForm& out)
      : equations_(equations),
        out_(out),
        graph_(*graph_of(equations.rates)),
        side_(substitute({&equations.residual, 1}, {&equations.rates, 1}, std::vector<Expr>{0})[0]),
        places_(side_.size()) {}

  void run() {
    const Components blocks(find_matrix());
    std::vector<std::vector<int>> rows(blocks.count);
    for (int row = 0; row < side_.size(); ++row) rows[blocks.of_row[row]].push_back(row);
    for (const std::vector<int>& block : rows) {
      if (block.size() > 1 || places_[block[0]].size() > 1) {
        reduce(block);
      } else {
        (places_[block[0]].empty() ? constraints_ : divided_).push_back(block[0]);
      }
    }
    add_rates();
    if (!constraints_.empty()) add_constraints(gather(side_, constraints_), constraints_);
    if (!charged_.empty()) add_charges();
    out_.guard = detach(select(keeps_rank_, 0, NAN));
  }

 private:
  /// Gives the pattern of the entries that are not zero.
  Pattern find_matrix() {
    const int unknowns = equations_.rates.size();
    Pattern pattern = whole_pattern(equations_.residual, equations_.rates), nonzero{side_.size()};
    out_.is_algebraic.assign(unknowns, true);
    for (int column = 0; column < unknowns; ++column)
      out_.has_rate.push_back(!pattern.column(column).empty());
    if (pattern.indices.empty()) return pattern;

    mass_ = ExprMatrix::jacobian(equations_.residual, equations_.rates, pattern);
    values_ = sample(mass_.entries, equations_.typical);
    find_moving_entries();
    std::vector<int> zeros;
    for (int column = 0, place = 0; column < unknowns; ++column) {
      for (const int row : pattern.column(column)) {
        if (values_[place] == 0 && !moves_[place]) {
          zeros.push_back(place++);
          continue;
        }
        places_[row][column] = place++;
        nonzero.indices.push_back(row);
      }
      nonzero.starts.push_back(static_cast<int>(nonzero.indices.size()));
    }
    if (!zeros.empty()) keeps_rank_ = sum(abs(gather(mass_.entries, zeros))) == 0;
    return nonzero;
  }

  void find_moving_entries() {
    const std::optional<Pattern> read = jacobian_pattern({&mass_.entries, 1}, equations_.moving, true);
    moves_.assign(values_.size(), !read);
    for (const int place : read ? read->indices : std::vector<int>()) moves_[place] = true;
  }

  Row row_of(int index, bool with_expressions) const {
    Row row{{}, with_expressions ? side_[index] : 0};
    for (const auto& [column, place] : places_[index])
      row.entries[column] = {values_[place], with_expressions ? mass_.entries[place] : values_[place]};
    return row;
  }

  void reduce(const std::vector<int>& block) {
    for (const int row : block) {
      if (std::ranges::any_of(places_[row], [&](const auto& entry) -> bool { return moves_[entry.second]; }))
        fail(
            "{} couples derivatives by a factor that changes with time or a state; such factors may depend "
            "only on "
            "parameters, so give the derivatives by solve(matrix, forces) instead",
            equations_.name_of(row));
    }
    Elimination ranking, recording;
    const bool is_regular = std::ranges::all_of(block, [&](int index) {
      Row row = row_of(index, false);
      return ranking.add(row);
    });
    for (const int index : block) {
      Row row = is_regular ? Row() : row_of(index, true);
      if (is_regular || recording.add(row)) {
        charged_.push_back(index);
      } else {
        add_constraints(row.side, {index});
      }
    }
    keeps_rank_ *= recording.cancels;
  }

  void add_constraints(const Expr& values, const std::vector<int>& sources) {
    out_.constraints.push_back(values);
    out_.sources.insert(out_.sources.end(), sources.begin(), sources.end());
  }

  /// Each equation is divided by itself, so that later analyses can still tell them apart.
  void add_rates() {
    std::vector<Expr> parts{typed_like(0, side_[0])};
    std::vector<int> picks(equations_.rates.size()), rows, places;
    for (int i = 0; i < std::ssize(divided_); ++i) {
      const int row = rows.emplace_back(divided_[i]);
      const auto [column, place] = *places_[row].begin();
      out_.is_algebraic[column] = false;
      picks[column] = 1 + i;
      places.push_back(place);
      if (i + 1 < std::ssize(divided_) &&
          equations_.equation_of[divided_[i + 1]] == equations_.equation_of[row])
        continue;
      parts.push_back(gather(side_, std::exchange(rows, {})) /
                      -gather(mass_.entries, std::exchange(places, {})));
    }
    out_.rates = gather(concat(parts), picks);
  }

  void add_charges() {
    Pattern transposed{equations_.rates.size()};
    std::vector<int> places;
    for (const int row : charged_) {
      for (const auto& [column, place] : places_[row]) {
        transposed.indices.push_back(column);
        places.push_back(place);
      }
      transposed.starts.push_back(static_cast<int>(places.size()));
    }
    const ExprMatrix matrix{std::make_shared<Pattern>(std::move(transposed)), -gather(mass_.entries, places)};
    out_.charges = graph_.input({static_cast<int>(charged_.size()), 1});
    out_.charge_rates = gather(side_, charged_);
    out_.charge_values = matrix.times(equations_.unknowns, true);
    add_constraints(out_.charge_values - out_.charges, charged_);
  }

  const ImplicitEquations& equations_;
  SemiExplicitForm& out_;
  Graph& graph_;
  Expr side_;                                         // f
  ExprMatrix mass_;                                   // The residual's derivative, which is -M.
  std::vector<bool> moves_;                           // For each of its entries.
  std::vector<double> values_;                        // Of its entries.
  std::vector<std::map<int, int>> places_;            // For each row and column, the place among those.
  std::vector<int> constraints_, divided_, charged_;  // Rows.
  Expr keeps_rank_ = 1;
};

}  // namespace

SemiExplicitForm::SemiExplicitForm(const ImplicitEquations& equations) { Reduction(equations, *this).run(); }

}  // namespace costate::detail
