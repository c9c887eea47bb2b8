// The interpolating adjoint on the host; costate_equations.hpp says what it solves.
#include <cmath>
#include <utility>

#include "sensitivity/common/checkpoints.hpp"
#include "sensitivity/common/jump_adjoint.hpp"
#include "sensitivity/common/mode.hpp"
#include "sensitivity/interpolating/costate_equations.hpp"
#include "sensitivity/interpolating/quadrature.hpp"

namespace costate::detail {
namespace {

/// A multistep method's backward step covers at most this many of the solve's.
constexpr std::size_t pieces_in_a_step = 4;

class InterpolatingAdjoint final : public Mode, Problem {
 public:
  InterpolatingAdjoint(PreparedModel& prepared, CostateEquations equations)
      : prepared_(prepared),
        run_(prepared.run),
        rows_(prepared.system.rows),
        has_parameters_(!equations.quadrature.gradients.empty()),
        has_roots_(prepared.system.has_roots()),
        checkpoints_(prepared.pass),
        jump_adjoint_(prepared),
        integrator_(backward_stepping(prepared, rows_of(equations.backward.outputs[0])),
                    prepared.system.context_rows + rows_of(prepared.system.sizes.leaves)),
        least_share_(least_share(prepared.system, integrator_.stepping().atol[0])),
        backward_(*prepared.system.graph, hot(std::move(equations.backward)), prepared.workspace),
        quadrature_(prepared, std::move(equations.quadrature)),
        factors_(std::move(equations.factors)) {}

  void forward() override {
    ForwardPass::Task task = run_.task(run_.initial.data(), prepared_.system.rows);
    task.log = &jump_adjoint_.log;
    context_ = prepared_.context_with_sizes(factors_);
    if (has_units()) units_ = prepared_.row_sizes();
    task.peaks = units_.data();
    checkpoints_.solve(task, TapeBudget(prepared_));
  }

  void backward(const double* cotangents, std::vector<Outcome>& outcomes, double* costate) override {
    const int members = run_.members();
    cotangents_ = cotangents;
    costate_ = costate;
    members_.assign(members, {});
    spans_.resize(members);
    for (int member = 0; member < members; ++member) begin(member, outcomes[member]);
    start_.assign(static_cast<std::size_t>(integrator_.rows()) * members, 0);
    integrator_.start(spans_, start_.data(), context_.data());
    if (has_units() || has_roots_) {
      double* atol = integrator_.own_tolerances();
      for (std::size_t i = 0; i < units_.size(); ++i) atol[i] /= units_[i];
    }
    for (int member = 0; member < members; ++member) {
      LaneControl& control = integrator_.jobs.control[member];
      control.done = !outcomes[member].ok();
      control.outcome.stiff = outcomes[member].stiff;
    }

    quadrature_.begin();
    jump_adjoint_.begin(cotangents);
    checkpoints_.backward([&] { reverse_segment(outcomes); });
    quadrature_.finish();
    jump_adjoint_.finish();
    for (int member = 0; member < members; ++member)
      merge(outcomes[member], integrator_.jobs.control[member].outcome, Pass::backward);
  }

 private:
  struct Member {
    int next = -1;  ///< The last output that is not yet taken in, and has a cotangent.
    double scale = 1;
    // Of the segment that is held.
    int item = -1;                              ///< The last of the log that is not yet undone.
    std::span<const Trajectory::Piece> pieces;  ///< Those that begin before the latest stop.
    std::size_t hint = 0;
    double loose_until = NAN;  ///< See `cut`.
  };

  bool has_units() const { return !prepared_.system.scales.groups.empty(); }
  double unit(int member, std::size_t row) const {
    return has_units() ? units_[row * run_.members() + member] : 1;
  }

  /// What a row's cotangent at an output counts times.
  double weight(int member, int output, std::size_t row) const {
    const Timeline& line = run_.timelines[member];
    const double value = std::abs(run_.outputs[(line.first + line.slot(output)) * rows_ + row]);
    return has_units() && value > 0 ? value : unit(member, row);
  }

  const double* cotangent(const Timeline& line, int output) const {
    return cotangents_ + (line.first + line.slot(output)) * rows_;
  }

  void begin(int member, const Outcome& outcome) {
    const Timeline& line = run_.timelines[member];
    Member& own = members_[member];
    spans_[member] = {line.span.start, line.span.start};
    own.next = outcome.ok() ? line.count - 1 : -1;
    skip_idle_outputs(member);
    if (own.next < 0) return;

    sizes_.assign(rows_, 0);
    for (int output = own.next; output >= 0 && line.time(output) != line.span.start; --output) {
      for (std::size_t row = 0; row < rows_; ++row)
        sizes_[row] =
            std::max(sizes_[row], std::abs(cotangent(line, output)[row]) * weight(member, output, row));
    }
    own.scale = least_significant(sizes_, least_share_);
    if (!integrator_.stepping().is_runge_kutta()) own.scale = std::min(own.scale, driven_size(member));

    const double reached = line.reached(outcome);
    spans_[member].start = line.before(reached, line.time(own.next)) ? reached : line.time(own.next);
  }

  /// About how large an integral loss makes the states' costate; infinite if it does not. A method of
  /// variable order would follow a costate below the tolerance at its lowest order, and so get no digit of
  /// it.
  double driven_size(int member) {
    const int integral = prepared_.system.integral_row;
    if (integral < 0 || sizes_[integral] == 0) return HUGE_VAL;
    std::vector<double> lambda(rows_), rate(integrator_.rows()), context(context_.size() / run_.members());
    lambda[integral] = sizes_[integral] / unit(member, integral);
    for (std::size_t row = 0; row < context.size(); ++row)
      context[row] = context_[row * run_.members() + member];
    double size = *std::max_element(sizes_.begin(), sizes_.begin() + std::max(integral, 1));
    for (const Trajectory::Piece& piece : members_[member].pieces = run_.trajectory->pieces(member)) {
      const double t = (piece.start + piece.end) / 2;
      evaluate({Stage::trial, 1, &member, &t, lambda.data(), context.data(), rate.data()});
      for (int row = 0; row < integral; ++row) rate[row] *= unit(member, row);
      size += std::abs(piece.end - piece.start) * largest_error(rate.data(), integral);
    }
    return size > 0 ? size : HUGE_VAL;
  }

  void skip_idle_outputs(int member) {
    const Timeline& line = run_.timelines[member];
    const auto is_zero = [](double value) { return value == 0; };
    int& next = members_[member].next;
    while (next >= 0 && (line.time(next) == line.span.start ||
                         std::ranges::all_of(std::span(cotangent(line, next), rows_), is_zero)))
      --next;
  }

  void reverse_segment(const std::vector<Outcome>& outcomes) {
    for (int member = 0; member < run_.members(); ++member) {
      members_[member].item = jump_adjoint_.log.last[member];
      members_[member].pieces = run_.trajectory->pieces(member);
    }
    integrator_.visit(*this);
    integrator_.run(*this);
    for (int member = 0; member < run_.members(); ++member) {
      const LaneControl& control = integrator_.jobs.control[member];
      if (outcomes[member].ok() && control.done && control.outcome.ok())
        unwind(member, spans_[member].end, costate_ + member, run_.members(), 1);
    }
  }

  /// Undoes what the log has at time t, and says whether that changed the costate.
  bool unwind(int job, double t, double* lambda, std::size_t stride, double scale) {
    const Timeline& line = run_.timelines[job];
    Member& own = members_[job];
    bool changed = false;
    for (; own.item >= 0; own.item = jump_adjoint_.log.items[own.item].previous) {
      const JumpLog::Item& item = jump_adjoint_.log.items[own.item];
      if (line.before(item.t, t)) break;
      if (item.t != t) continue;  // It comes after the last cotangent.
      jump_adjoint_.undo(item, lambda, stride, scale);
      changed = changed || item.output <= own.next;
      if (item.output >= 0) own.next = std::min(own.next, item.output - 1);
      skip_idle_outputs(job);
    }
    return changed;
  }

  void arrive(Lanes& lanes) override {
    const std::size_t stride = lanes.count;
    for (int lane = 0; lane < lanes.count; ++lane) {
      if (lanes.arriving[lane] == 0) continue;
      const int job = lanes.jobs[lane];
      const double t = lanes.t[lane];
      const Timeline& line = run_.timelines[job];
      Member& own = members_[job];
      double* lambda = &lanes.y[lane];
      if (t == line.span.start) {
        for (std::size_t row = 0; row < rows_; ++row)
          costate_[row * run_.members() + job] += own.scale * lambda[row * stride];
        continue;
      }
      own.pieces = own.pieces.first(pieces_before(job, t));
      bool changed = unwind(job, t, lambda, stride, own.scale) ||
                     std::ranges::binary_search(integrator_.stepping().breakpoints, t);
      for (; !own.pieces.empty() && own.next >= 0 && line.time(own.next) == t; skip_idle_outputs(job)) {
        jump_adjoint_.undo({job, own.next--, -1, t, nullptr, nullptr}, lambda, stride, own.scale);
        changed = true;
      }
      if (changed) lanes.fresh[lane] = 1;
      if (changed && !integrator_.stepping().is_runge_kutta() && prepared_.system.events.times_move)
        rescale(job, lambda, stride);
      reach_for_stop(lanes.control[lane], integrator_.stepping(), std::abs(next_stop(job, t) - t));
    }
  }

  /// Where a state reaches zero under a root, the costate's rate is infinite, and no step that time can tell
  /// meets the tolerance. Such a point is crossed with a loose one: either little happens so close to it, or
  /// the equations forget what does.
  void cut(Lanes& lanes) override {
    for (int lane = 0; has_roots_ && lane < lanes.count; ++lane) {
      const int job = lanes.jobs[lane];
      const Timeline& line = run_.timelines[job];
      LaneControl& control = lanes.control[lane];
      double& until = members_[job].loose_until;
      const double t = lanes.t[lane], width = 1e-10 * std::abs(t);
      const bool is_cornered =
          control.outcome.status == Status::step_too_small && std::isnan(until) && width > 0;
      if (!is_cornered && !line.before(lanes.t_end[lane], until)) continue;
      until = is_cornered ? t - line.stride * width : NAN;
      double largest = 0;
      for (std::size_t row = 0; is_cornered && row < rows_; ++row)
        largest = std::max(largest, std::abs(lanes.y[row * lanes.count + lane]) * unit(job, row));
      for (int row = 0; row < lanes.rows; ++row) {
        lanes.atol[row * lanes.count + lane] = std::max(integrator_.stepping().atol[row], 0.01 * largest) /
                                               (row < static_cast<int>(rows_) ? unit(job, row) : 1);
      }
      if (!is_cornered) continue;
      control.outcome.status = Status::ok;
      control.done = false;
      control.size = width / 100;
      lanes.fresh[lane] = 1;
      lanes.arriving[lane] =
          static_cast<char>(lanes.accepted[lane] != 0 && lanes.t_next[lane] == control.stop);
    }
  }

  /// Back through a reset, the costate may shrink far below the tolerance before it grows again.
  void rescale(int job, double* lambda, std::size_t stride) {
    Member& own = members_[job];
    sizes_.resize(prepared_.system.coupled_rows);
    for (std::size_t row = 0; row < sizes_.size(); ++row)
      sizes_[row] = std::abs(lambda[row * stride]) * unit(job, row);
    const double size = least_significant(sizes_, least_share_);
    if (!(size > 1e-30 && size < 1e-2 && own.scale > 1e-200)) return;
    own.scale *= size;
    for (int row = 0; row < integrator_.rows(); ++row) lambda[row * stride] /= size;
  }

  std::size_t pieces_before(int job, double t) const {
    const std::span<const Trajectory::Piece> pieces = members_[job].pieces;
    const auto is_earlier = [&](const Trajectory::Piece& piece) {
      return run_.timelines[job].before(piece.start, t);
    };
    if (pieces.size() > 1 && is_earlier(pieces.end()[-2]))
      return pieces.size() - (is_earlier(pieces.back()) ? 0 : 1);
    return std::ranges::partition_point(pieces, is_earlier) - pieces.begin();
  }

  /// No step covers much more than one of the solve's, or it could pass over what the solve had to resolve. A
  /// one-step method stops at their ends, where the stored solution is not smooth.
  double next_stop(int job, double t) override {
    const Timeline& line = run_.timelines[job];
    const Member& own = members_[job];
    if (own.pieces.empty()) return t;
    double stop = integrator_.stepping().is_multistep()
                      ? integrator_.stepping().next_breakpoint(t, own.pieces.front().start)
                      : own.pieces.back().start;
    if (own.item >= 0 && line.before(stop, jump_adjoint_.log.items[own.item].t))
      stop = jump_adjoint_.log.items[own.item].t;
    return own.next >= 0 && line.before(stop, line.time(own.next)) ? line.time(own.next) : stop;
  }

  double longest_step(int job, double t) override {
    const std::size_t count = pieces_before(job, t);
    return count > pieces_in_a_step ? std::abs(t - members_[job].pieces[count - 1 - pieces_in_a_step].end)
                                    : 0;
  }

  void state_at(int job, double t, double* y, std::size_t stride) {
    run_.trajectory->state_at(members_[job].pieces, run_.timelines[job].stride, t, y, stride,
                              members_[job].hint);
  }

  const double* states_at(const Stage& stage) {
    state_.resize(rows_ * stage.lanes);
    for (int lane = 0; lane < stage.lanes; ++lane)
      state_at(stage.jobs[lane], stage.t[lane], &state_[lane], stage.lanes);
    return state_.data();
  }

  void evaluate(const Stage& stage) override {
    backward_.run(stage.lanes, {stage.t, states_at(stage), stage.context, stage.y}, {stage.dydt});
  }

  // The costate's Jacobian is minus the transpose of the state's.
  void linearise(const Stage& stage) override {
    prepared_.newton_of_rates().linearise({stage.lanes, stage.t, states_at(stage), stage.context});
  }
  void factor(int lane, double gamma, bool whole) override {
    prepared_.newton_of_rates().factor(lane, -gamma, whole);
  }
  void solve(int lane, double* x, int stride) override {
    const Side side{x, static_cast<std::size_t>(stride)};
    prepared_.newton_of_rates().solve(lane, {&side, 1}, true);
  }

  bool needs_interpolant(int /*job*/, double /*t_next*/) override { return has_parameters_; }

  void stepped(const Round& round) override {
    for (int lane = 0; has_parameters_ && lane < round.lanes; ++lane) {
      const int job = round.jobs[lane];
      if (round.accepted[lane] != 0)
        quadrature_.add(round, lane, members_[job].scale,
                        [this, job](double t, double* y) { state_at(job, t, y, 1); });
    }
  }

  PreparedModel& prepared_;
  Run& run_;
  std::size_t rows_;
  bool has_parameters_, has_roots_;
  Checkpoints<ForwardPass> checkpoints_;
  JumpAdjoint jump_adjoint_;
  Integrator integrator_;
  double least_share_;
  Program backward_;
  Quadrature quadrature_;
  std::vector<double> factors_;

  const double* cotangents_ = nullptr;
  double* costate_ = nullptr;
  std::vector<Member> members_;
  std::vector<Span> spans_;
  std::vector<double> start_, sizes_, state_;
  std::vector<double> context_, units_;  // Of the solve. The units are the peaks of its rows.
};

}  // namespace

std::unique_ptr<Mode> interpolating_adjoint(PreparedModel& prepared) {
  return std::make_unique<InterpolatingAdjoint>(
      prepared, CostateEquations(prepared.system, prepared.options.seed, true));
}

}  // namespace costate::detail
