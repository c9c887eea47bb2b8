#include "src/io/study/loss.hpp"

#include <algorithm>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/io/table/table.hpp"

namespace costate::detail {

namespace {

using modelfile::Sheet;
using modelfile::Wanted;
using Comparison = Study::Comparison;
using Group = Study::Group;

class LossBuilder {
 public:
  LossBuilder(const Translation& file, const StudyOptions& options, const StudyGroups& data,
              const StudyConditions& conditions, Model& model, Batch& batch, StudyLog& log)
      : file_(file),
        options_(options),
        data_(data),
        conditions_(conditions),
        model_(model),
        batch_(batch),
        log_(log) {}

  StudyLoss build() {
    std::vector<std::string> candidates;
    for (const Wanted& name : data_.wanted()) {
      if (name.role != Wanted::measurement) continue;
      candidates.push_back(name.name);
      if (data_.has_column(name.name)) compare_column(name);
    }
    for (const Translation::Match& match : file_.matches) compare_match(match);
    for (const Expr& penalty : file_.penalties) add_penalty(penalty);
    result_.loss.integral = file_.loss.integral;
    count_cells(candidates);
    return std::move(result_);
  }

 private:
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
    const Expr data = model_.data("measured " + name.name);
    batch_.set(data, measured);
    result_.loss.observed +=
        options_.logarithmic ? logarithmic_error(name.value, data) : squared_error(name.value, data);
    result_.comparisons.push_back({name.name, data_.unit_of(name.name), name.value, std::move(measured)});
  }

  void compare_match(const Translation::Match& match) {
    modelfile::RowScores scores = modelfile::score_rows(file_, match, sheets_, groups_);
    for (const auto& [data, values] : scores.data) batch_.set(data, values);
    result_.loss.observed += scores.term;
    std::string& name = scores.comparison.name;
    if (std::ranges::count(result_.comparisons, name, &Comparison::name) > 0)
      name += fmt::format(" (line {})", file_.line_of(match));
    result_.comparisons.push_back(std::move(scores.comparison));
  }

  void add_penalty(const Expr& penalty) {
    const Declarations& model = Declarations::of(model_);
    const std::vector<Id> used = model.graph->reachable(ids_of({&penalty, 1}));
    const auto uses = [&](const Expr& symbol) { return std::ranges::binary_search(used, id_of(symbol)); };
    const bool per_group =
        std::ranges::any_of(conditions_.values, [&](const auto& set) { return uses(set.first); });
    for (const Declarations::Event& event : model.events) {
      if (per_group && std::ranges::any_of(event.assignments, uses, &Assignment::target))
        fail(
            "{}: a penalty for each group cannot use a parameter that an event changes; let the event change "
            "a state",
            file_.name());
    }
    (per_group ? result_.loss.final : result_.loss.penalty) += sum(penalty);
  }

  void count_cells(const std::vector<std::string>& candidates) {
    std::size_t cells = 0;
    std::vector<std::string> counts;
    for (const Comparison& comparison : result_.comparisons) {
      const auto count =
          std::ranges::count_if(comparison.measured, [](double value) { return !std::isnan(value); });
      cells += count;
      counts.push_back(fmt::format("{} with {}", count, comparison.name));
    }
    log_.summary +=
        fmt::format("{} cells compared{}{}\n", cells, counts.empty() ? "" : ": ", fmt::join(counts, ", "));
    if (cells > 0 || !file_.syntax->integrals.empty()) return;
    result_.objection = fmt::format(
        "nothing is compared: {}",
        !file_.matches.empty() ? "no row meets a 'match' line's condition and has its value"
        : !counts.empty()      ? "all the matched cells are missing"
        : candidates.empty()   ? "no column is named like an entry of a state or an observable, such as Y[0]"
                               : fmt::format("no column is named like {}; map one, as in --column {}=HEADER",
                                             listed(candidates), candidates.front()));
  }

  const Translation& file_;
  const StudyOptions& options_;
  const StudyGroups& data_;
  const StudyConditions& conditions_;
  Model& model_;
  Batch& batch_;
  StudyLog& log_;
  const std::vector<Group>& groups_ = data_.groups();
  const std::vector<Sheet>& sheets_ = data_.sheets();
  StudyLoss result_;
};

}  // namespace

StudyLoss build_loss(const Translation& file, const StudyOptions& options, const StudyGroups& data,
                     const StudyConditions& conditions, Model& model, Batch& batch, StudyLog& log) {
  return LossBuilder(file, options, data, conditions, model, batch, log).build();
}

}  // namespace costate::detail
