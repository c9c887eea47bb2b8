// What a ModelFile holds.
#pragma once

#include "src/io/model_file/recorder.hpp"

namespace costate::detail {

struct Translation {
  /// The `start` line.
  struct Start {
    double time = 0;
    bool given = false;     ///< The file has the line.
    bool first = false;     ///< Each group of a table starts at its first row.
    bool backward = false;  ///< Times lie before the start.
  };
  /// An `at rows` or a `match` line.
  struct RowRule {
    std::size_t at = 0;
    const modelfile::Term* condition = nullptr;
    std::vector<modelfile::RowValue> values{};
  };
  struct Match : RowRule {
    const modelfile::MatchLine* line = nullptr;
    std::size_t measured_values = 0;  ///< The first of `values`, which belong to the left side.
    Expr active{};                    ///< Data: 1 at the rows that it scores.
    Expr measured{}, mean{}, sigma{};
  };

  /// Externals that are not among `bound` get functions that throw.
  Translation(std::shared_ptr<const modelfile::ModelSyntax> syntax, const std::vector<External>& bound);
  static const Translation& of(const ModelFile& file) { return *file.translation_; }
  static std::shared_ptr<const Translation> shared(const ModelFile& file) { return file.translation_; }

  std::shared_ptr<const modelfile::ModelSyntax> syntax;
  Model model;
  Start start;
  std::vector<Bound> bounds;
  std::vector<ModelFile::Symbol> symbols;
  std::vector<modelfile::CalledNet> networks;
  std::vector<Event> events;
  std::optional<Event> steady_start;  ///< With `start first`, a batch must schedule it.
  std::vector<External> externals;
  /// Constants whose values went into sizes, indices, bounds, the start, conditions or parameters' values.
  std::set<std::string> settled;

  /// All `at rows` lines are one event, so that they keep the order of the rows. It takes place once for each
  /// row and line, and the data `which_action` says for which line.
  std::vector<RowRule> actions;
  std::optional<Event> row_event;
  Expr which_action;
  std::vector<Match> matches;
  std::vector<Expr> penalties;
  Loss loss;  ///< The sums of those and of the `integral` lines.

  const std::string& name() const { return syntax->source.name; }
  std::size_t line_of(const RowRule& rule) const { return syntax->source.line(rule.at); }
  const ModelFile::Symbol* find(std::string_view name) const;
  /// Why no member that starts at `from` can have this time, or nothing.
  std::string objection(double time, double from) const;
  /// Throws that objection.
  void check_times(const std::vector<double>& times, double from) const;
  /// The start of a member with these times, which it checks.
  double start_for(const std::vector<double>& times) const;
};

}  // namespace costate::detail
