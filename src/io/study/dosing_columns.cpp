#include "src/io/study/dosing_columns.hpp"

#include <algorithm>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/table.hpp"

namespace costate::detail::modelfile {
namespace {

struct Meaning {
  std::string_view name, effect, remedy;
};

constexpr Meaning of_doses[] = {
    {"ss", "a dose at steady state", "write a row for each dose that leads there"},
    {"addl", "further doses", "write a row for each dose"},
    {"ii", "repeated doses", "write a row for each dose"},
    {"rate", "an infusion", "let 'at rows' lines start and end it"},
    {"dur", "an infusion", "let 'at rows' lines start and end it"},
    {"tinf", "an infusion", "let 'at rows' lines start and end it"}};
constexpr Meaning of_measurements[] = {
    {"mdv", "a value to be left out", "add 'MDV == 0' to the 'where' of the 'match' line"},
    {"cens", "a censored value", "add 'CENS == 0' to the 'where' of the 'match' line"}};
constexpr Meaning commented{"c", "a row to be ignored", "delete the row"};
constexpr Meaning compartment{"cmt", "another compartment than an earlier row's",
                              "give each compartment its own line"};

class Check {
 public:
  Check(const Translation& file, const Sheet& sheet) : file_(file), sheet_(sheet), table_(sheet.table()) {}

  void run(bool scores) {
    const std::optional<std::size_t> amount = find("amt");
    if (file_.actions.empty() && !(amount && sheet_.reads(*amount))) return;
    // Without an amount or an event's id, "rate" may be any rate.
    const bool is_nonmem = amount || find("evid") || find("dose");
    for (const Meaning& meaning : of_doses) {
      if (!is_nonmem && meaning.name == "rate" && !is_in_capitals(meaning)) continue;
      check_flag(meaning, [&] { return file_.actions.empty() || any_selects(file_.actions); });
    }
    if (!is_nonmem) return;
    if (const std::optional<std::size_t> column = unread(commented)) {
      for (std::size_t row = 0; row < table_.rows(); ++row)
        if (table_.text(row, *column) == "C") refuse(commented, row, *column);
    }
    for (const Meaning& meaning : of_measurements)
      if (scores) check_flag(meaning, [&] { return is_scored(); });
    for (const Translation::RowRule& rule : file_.actions) check_compartments(rule);
    check_resets();
  }

 private:
  std::optional<std::size_t> find(std::string_view name) const {
    for (std::size_t column = 0; column < table_.columns(); ++column)
      if (folded(table_.heading(column).name) == name) return column;
    return std::nullopt;
  }

  bool is_in_capitals(const Meaning& meaning) const {
    const std::optional<std::size_t> column = find(meaning.name);
    return column &&
           std::ranges::none_of(table_.heading(*column).name, [](char letter) { return letter >= 'a'; });
  }

  std::optional<std::size_t> unread(const Meaning& meaning) const {
    const std::optional<std::size_t> column = find(meaning.name);
    return column && !sheet_.reads(*column) ? column : std::nullopt;
  }

  bool is_set(std::size_t row, std::size_t column) const {
    const std::string_view text = table_.text(row, column);
    return !table_.is_missing(row, column) && cell_number(text, '.') != 0.0 && cell_number(text, ',') != 0.0;
  }

  bool any_selects(const auto& rules) {
    return std::ranges::any_of(rules,
                               [&](const Translation::RowRule& rule) { return reader_.selects(rule); });
  }

  bool is_scored() {
    return std::ranges::any_of(file_.matches, [&](const Translation::Match& match) {
      return reader_.selects(match) && match.measured_values > 0 &&
             !std::isnan(reader_.value(match, *match.values[0].term, true));
    });
  }

  void check_flag(const Meaning& meaning, const auto& is_used) {
    const std::optional<std::size_t> column = unread(meaning);
    for (std::size_t row = 0; column && row < table_.rows(); ++row) {
      reader_.move_to(sheet_, row);
      if (is_set(row, *column) && is_used()) refuse(meaning, row, *column);
    }
  }

  void check_compartments(const Translation::RowRule& rule) {
    const std::optional<std::size_t> column = unread(compartment);
    std::optional<std::string_view> first;
    for (std::size_t row = 0; column && row < table_.rows(); ++row) {
      reader_.move_to(sheet_, row);
      if (!is_set(row, *column) || !reader_.selects(rule)) continue;
      if (!first) first = table_.text(row, *column);
      if (first != table_.text(row, *column)) refuse(compartment, row, *column);
    }
  }

  void check_resets() {
    const std::optional<std::size_t> column = find("evid");
    for (std::size_t row = 0; column && row < table_.rows(); ++row) {
      const std::string_view id = table_.text(row, *column);
      reader_.move_to(sheet_, row);
      if ((id == "3" || id == "4") && !any_selects(file_.actions))
        fail(
            "{}: {} resets the subject, but no 'at rows' line of {} takes this row; add one, or remove the "
            "row",
            where_in(table_, row, *column), id, file_.syntax->source.name);
    }
  }

  [[noreturn]] void refuse(const Meaning& meaning, std::size_t row, std::size_t column) const {
    fail(
        "{}: {} means {}, but {} does not read this column, so its result would be wrong; {}, and name the "
        "column in a 'column' line or remove it",
        where_in(table_, row, column), excerpt(table_.text(row, column)), meaning.effect,
        file_.syntax->source.name, meaning.remedy);
  }

  const Translation& file_;
  const Sheet& sheet_;
  const costate::Table& table_;
  RowReader reader_{*file_.syntax};
};

}  // namespace

void refuse_unread_dosing_columns(const Translation& file, const Sheet& sheet, bool scores) {
  Check(file, sheet).run(scores);
}

}  // namespace costate::detail::modelfile
