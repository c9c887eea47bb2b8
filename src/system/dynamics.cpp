#include "src/system/dynamics.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "src/base/fail.hpp"
#include "src/graph/analysis/error_bounds.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/lookup.hpp"
#include "src/graph/rewrites/gates.hpp"
#include "src/graph/rewrites/removable.hpp"
#include "src/graph/routine.hpp"
#include "src/system/accuracy/root_margins.hpp"
#include "src/system/accuracy/time_layers.hpp"
#include "src/system/conventions.hpp"
#include "src/system/events/fitted_pieces.hpp"
#include "src/system/events/pieces.hpp"
#include "src/system/events/switches.hpp"

namespace costate::detail {
namespace {

using Exprs = std::vector<Expr>;
using Use = Lowering::Use;

int index_of(const Exprs& list, const Expr& wanted) {
  const auto found = std::ranges::find_if(list, [&](const Expr& expr) { return same(expr, wanted); });
  return found == list.end() ? -1 : static_cast<int>(found - list.begin());
}

/// Until its work is done, the system's `rhs` holds the residual.
class Builder {
 public:
  Builder(Lowering& lowering, bool by_initial)
      : lowering_(lowering),
        model_(lowering.model),
        system_(lowering.system),
        graph_(*system_.graph),
        out_(system_.events),
        by_initial_(by_initial) {}

  Dynamics build(const Loss& loss) {
    for (const Declarations::Input& input : model_.inputs) declare_input(input);
    out_.input_rows = rows_of(still_);
    for (const Declarations::Event& event : model_.events) declare_targets(event);
    add_live_rows(loss.integral);
    for (const Declarations::Event& event : model_.events) {
      if (event.crossing && !event.stops) declare_crossing(event);
    }
    out_.first_stop = static_cast<int>(crossings_.size());
    for (const Declarations::Event& event : model_.events) {
      if (event.stops) declare_crossing(event);
    }
    for (const Declarations::Event& event : model_.events) {
      if (!event.crossing) declare_timed(event);
    }
    result_.readers.results = {lowering_.copy_entries("Loss::observed", loss.observed, Use::observed),
                               lowering_.copy_term("Loss::final", loss.final, Use::running)};
    result_.readers.results = with_gates_as_choices(result_.readers.results);
    find_positive_states();
    freeze_switches();
    add_watching_rows();
    guard_domains();
    add_other_rows();
    const SecondOrder::Timing timing = compose_values();
    result_.moving = moving_;
    if (model_.direction) result_.second_order.emplace(lowering_, result_, timing);
    compose_derivative(timing);
    for (const Expr& symbol : system_.schedules) {
      if (index_of(scheduled_, symbol) < 0)
        fail(
            "Batch::schedule takes a timed event of this model, and Batch::series one of its inputs; the "
            "batch has something else");
    }
    system_.residual = system_.rhs;
    system_.rhs = constraints_.rates_of(system_.residual);
    return std::move(result_);
  }

 private:
  struct Jump {
    Expr symbol;  ///< In the model.
    std::vector<Assignment> assignments{};
    Expr shift{};   ///< Of its time.
    Shape shape{};  ///< An array of switches has a number for each entry, and assigns to that entry alone.
    bool is_kink = false;

    bool is_switch() const { return graph_of(symbol) == nullptr; }
  };

  Expr cue(int entry) {
    while (std::ssize(out_.cue) <= std::max<int>(entry, cue_follows)) out_.cue.push_back(graph_.input());
    return out_.cue[entry];
  }

  void add_still(const Expr& leaf, const Expr& initial) {
    still_.push_back(leaf);
    still_initial_.push_back(initial);
  }

  int schedule_of(const Expr& symbol) {
    scheduled_.push_back(symbol);
    return index_of(system_.schedules, symbol);
  }

  /// The next entries of the cue, from `next` on.
  Expr cues(int& next, Shape shape) {
    Exprs entries(shape.size());
    for (Expr& entry : entries) entry = cue(next++);
    return reshape(concat(entries), shape);
  }

  void declare_input(const Declarations::Input& input) {
    const int schedule = schedule_of(input.symbol), powers = piece_coefficients(input.interpolation);
    const bool indexed = input.values && schedule < 0;
    Exprs leaves(powers), first, next, piece;
    for (Expr& leaf : leaves) leaf = graph_.input(input.symbol.shape());
    if (powers > 1) leaves.push_back(graph_.input());
    if (indexed) {
      const Expr values = lowering_.copy(*input.values, Use::start);
      first = fitted_piece(input, values, leaves[0][0]);
      next = fitted_piece(input, values, cue(cue_data));
    }
    Jump& knot = knots_.emplace_back(Jump{input.symbol});
    for (int i = 0, at = cue_data; i < std::ssize(leaves); ++i) {
      const bool picked = i < std::ssize(first);
      const Expr given = cues(at, leaves[i].shape());
      add_still(leaves[i], picked ? first[i] : leaves[i]);
      knot.assignments.push_back({leaves[i], picked ? next[i] : given});
      piece.push_back(picked ? leaves[i] : detach(leaves[i]));
    }
    Expr value = piece[powers - 1], rate;
    for (int power = powers - 2; power >= 0; --power) {
      const Expr elapsed = system_.time - piece.back();
      rate = value + elapsed * rate;
      value = piece[power] + elapsed * value;
    }
    lowering_.replace(input.symbol, value);
    if (input.rate) lowering_.replace(*input.rate, rate);
    out_.inputs.push_back({0, schedule, input.series, input.interpolation, indexed});
  }

  /// A parameter that an event assigns to becomes a row.
  void declare_targets(const Declarations::Event& event) {
    for (const auto& [target, value] : event.assignments) {
      if (node_of(target).op != Op::parameter || index_of(promoted_, target) >= 0) continue;
      promoted_.push_back(target);
      add_still(graph_.input(target.shape()), lowering_.copy(target, Use::start));
      promoted_rows_.push_back(still_.back());
      lowering_.replace(target, still_.back());
    }
  }

  void add_live_rows(const Expr& integrand) {
    constraints_ = Constraints(lowering_);
    system_.rhs = with_gates_as_choices(system_.rhs);
    for (std::size_t i = 0; i < model_.states.size(); ++i)
      system_.initial.push_back(system_.symbols->entries[i].column < 0 ? model_.states[i].initial : 0);
    system_.initial = without_removable_singularities(lowering_.copy(system_.initial, Use::start));
    for (std::size_t i = 0; i < model_.states.size(); ++i) system_.initial[i] += system_.state[i];
    if (system_.state.size() > model_.states.size()) system_.initial.push_back(system_.state.back());
    system_.initial = constraints_.consistent(system_.rhs, joined(system_.state, still_),
                                              joined(system_.initial, still_initial_));
    system_.initial.resize(system_.state.size());
    if (!is_zero(integrand) || model_.states.empty()) {  // A stepper needs a row.
      system_.integral_row = system_.rows;
      const Expr leaf = graph_.input();
      const Expr rate = lowering_.copy_term("Loss::integral", integrand, Use::running);
      lowering_.add_row(leaf, with_gates_as_choices({&rate, 1})[0], leaf);
    }
    system_.live_rows = system_.rows;
    live_ = system_.state;
    result_.readers.rates = constraints_.rates_of(system_.rhs);
    moving_ = {system_.time};
    for (std::size_t i = 0; i < live_.size(); ++i) {
      if (!is_zero(system_.rhs[i])) moving_.push_back(live_[i]);
      out_.before.push_back(graph_.input(live_[i].shape()));
      out_.after.push_back(graph_.input(live_[i].shape()));
    }
  }

  Jump jump_of(const Declarations::Event& event) {
    Jump jump{event.symbol};
    for (const auto& [target, value] : event.assignments)
      jump.assignments.push_back(
          {lowering_.copy(target, Use::running),
           without_removable_singularities(Exprs{lowering_.copy(value, Use::running)})[0]});
    return jump;
  }

  void declare_crossing(const Declarations::Event& event) {
    crossings_.push_back(jump_of(event));
    out_.guards.push_back(lowering_.copy(event.crossing->value, Use::running));
    out_.directions.push_back(event.crossing->direction);
  }

  void declare_timed(const Declarations::Event& event) {
    EventEquations::Timed timed{0, schedule_of(event.symbol), event.times, {}, {}};
    const std::vector<Declarations::Datum> data = model_.data_of(event);
    const Expr index = cue(cue_data);
    int next = cue_data + 1;
    for (const auto& [name, symbol] : data) {
      lowering_.replace(symbol, cues(next, symbol.shape()));
      timed.data.push_back({name, index_of(system_.columns, symbol), symbol.size()});
    }
    Jump& jump = timed_.emplace_back(jump_of(event));
    for (const Declarations::Datum& datum : data) lowering_.restore(datum.symbol);
    if (event.moving_times && timed.schedule < 0) {
      timed.moving_times = lowering_.copy(*event.moving_times, Use::start);
      if (graph_.dependents(ids_of(unknowns()))[id_of(*timed.moving_times)]) {
        const Expr time = entry_at(*timed.moving_times, index);
        jump.shift = time - detach(time);
      }
    }
    out_.timed.push_back(std::move(timed));
  }

  /// The parameters that derivatives are taken by.
  Exprs unknowns() const {
    Exprs leaves = lowering_.own_parameters();
    for (const System::Trainable& parameter : system_.trainable) leaves.push_back(parameter.leaf);
    return leaves;
  }

  /// The rows that only jumps change, and whose values may have a derivative.
  Exprs rows_set_by_unknowns() const {
    const std::vector<bool> is_set = graph_.dependents(ids_of(unknowns()));
    const std::vector<bool> varies = graph_.dependents(ids_of(joined(joined(unknowns(), live_), still_)));
    Exprs rows;
    const auto add = [&](const Expr& row) {
      if (index_of(moving_, row) < 0 && index_of(rows, row) < 0) rows.push_back(row);
    };
    for (std::size_t i = 0; i < live_.size(); ++i) {
      if (by_initial_ || is_set[id_of(system_.initial[i])]) add(live_[i]);
    }
    for (const Expr& row : promoted_rows_) {
      if (is_set[id_of(still_initial_[index_of(still_, row)])]) add(row);
    }
    for (const Jump& jump : timed_) {
      for (const auto& [target, value] : jump.assignments) {
        if (!is_zero(jump.shift) || varies[id_of(value)]) add(target);
      }
    }
    for (const Jump& jump : crossings_) {
      if (jump.is_switch()) continue;
      for (const auto& [target, value] : jump.assignments) add(target);
    }
    return rows;
  }

  /// Those of the model's own events.
  std::vector<Assignment*> assignments() {
    std::vector<Assignment*> all;
    for (std::vector<Jump>* jumps : {&crossings_, &timed_}) {
      for (Jump& jump : *jumps) {
        if (jump.is_switch()) continue;
        for (Assignment& assignment : jump.assignments) all.push_back(&assignment);
      }
    }
    return all;
  }

  void find_positive_states() {
    Exprs rates;
    for (std::size_t i = 0; i < live_.size(); ++i) {
      if (!is_zero(system_.rhs[i])) rates.push_back(result_.readers.rates[i]);
    }
    Exprs readers = joined(joined(system_.rhs, out_.guards), result_.readers.results);
    for (const Assignment* assignment : assignments()) {
      result_.readers.assignments.push_back(*assignment);
      readers.push_back(assignment->value);
    }
    result_.positive = {moving_, rates, readers};
  }

  /// A value that only jumps, and does so at an equality, has its other value for no time at all.
  void refuse_equalities(const Exprs& written, const Exprs& frozen) const {
    const std::vector<Degree> degree = degrees(graph_, moving_);
    for (std::size_t i = 0; i < written.size(); ++i) {
      if (degree[id_of(frozen[i])] != Degree::constant) continue;
      for (const Id id : graph_.reachable(ids_of({&written[i], 1}))) {
        const Node& node = graph_[id];
        if ((node.op == Op::equal || node.op == Op::not_equal) &&
            std::max(degree[node.operands[0]], degree[node.operands[1]]) == Degree::affine) {
          fail(
              "a crossing of a == b never takes place, since the two are equal for an instant only; let a "
              "cross the level b, or for a time write a timed event");
        }
      }
    }
  }

  void freeze_switches() {
    Switches switches(graph_, moving_);
    system_.rhs = switches.freeze_jumps(system_.rhs);
    const Exprs written = std::exchange(out_.guards, switches.freeze_jumps(out_.guards));
    refuse_equalities(written, out_.guards);
    for (Expr& guard : out_.guards) guard = without_odd_power(guard);
    system_.rhs = switches.freeze_kinks(system_.rhs, system_.weights, model_.direction.has_value());
    result_.loose_kinks = switches.loose_kinks;
    result_.readers.surfaces = watched_ = out_.guards;

    const Exprs leaves = joined(live_, still_), values = joined(system_.initial, still_initial_);
    const Exprs starts = substitute(starting_sides(switches.found), leaves, values);

    std::vector<Jump> jumps;
    std::vector<int> directions;
    Exprs guards;
    for (const Switches::Switch& own : switches.found) {
      add_still(own.side, detach(starts[jumps.size()]));
      jumps.push_back({{}, {{own.side, own.next}}, {}, own.side.shape(), own.is_kink});
      guards.push_back(own.guard);
      directions.insert(directions.end(), own.side.size(), own.is_kink ? kink_direction : -1);
      margins_.push_back(own.margin);
      watched_.push_back(own.watched);
      (own.is_kink ? result_.readers.kinks : result_.readers.surfaces).push_back(own.watched);
    }
    out_.switches = static_cast<int>(directions.size());
    out_.first_stop += out_.switches;
    margins_ = joined(margins_, out_.guards);
    out_.guards = joined(guards, out_.guards);
    crossings_.insert(crossings_.begin(), jumps.begin(), jumps.end());
    out_.directions.insert(out_.directions.begin(), directions.begin(), directions.end());
    if (!out_.guards.empty()) add_still(out_.lag = graph_.input(), 0);
    if (const PositiveStates& positive = result_.positive; positive.any())
      add_still(positive.row(),
                detach(positive.at_start(leaves, values, joined(unknowns(), by_initial_ ? live_ : Exprs{}))));
  }

  /// A switch at a time that parameters set, such as a lag of zero, may lie exactly at the start. It then
  /// begins on the side before, as if its time were just inside the span: outside it would have no effect,
  /// and so no derivative.
  Exprs starting_sides(const std::vector<Switches::Switch>& found) const {
    Exprs watched, sides;
    const std::vector<bool> is_set = graph_.dependents(ids_of(joined(unknowns(), promoted_rows_)));
    const std::vector<bool> reads_state = graph_.dependents(ids_of(std::span(moving_).subspan(1)));
    for (const Switches::Switch& own : found) watched.push_back(own.watched);
    const Exprs slopes = jvp(watched, {&system_.time, 1}, Exprs{1});
    Exprs leaves, actual;
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Switches::Switch& own = found[i];
      leaves.push_back(own.side);
      actual.push_back(own.actual);
      const Id id = id_of(own.watched);
      if (own.is_kink || !is_set[id] || reads_state[id]) {
        sides.push_back(own.actual);
      } else {
        sides.push_back(
            select(own.watched == own.level && slopes[i] != 0, own.below + (slopes[i] < 0), own.actual));
      }
    }
    return found.empty() ? sides : substitute(sides, leaves, actual);
  }

  /// A difference with a level that stands still, over that level unless it is zero.
  static Expr in_units_of_level(const Expr& guard, const std::vector<Degree>& degree) {
    for (int side = 0; node_of(guard).op == Op::subtract && side < 2; ++side) {
      const Expr level = operand(guard, side);
      if (degree[id_of(level)] == Degree::constant) return guard / select(level, level, 1);
    }
    return guard;
  }

  /// A guard that is affine in time and state is as smooth as the interpolant. Any other gets a row.
  void add_watching_rows() {
    const std::vector<Degree> degree = degrees(graph_, moving_);
    std::set<Id> seen;
    for (const Expr& value : watched_) {
      if (degree[id_of(value)] != Degree::nonlinear || !seen.insert(id_of(value)).second) continue;
      out_.curved = true;
      // Its inverse hyperbolic sine has an integral at poles.
      const Expr size = abs(in_units_of_level(value, degree));
      const Expr rate = sign(value) * log1p(size + square(size) / (1 + sqrt(square(size) + 1)));
      result_.smooth_rates.push_back(in_units_of_level(value, degree));
      lowering_.add_row(graph_.input(value.shape()), detach(apply(Op::finite, {rate})), 0);
    }
    result_.smooth_rates = joined(live_rates(), result_.smooth_rates);
  }

  Exprs live_rates() const {
    return constraints_.rates_of({system_.rhs.begin(), system_.rhs.begin() + std::ssize(live_)});
  }

  void guard_domains() {
    const double rtol = system_.stepping.rtol;
    add_time_layers();
    Exprs distances;
    system_.rhs = result_.positive.protect(with_margins_under_roots(system_.rhs, moving_, rtol, &distances));
    result_.results = result_.readers.results;
    Exprs assigned;
    for (const Assignment* assignment : assignments()) assigned.push_back(assignment->value);
    for (Exprs* exprs : {&out_.guards, &margins_, &result_.results, &assigned})
      *exprs = result_.positive.protect(with_margins_under_roots(*exprs, moving_, rtol));
    for (std::size_t i = 0; Assignment * assignment : assignments()) assignment->value = assigned[i++];
    close_in_on_roots(distances);
    system_.rhs = result_.positive.with_extinctions(system_.rhs, system_.time, system_.state);
    system_.rhs = with_limits_at_time_zero(system_.rhs, system_.time);
    for (Exprs* exprs : {&system_.rhs, &out_.guards, &margins_, &result_.results})
      *exprs = without_removable_singularities(*exprs);
  }

  void add_time_layers() {
    Stepping& stepping = system_.stepping;
    const TimeLayers layers =
        with_layers_in_time(system_.rhs, moving_, joined(unknowns(), rows_set_by_unknowns()), stepping);
    system_.rhs = layers.rates;
    result_.longest_steps = layers.longest_steps;
    if (layers.longest_steps.empty()) return;
    add_span_row(layers.span);
    if (stepping.is_multistep())
      stepping.rtol = std::min(stepping.rtol, std::max(1e-4 * stepping.rtol, 1e-13));
  }

  /// A step that passed over the fading of a root would suit the state, but leave a derivative half its
  /// digits.
  void close_in_on_roots(const Exprs& distances) {
    if (distances.empty()) return;
    const Exprs speeds = jvp(distances, joined({system_.time}, live_), joined({1}, live_rates()));
    for (std::size_t i = 0; i < distances.size(); ++i)
      result_.longest_steps.push_back(distances[i] / (4 * abs(speeds[i])));
  }

  /// The event schedule gives it, after the first pieces of the inputs.
  void add_span_row(const Expr& leaf) {
    cue(cue_event);
    still_.insert(still_.begin() + out_.input_rows, leaf);
    still_initial_.insert(still_initial_.begin() + out_.input_rows, leaf);
    ++out_.input_rows;
    out_.has_span_row = true;
  }

  void add_other_rows() {
    out_.first_input_row = system_.rows;
    for (std::size_t i = 0; i < still_.size(); ++i) lowering_.add_row(still_[i], 0, still_initial_[i]);
    lowering_.add_own_rows();
  }

  /// Gives the paces of SecondOrder::Timing.
  Exprs describe_guards() {
    Exprs paces;
    out_.slopes = jvp(margins_, joined({system_.time}, live_), joined({1}, out_.before));
    std::map<Id, Expr> errors;
    for (std::size_t i = 0; i < live_.size(); ++i) errors[id_of(live_[i])] = out_.before[i];
    out_.noises = error_bounds(margins_, [&](Id id) { return errors.contains(id) ? errors[id] : 0; });
    for (std::size_t i = 0; i < crossings_.size(); ++i) {
      // A state may come to rest on a switch across which its rate is continuous, as in sign(d) sqrt(abs(d)).
      const Expr pace = -1 / out_.slopes[i];
      const Expr fixed = detach(crossings_[i].is_switch() ? apply(Op::finite, {pace}) : pace);
      const Expr own = scale(margins_[i] - detach(margins_[i]), fixed);
      if (graph_of(fixed) != nullptr) paces.push_back(fixed);
      // A kink changes the rate only if an event has moved it. But the rate of a tangent jumps there.
      const bool is_smooth = crossings_[i].is_kink && !model_.direction;
      crossings_[i].shift = select(cue(cue_follows), out_.lag, is_smooth ? 0 : own);
    }
    return paces;
  }

  /// The new values of an event. All events are one function, which is evaluated for each of them. But a
  /// routine is not called with NaN, so that spares the calls of the other events.
  Exprs with_calls_only_if(const Expr& chosen, const Jump& jump, int number) {
    Exprs values;
    for (const Assignment& assignment : jump.assignments) values.push_back(assignment.value);
    if (jump.is_switch() || !has_calls_) return values;
    return rewrite(values, [&](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
      if (node_of(y).op != Op::external) return std::nullopt;
      if (node_of(y).routine->finds_steady_state) out_.steady_events.push_back(number);
      return with_operands(y, {select(chosen, operands[0], NAN)});
    });
  }

  SecondOrder::Timing compose_values() {
    for (Id id = 0; id < graph_.size(); ++id) has_calls_ = has_calls_ || is_external(graph_[id].op);
    const Exprs paces = describe_guards();
    std::map<Id, std::size_t> places;
    for (std::size_t i = 0; i < system_.state.size(); ++i) places[id_of(system_.state[i])] = i;
    Expr shift, at_kink;
    out_.act = system_.state;
    const auto add = [&](const Jump& jump) {
      std::vector<Expr>& symbols = system_.symbols->events;
      const std::size_t number = symbols.size();
      const Expr chosen = one_hot(cue(cue_event), jump.shape, number);
      const Exprs values = with_calls_only_if(chosen, jump, static_cast<int>(number));
      for (std::size_t i = 0; i < values.size(); ++i) {
        Expr& row = out_.act[places.at(id_of(jump.assignments[i].target))];
        row = select(chosen, values[i], row);
      }
      if (!is_zero(jump.shift)) shift += sum(select(chosen, jump.shift, 0));
      if (jump.is_kink) at_kink += sum(chosen);
      symbols.insert(symbols.end(), jump.shape.size(), jump.symbol);
      return static_cast<int>(number);
    };
    for (const Jump& jump : crossings_) add(jump);
    for (std::size_t i = 0; i < knots_.size(); ++i) out_.inputs[i].number = add(knots_[i]);
    for (std::size_t i = 0; i < timed_.size(); ++i) out_.timed[i].number = add(timed_[i]);
    if (const PositiveStates& positive = result_.positive; positive.any())
      out_.act[places.at(id_of(positive.row()))] = positive.after_jump(system_.state, out_.act, unknowns());

    if (!out_.cue.empty()) out_.act = constraints_.consistent(system_.rhs, system_.state, out_.act);

    out_.times_move = system_.symbols->times_move = !is_zero(shift) || !out_.guards.empty();
    return {shift, at_kink, paces};
  }

  void compose_derivative(const SecondOrder::Timing& timing) {
    const Expr& shift = timing.shift;
    out_.jump = out_.act;
    if (is_zero(shift)) return;

    const Exprs live(system_.state.begin(), system_.state.begin() + std::ssize(out_.before));
    Exprs shifted{system_.time + shift};
    for (std::size_t i = 0; i < live.size(); ++i) shifted.push_back(live[i] + scale(shift, out_.before[i]));
    out_.jump = substitute(out_.act, joined({system_.time}, live), shifted);
    for (std::size_t i = 0; i < live.size(); ++i) out_.jump[i] -= scale(shift, out_.after[i]);
    if (!out_.guards.empty())
      out_.jump[index_of(system_.state, out_.lag)] = select(timing.at_kink, out_.lag, shift);
  }

  Lowering& lowering_;
  const Declarations& model_;
  System& system_;
  Graph& graph_;
  EventEquations& out_;
  const bool by_initial_;
  bool has_calls_ = false;
  Dynamics result_;
  Constraints& constraints_ = result_.constraints;

  Exprs live_, moving_, still_, still_initial_;
  Exprs promoted_, scheduled_;  // The model's symbols.
  Exprs promoted_rows_, margins_, watched_;
  std::vector<Jump> crossings_, knots_, timed_;
};

}  // namespace

Dynamics lower_dynamics(Lowering& lowering, const Loss& loss, bool by_initial) {
  return Builder(lowering, by_initial).build(loss);
}

}  // namespace costate::detail
