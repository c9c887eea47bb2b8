#include "src/system/accuracy/feature_equations.hpp"

#include <algorithm>
#include <cmath>

#include "src/graph/analysis/error_bounds.hpp"
#include "src/graph/analysis/intervals.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/system/dynamics.hpp"
#include "src/system/system.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;

/// Up to this degree a power is a polynomial that the stages can represent.
constexpr double mild_power = 4;

/// The start, the middle and the end of a step.
struct Points {
  Expr start, middle, end;
};

/// Encloses the parabola through the points.
Interval hull(const Points& at) {
  const Expr bulge = at.middle - (at.start + at.end) / 2;
  return {min(at.start, at.end) - relu(-bulge), max(at.start, at.end) + relu(bulge)};
}

/// Whether the parabola through the points passes zero twice.
Expr has_excursion(const Points& at) {
  const Expr centre = (at.start + at.end) / 2, rise = (at.end - at.start) / 2, bulge = at.middle - centre;
  const Expr vertex = at.middle + square(rise) / (4 * bulge);
  return at.start * at.end > 0 && abs(rise) < 2 * abs(bulge) && vertex * centre < 0;
}

Expr is_rough(const Expr& y, const std::vector<Interval>& operands, const Interval& result) {
  const Interval& a = operands[0];
  switch (node_of(y).op) {
    case Op::exp:
    case Op::expm1: return a.width() > 3 && a.high > -700;
    case Op::sinh:
    case Op::cosh:
    case Op::sin:
    case Op::cos: return a.width() > 3;
    case Op::tan: return a.width() > 1;
    case Op::asinh:
    case Op::atan: return a.width() > 3 + 2 * a.nearest();
    case Op::divide: return operands[1].width() > 4 * operands[1].nearest();
    case Op::sqrt:
    case Op::log: return a.width() > a.nearest();
    case Op::pow: {
      if (!operands[1].is_point()) return result.farthest() > 50 * result.nearest();
      const Expr& n = operands[1].low;
      const Expr is_mild = n == floor(n) && n >= 0 && n <= mild_power;
      return !is_mild && a.width() * max(abs(n), 3) > 3 * a.nearest();
    }
    default:  // The sigmoids, which are flat far from zero.
      return a.width() > 3 + a.nearest() && a.nearest() < 40;
  }
}

/// Of a bound that is NaN nothing is known, and it must not hide the others.
Expr or_zero(const Expr& bound) { return select(bound == bound, bound, 0); }

class Transformation {
 public:
  Transformation(const System& system, std::span<const Expr> rates, std::span<const Expr> moving)
      : system_(system),
        graph_(*system.graph),
        rates_(rates.begin(), rates.end()),
        moving_(moving.begin(), moving.end()),
        order_(graph_.reachable(ids_of(rates))),
        degree_(degrees(graph_, moving)),
        reads_time_(graph_.dependents(ids_of(moving.first(1)))),
        opaque_(opaque_nodes()) {}

  FeatureEquations build(std::span<const Expr> loose_kinks, std::span<const Expr> longest_steps) {
    if (loose_kinks.empty() && longest_steps.empty() &&
        std::ranges::none_of(order_, [&](Id id) { return can_be_rough(id); }))
      return {};
    declare_inputs();
    enclose_all();
    Expr excursions;
    for (const Points& at : at_points(loose_kinks)) excursions += on_host(sum(has_excursion(at)));
    const Expr length = abs(ends_[0] - system_.time);
    for (const Expr& longest : longest_steps)
      excursions += sum(on_host(longest) > 0 && length > on_host(longest));
    out_.survey = {typed_like(rough_, system_.time), typed_like(excursions, system_.time)};
    const std::vector<Id> read = graph_.reachable(ids_of(out_.survey));
    out_.reads_states = std::ranges::any_of(std::span(moving_).subspan(1), [&](const Expr& state) {
      return std::ranges::binary_search(read, id_of(state));
    });
    for (const Expr& rate : rates_) out_.hidden.push_back(typed_like(hidden_[id_of(rate)], rate));
    raise_amplitudes(read);
    return std::move(out_);
  }

 private:
  bool moves(Id id) const { return degree_[id] != Degree::constant; }

  std::vector<bool> opaque_nodes() const {
    const std::vector<bool> in_network = graph_.dependents(ids_of(system_.weights));
    std::vector<Id> sources;
    for (const Id id : order_) {
      const Op op = graph_[id].op;
      if (moves(id) && (is_opaque(op) || (is_product(op) && in_network[id]))) sources.push_back(id);
    }
    return graph_.dependents(sources);
  }

  bool can_be_rough(Id id) const {
    const Node& node = graph_[id];
    if (!moves(id) || opaque_[id]) return false;
    switch (node.op) {
      case Op::divide: return moves(node.operands[1]);
      case Op::pow: {
        const Node& exponent = graph_[node.operands[1]];
        return !is_whole_power(graph_, node) || exponent.value < 0 || exponent.value > mild_power;
      }
      case Op::sqrt:
      case Op::log: return reads_time_[id];
      case Op::exp:
      case Op::expm1:
      case Op::asinh:
      case Op::sinh:
      case Op::cosh:
      case Op::sin:
      case Op::cos:
      case Op::tan:
      case Op::atan:
      case Op::tanh:
      case Op::erf:
      case Op::sigmoid:
      case Op::elu:
      case Op::softplus: return true;
      default: return false;
    }
  }

  /// A quotient like x / (K + x) is monotone, so the ends of a step show it, unless they lie across its pole.
  bool saturates(const Node& node) const {
    return node.op == Op::divide && degree_[node.operands[1]] == Degree::affine &&
           !reads_time_[node.operands[1]];
  }

  void declare_inputs() {
    const std::size_t live = system_.events.before.size();
    leaves_ = joined({system_.time},
                     {system_.state.begin(), system_.state.begin() + static_cast<std::ptrdiff_t>(live)});
    for (Exprs* point : {&middles_, &ends_}) {
      for (const Expr& leaf : leaves_) point->push_back(graph_.input(leaf.shape()));
    }
    out_.inputs = joined(joined({middles_[0], ends_[0]}, {middles_.begin() + 1, middles_.end()}),
                         {ends_.begin() + 1, ends_.end()});
  }

  std::vector<Points> at_points(std::span<const Expr> values) const {
    const Exprs middles = substitute(values, leaves_, middles_), ends = substitute(values, leaves_, ends_);
    std::vector<Points> result(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) result[i] = {values[i], middles[i], ends[i]};
    return result;
  }

  void enclose_all() {
    intervals_.resize(degree_.size());
    hidden_.resize(degree_.size());
    for (const Id id : order_) intervals_[id] = {graph_.expr(id), graph_.expr(id)};
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      if (moves(id_of(leaves_[i]))) intervals_[id_of(leaves_[i])] = hull({leaves_[i], middles_[i], ends_[i]});
    }
    intervals_[id_of(system_.time)] = {min(system_.time, ends_[0]), max(system_.time, ends_[0])};

    Exprs opaque;
    for (const Id id : order_) {
      if (opaque_[id]) opaque.push_back(graph_.expr(id));
    }
    const Exprs middles = substitute(opaque, leaves_, middles_);
    for (std::size_t i = 0; i < opaque.size(); ++i) intervals_[id_of(opaque[i])] = {middles[i], middles[i]};
    for (const Id id : order_) {
      if (moves(id) && !graph_[id].operands.empty()) enclose_node(id);
    }
  }

  void enclose_node(Id id) {
    const Node& node = graph_[id];
    const Expr y = graph_.expr(id);
    std::vector<Interval> operands;
    Exprs hidden;
    for (const Id from : node.operands) {
      operands.push_back(intervals_[from]);
      hidden.push_back(hidden_[from]);
    }
    // Jumps are frozen, but for those that choose a side beyond a switch. They count as at the start.
    if (is_elementwise(node.op) && info(node.op).smoothness == Smoothness::jump) return;
    if (node.op == Op::select) operands[0] = {operand(y, 0), operand(y, 0)};
    if (!opaque_[id]) intervals_[id] = enclose(y, operands);
    const Expr rough = !can_be_rough(id) ? 0
                       : saturates(node) ? operands[1].low < 0 && operands[1].high > 0
                                         : is_rough(y, operands, intervals_[id]);
    if (!is_zero(rough)) rough_ += on_host(sum(rough));
    hidden_[id] = hidden_in(y, operands, std::move(hidden), rough);
  }

  Expr hidden_in(const Expr& y, const std::vector<Interval>& operands, Exprs hidden,
                 const Expr& rough) const {
    if (is_zero(rough) && std::ranges::all_of(hidden, is_zero)) return 0;
    const Node& node = node_of(y);
    const auto product = [&](const Interval& b, const Expr& of_b) {
      return or_zero(scale(hidden[0], b.farthest()) + scale(of_b, operands[0].farthest()));
    };
    if (node.op == Op::multiply || node.op == Op::scale || node.op == Op::damp)
      return product(operands[1], hidden[1]);
    if (node.op == Op::divide) {
      const Interval inverse = reciprocal(operands[1]);
      if (inverse.is_point()) return product(inverse, hidden[1] * square(inverse.low));
      return product(inverse, through_curve({operands[1]}, {hidden[1]}, inverse, rough));
    }
    const bool is_linear = node.op == Op::add || node.op == Op::subtract || node.op == Op::negate ||
                           node.op == Op::select || is_identity(node.op) || !is_elementwise(node.op);
    if (!is_linear && !opaque_[id_of(y)]) return through_curve(operands, hidden, intervals_[id_of(y)], rough);
    Exprs centres;
    for (const Interval& a : operands) centres.push_back(a.is_point() ? a.low : (a.low + a.high) / 2);
    Node centre = node;
    centre.operands = ids_of(centres);
    return inherited_error(graph_.add(std::move(centre)), std::move(hidden));
  }

  /// A curve passes on about the share of its operands' widths that is hidden.
  static Expr through_curve(const std::vector<Interval>& operands, const Exprs& hidden,
                            const Interval& result, const Expr& rough) {
    Expr share = rough;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (is_zero(hidden[i])) continue;
      share += select(2 * hidden[i]<operands[i].width(), 2 * hidden[i] / operands[i].width(), hidden[i]> 0);
    }
    return or_zero(scale(min(share, 1), result.width()));
  }

  /// A pulse whose height is a parameter of zero is still there for the gradient. So parameters that do not
  /// shape any feature count with their size.
  void raise_amplitudes(const std::vector<Id>& shaping) {
    Exprs amplitudes, raised;
    for (const Expr& leaf : system_.sizes.parameters) {
      if (std::ranges::binary_search(shaping, id_of(leaf))) continue;
      amplitudes.push_back(leaf);
      raised.push_back(select(leaf < 0, -1, 1) * system_.sizes.of(leaf));
    }
    if (!amplitudes.empty()) out_.hidden = substitute(out_.hidden, amplitudes, raised);
  }

  const System& system_;
  Graph& graph_;
  const Exprs rates_, moving_;
  const std::vector<Id> order_;
  const std::vector<Degree> degree_;
  const std::vector<bool> reads_time_, opaque_;

  Exprs leaves_, middles_, ends_;  // Time and the live rows, at the three points.
  std::vector<Interval> intervals_;
  Exprs hidden_;
  Expr rough_;
  FeatureEquations out_;
};

}  // namespace

FeatureEquations features_of(const System& system, const Dynamics& dynamics) {
  return Transformation(system, dynamics.smooth_rates, dynamics.moving)
      .build(dynamics.loose_kinks, dynamics.longest_steps);
}

}  // namespace costate::detail
