#include "src/cli/fit/effects.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/train/objective/predictor.hpp"

namespace costate::cli {
namespace {

using detail::Declarations;
using detail::Id;
using detail::Op;
using Numbers = std::vector<double>;

/// The expressions of parameters alone that have a natural zero, so that their relative change means
/// something.
class Factors {
 public:
  explicit Factors(const Study& study) : graph_(*Declarations::of(study.model()).graph) {
    const Declarations& model = Declarations::of(study.model());
    std::vector<Expr> roots = model.dynamics();
    for (const Declarations::Event& event : model.events)
      for (const Assignment& assignment : event.assignments) roots.push_back(assignment.value);
    for (const Study::Comparison& comparison : study.comparisons()) {
      roots.insert(roots.end(), {comparison.predicted, comparison.sigma});
      if (detail::graph_of(comparison.sigma) != nullptr) add(detail::id_of(comparison.sigma), true);
    }
    exprs.push_back(model.time);  // It never changes, and stands in for an empty list.
    nodes_ = graph_.reachable(detail::ids_of(roots));
    constexpr std::array products{Op::multiply, Op::divide, Op::scale, Op::damp, Op::matmul, Op::convolve};
    for (const Id id : nodes_) {
      const detail::Node& node = graph_[id];
      if (std::ranges::count(products, node.op) > 0 || (node.op == Op::pow && node.per_lane))
        for (const Id operand : node.operands) add(operand, node.per_lane);
      // As the constant of a saturation, x / (K + x), its zero is that of x.
      if (node.op == Op::divide && graph_[node.operands[1]].op == Op::add && saturates(node))
        for (const Id term : graph_[node.operands[1]].operands) add(term, true);
    }
    for (const auto& [id, is_outer] : factors_) exprs.push_back(graph_.expr(id));
  }

  /// The largest change of a factor of something that moves, given the relative change of each entry of
  /// `exprs`. A factor counts for no more than those within it: E in A exp(-E / T) may be well known, though
  /// A makes up for much.
  double largest(const Numbers& changes, Id parameter) const {
    std::map<Id, double> own, reached{{parameter, HUGE_VAL}};
    auto change = changes.begin() + 1;
    for (const auto& [id, is_outer] : factors_)
      for (int entry = 0; entry < graph_[id].size(); ++entry) own[id] = std::fmax(own[id], *change++);
    double largest = 0;
    for (const Id id : nodes_) {
      double& passed = reached[id];
      for (const Id operand : graph_[id].operands) passed = std::max(passed, reached[operand]);
      if (!factors_.contains(id)) continue;
      passed = std::min(passed, own[id]);
      if (factors_.at(id)) largest = std::max(largest, passed);
    }
    return largest;
  }

  std::vector<Expr> exprs;

 private:
  void add(Id id, bool is_outer) {
    if (!graph_[id].per_lane && graph_[id].op != Op::constant) factors_[id] |= is_outer;
  }

  /// Whether the denominator moves, and one of its terms is also in the numerator.
  bool saturates(const detail::Node& quotient) const {
    const std::vector<Id> above = graph_.reachable(std::span(quotient.operands).first(1));
    const detail::Node& sum = graph_[quotient.operands[1]];
    return sum.per_lane && std::ranges::any_of(sum.operands, [&](Id term) {
             return std::ranges::binary_search(above, term);
           });
  }

  detail::Graph& graph_;
  std::vector<Id> nodes_;
  std::map<Id, bool> factors_;  // With whether it is a factor of something that moves.
};

std::vector<Expr> curves_of(const Study& study) {
  std::vector<Expr> curves;
  for (const Study::Comparison& comparison : study.comparisons()) curves.push_back(comparison.predicted);
  for (const Declarations::State& state : Declarations::of(study.model()).states)
    curves.push_back(state.symbol);
  return curves;
}

/// Expressions at the outputs of a batch, at the fitted values and beside them.
class Probe {
 public:
  Probe(const Assessment& fit, const Batch& batch, const std::vector<Expr>& exprs)
      : fit_(fit),
        batch_(batch),
        expr_(in_one_row(exprs)),
        predictor_(fit.problem.study.model(), batch, expr_, fit.problem.plain_options()),
        fitted_(predictor_(fit.parameters, batch)) {}

  std::size_t width() const { return expr_.size(); }
  const Prediction& fitted() const { return fitted_; }

  /// With each of these estimates moved by a share of its standard error.
  Prediction moved(const std::vector<const Estimate*>& estimates, double share) {
    Parameters parameters = fit_.parameters;
    Batch batch = batch_;
    const std::string& name = estimates[0]->parameter;
    const Expr symbol = fit_.problem.file[name];
    Numbers values = estimates[0]->group ? batch.values(symbol) : parameters.values(name);
    for (const Estimate* estimate : estimates)
      values[estimate->group.value_or(0) * symbol.size() + estimate->entry] += share * estimate->error;
    if (estimates[0]->group) {
      batch.set(symbol, values);
    } else {
      parameters.set(name, values);
    }
    return predictor_(parameters, batch);
  }

 private:
  static Expr in_one_row(std::vector<Expr> exprs) {
    for (Expr& expr : exprs) expr = reshape(detail::on_host(expr), {expr.size(), 1});
    return concat(exprs);
  }

  const Assessment& fit_;
  Batch batch_;
  Expr expr_;
  detail::Predictor predictor_;
  Prediction fitted_;
};

Numbers values_for(const Estimate& estimate, const Prediction& prediction) {
  return estimate.group ? prediction.values(*estimate.group) : prediction.values();
}

/// For each column of the curves, the range that it covers; for a prediction, that of its measurements.
Numbers ranges_of(const Study& study, const Probe& curves) {
  const Numbers fitted = curves.fitted().values();
  Numbers ranges;
  for (std::size_t i = 0; i < curves.width(); ++i) {
    double low = NAN, high = NAN;
    for (const double value : i < study.comparisons().size() ? study.comparisons()[i].measured
                                                             : column(fitted, i, curves.width())) {
      low = std::fmin(low, value);
      high = std::fmax(high, value);
    }
    ranges.push_back(high - low);
  }
  return ranges;
}

}  // namespace

std::vector<double> effects_of_errors(const Assessment& fit, const std::vector<Estimate>& estimates) {
  // The groups' own values of one entry move together, since each acts on its group alone.
  std::map<std::string, std::vector<const Estimate*>> entries;
  for (const Estimate& estimate : estimates)
    if (std::isfinite(estimate.error) && estimate.error > 0) entries[estimate.name].push_back(&estimate);
  Numbers effects(estimates.size());
  if (entries.empty()) return effects;

  const Study& study = fit.problem.study;
  std::vector<Numbers> starts;
  starts.reserve(study.groups().size());
  for (const Study::Group& group : study.groups()) starts.push_back({group.start});
  const Factors found(study);
  Probe factors(fit, study.batch_at(starts, fit.batch), found.exprs);
  std::optional<Probe> curves;
  Numbers ranges;
  for (const auto& [name, together] : entries) {
    constexpr double share = 1e-3;  // Small, so that the change is linear, as the standard error is.
    const Prediction moved = factors.moved(together, share);
    bool is_factor = false;
    for (const Estimate* estimate : together) {
      const Numbers before = values_for(*estimate, factors.fitted()), after = values_for(*estimate, moved);
      Numbers changes(factors.width());
      for (std::size_t i = 0; i < before.size(); ++i)
        changes[i % changes.size()] =
            std::fmax(changes[i % changes.size()], std::abs(after[i] / before[i] - 1) / share);
      const double effect = found.largest(changes, detail::id_of(fit.problem.file[estimate->parameter]));
      effects[estimate - estimates.data()] = effect;
      is_factor = is_factor || effect > 0;
    }
    if (is_factor) continue;

    if (!curves) ranges = ranges_of(study, curves.emplace(fit, fit.batch, curves_of(study)));
    const Prediction shifted = curves->moved(together, 1);
    for (const Estimate* estimate : together) {
      const Numbers before = values_for(*estimate, curves->fitted()), after = values_for(*estimate, shifted);
      double& effect = effects[estimate - estimates.data()];
      for (std::size_t i = 0; i < before.size(); ++i)
        if (const double range = ranges[i % ranges.size()]; range > 0)
          effect = std::fmax(effect, std::abs(after[i] - before[i]) / range);
    }
  }
  return effects;
}

}  // namespace costate::cli
