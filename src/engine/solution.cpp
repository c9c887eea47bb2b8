#include <fmt/format.h>

#include <algorithm>
#include <costate/solution.hpp>

#include "solvers/output/result_data.hpp"
#include "src/base/fail.hpp"
#include "src/base/guest.hpp"

namespace costate {

using detail::fail;

std::string Outcome::message() const {
  if (ok()) {
    return (stopped ? fmt::format("stopped by an event at t = {:.9g}", time) : "ok") +
           (probe_dropped ? ", but the probe was not finite, so the gradient's error is unchecked" : "");
  }
  if (status == Status::beyond_stop) {
    return fmt::format(
        "the loss has terms after an event stopped the solve at t = {:.9g}; to leave them out, set "
        "Options::skip_beyond_stop",
        time);
  }
  if (pass == Pass::loss)
    return fmt::format(
        "the loss is not finite at t = {:.9g}; look for a logarithm, root or division outside its domain",
        time);
  const char* what = pass == Pass::forward   ? "solve"
                     : pass == Pass::tangent ? "forward sensitivity pass"
                                             : "backward pass";
  const std::string where = fmt::format("the {} failed at t = {:.9g}", what, time);
  switch (status) {
    case Status::max_steps:
      return fmt::format(
          "{}: its steps of {:.2g} are too short to get through; set a higher Options::{} or raise the "
          "tolerances, or if the model is stiff, use esdirk or bdf",
          where, step, pass == Pass::backward ? "max_backward_steps" : "max_steps");
    case Status::step_too_small:
      return fmt::format(
          "{}: the step size fell to {:.2g}, the limit of precision there; the solution may blow up, or jump "
          "with no breakpoint",
          where, step);
    case Status::no_convergence:
      return fmt::format(
          "{}: Newton's iteration did not converge with a step of {:.2g}; shorten a fixed step, or see "
          "whether the solution blows up",
          where, step);
    case Status::events_accumulate:
      return fmt::format(
          "{}: events accumulate there, ever more in ever less time; add an event that ends the sequence, "
          "such as a stop at a small speed",
          where);
    case Status::grazing:
      return fmt::format(
          "{}: a crossing's value reaches its level with hardly any speed or at a singularity, so the "
          "event's time has no derivative at this tolerance; choose a level that it passes through, such as "
          "1e-4 in place of 0",
          where);
    case Status::no_steady_state:
      return fmt::format(
          "{}: the states reach no steady state from there; they may go on oscillating, grow without bound, "
          "or meet a stop",
          where);
    case Status::sliding:
      return fmt::format(
          "{}: the state slides along a switch, whose two sides both push it back; write the jump in a "
          "smooth form, such as tanh(x / width) for sign(x)",
          where);
    default:
      return fmt::format(
          "{}: {} not finite; look for an overflow, or a logarithm, root or division {} its domain{}", where,
          pass == Pass::forward ? "the state or its rate is" : "a derivative is",
          pass == Pass::forward ? "outside" : "at the edge of",
          pass == Pass::forward ? "" : ", or a jump in an external call");
  }
}

std::string Extrapolation::message() const {
  return fmt::format(
      "input {} of the network '{}' is {:.4g} at t = {:.6g}, but it was trained only from {:.4g} to {:.4g}",
      input, network, value, time, low, high);
}

namespace {

/// Any other failure after a stop puts its own time in the stop's place.
bool knows_stop(const Outcome& outcome) {
  return outcome.stopped && (outcome.ok() || outcome.status == Status::beyond_stop);
}

/// What else may be behind the failure of a model with constraints.
std::string doubt_in_constraints(const Outcome& outcome, const detail::Symbols* symbols) {
  const bool could_be = outcome.status == Status::not_finite || outcome.status == Status::step_too_small ||
                        outcome.status == Status::no_convergence;
  if (!could_be || outcome.pass == Pass::loss || symbols == nullptr || symbols->constrained.empty())
    return {};
  return fmt::format("; or the constraints on '{:.200}' are singular there, or have no solution{}",
                     fmt::format("{}", fmt::join(symbols->constrained, "', '")),
                     outcome.stats.steps == 0 ? " that Newton's method reaches from the first guess" : "");
}

}  // namespace

const detail::ResultData& Result::record() const {
  if (!record_) fail("this result is empty");
  return *record_;
}

std::size_t Result::members() const { return record().batch->count; }

std::size_t Result::failed_members() const { return record().totals().failed; }

std::size_t Result::outputs_beyond_stop() const {
  if (record().spread) return record().spread->outputs_beyond_stop;
  std::size_t count = 0;
  for (std::size_t member = 0, all = record().totals().stopped > 0 ? members() : 0; member < all; ++member) {
    const detail::Timeline line = record().batch->timeline(member);
    const Outcome& own = record().fetched().outcomes[member];
    for (int slot = 0; knows_stop(own) && slot < line.count; ++slot)
      count += line.is_beyond_stop(slot, own) ? 1 : 0;
  }
  return count;
}

bool Result::ok() const { return record().fault.empty() && !record().has_failed(); }

std::string Result::failure() const {
  const detail::DefaultArithmetic arithmetic;
  if (ok()) return {};
  if (!record().fault.empty()) return record().fault;
  const std::vector<Outcome>& outcomes = record().fetched().outcomes;
  const std::size_t first = record().spread
                                ? record().spread->first_failed
                                : std::ranges::find_if_not(outcomes, &Outcome::ok) - outcomes.begin();
  std::string message = outcome(first).message();
  message += doubt_in_constraints(outcome(first), record().symbols.get());
  if (outcome(first).status == Status::not_finite && record().batch->has_missing_data()) {
    message +=
        "; or some of the batch's data are missing (NaN), so use them through select(present(data), ...) or "
        "a loss such as squared_error";
  }
  if (members() == 1) return message;
  return fmt::format("{} of {} members failed; for member {}, {}", failed_members(), members(), first,
                     message);
}

Outcome Result::outcome(std::size_t member) const {
  record().batch->check_member(member);
  const std::optional<detail::Spread>& spread = record().spread;
  if (!spread) return record().fetched().outcomes[member];
  if (spread->totals.failed > 0 && member == spread->first_failed) return spread->first_failure;
  const std::size_t own = spread->own ? spread->own->batch->count : 0;
  if (member < spread->first_own || member >= spread->first_own + own)
    fail("member {} is another rank's; this one has {} members, from {} on", member, own, spread->first_own);
  return spread->own->fetched().outcomes[member - spread->first_own];
}

Stats Result::stats() const { return record().totals().stats; }

const Choices& Result::choices() const& { return record().choices; }

std::optional<ErrorEstimate> Result::error_estimate() const { return record().estimate; }

std::vector<Extrapolation> Result::extrapolations() const { return record().extrapolations; }

std::string Result::report() const {
  const Choices& chosen = choices();
  std::string text(name(chosen.method));
  if (chosen.linear_solver) text += fmt::format(" ({})", name(*chosen.linear_solver));
  if (chosen.sensitivity) text += fmt::format(", {} sensitivity", name(*chosen.sensitivity));
  if (chosen.sensitivity == Sensitivity::discrete)
    text += chosen.probe ? fmt::format(" with probe (seed {})", chosen.seed) : " without probe";
  for (std::size_t i = 0; i < chosen.devices.size(); ++i)
    text += (i == 0 ? ", on " : " and ") + chosen.devices[i].name();
  if (chosen.backend == Backend::kernel)
    text += fmt::format(", compiled in {}", chosen.precision == Precision::f32 ? "float" : "double");
  if (chosen.threads > 1) text += fmt::format(", {} threads", chosen.threads);
  if (chosen.chunks > 1) text += fmt::format(", {} chunks", chosen.chunks);
  if (!chosen.note.empty()) text += '\n' + chosen.note;

  if (!chosen.reason.empty()) text += '\n' + chosen.reason;

  const auto [failed, dropped, stiff, stopped, solve, derivative] = record().totals();
  const auto some = [&](std::size_t count) {
    return members() == 1 ? "the model" : fmt::format("{} of the members", count);
  };
  if (stiff > 0)
    text += fmt::format("\n{} proved stiff, so {} took over", some(stiff), name(choices().method));
  const auto line = [&](std::string_view what, const Stats& stats) {
    text += fmt::format("\n{}: {} steps, {} rejected, {} evaluations", what, stats.steps,
                        stats.rejected_steps, stats.rhs_evals);
    if (stats.factorisations > 0) text += fmt::format(", {} factorisations", stats.factorisations);
    if (stats.events > 0) text += fmt::format(", {} events", stats.events);
  };
  line(members() == 1 ? "solve" : fmt::format("{} members", members()), solve);
  if (derivative.rhs_evals > 0) line("derivatives", derivative);
  if (stopped > 0) {
    text += members() == 1 && !record().spread && knows_stop(outcome())
                ? fmt::format("\nan event stopped it at t = {:.9g}", outcome().time)
                : fmt::format("\nan event stopped {}", some(stopped));
    if (const std::size_t beyond = outputs_beyond_stop(); beyond > 0)
      text += fmt::format(", before {} of the outputs", beyond);
  }
  if (dropped > 0)
    text += fmt::format(
        "\nthe probe was not finite for {} of the members, so their gradient's error is unchecked", dropped);
  if (const std::optional<ErrorEstimate> error = error_estimate()) {
    text += fmt::format("\nestimated relative error: {:.1e}", error->values);
    if (chosen.sensitivity) text += fmt::format(", and {:.1e} in the derivatives", error->derivatives);
  }
  for (const Extrapolation& outside : record().extrapolations)
    text += fmt::format("\n{}{}", members() > 1 ? fmt::format("in member {}, ", outside.member) : "",
                        outside.message());
  if (!ok()) return text + '\n' + failure() + '\n';
  if (failed > 0) text += fmt::format("\nfailed members left out: {}", failed);
  return text + '\n';
}

std::span<const double> Solution::times(std::size_t member) const& {
  record().batch->check_member(member);
  const detail::Timeline line = record().batch->timeline(member);
  return {line.times, static_cast<std::size_t>(line.count)};
}

std::size_t Solution::state_size() const { return record().symbols->states; }

std::span<const double> Solution::states() const& { return record().host_states(); }

const Buffer& Solution::buffer() const& { return record().states; }

std::span<const double> Solution::states(std::size_t member) const& {
  const std::size_t count = times(member).size();
  return states().subspan(record().batch->timeline(member).first * state_size(), count * state_size());
}

std::vector<double> Solution::of(const Expr& state, std::size_t member) const {
  return record().symbols->pick("Solution::of", state, states(member));
}

std::vector<double> Solution::at(double time, std::size_t member) const {
  const detail::DefaultArithmetic arithmetic;
  if (!record().trajectory) fail("Solution::at: the solve kept only its outputs; set Options::dense_output");
  const Outcome how = outcome(member);
  const detail::Timeline line = record().batch->timeline(member);
  const detail::Span span = line.span;
  const double reached = how.ok() || how.pass != Pass::forward ? line.reached(how) : how.time;
  if (!(time >= std::min(span.start, reached) && time <= std::max(span.start, reached))) {
    fail("Solution::at: t = {} lies outside the solved span, from {} to {}", time, span.start, reached);
  }
  std::vector<double> state(record().trajectory->rows());
  std::size_t hint = 0;
  record().trajectory->state_at(record().trajectory->pieces(static_cast<int>(member)), line.stride, time,
                                state.data(), 1, hint);
  state.resize(state_size());
  return state;
}

std::vector<double> Solution::event_times(const Event& event, std::size_t member) const {
  if (!record().trajectory)
    fail("Solution::event_times: the solve kept only its outputs; set Options::dense_output");
  record().batch->check_member(member);
  const std::vector<Expr>& events = record().symbols->events;
  const Expr& symbol = detail::Access::symbol(event);
  const auto found = std::ranges::find_if(events, [&](const Expr& own) { return detail::same(own, symbol); });
  if (found == events.end() || detail::graph_of(symbol) == nullptr)
    fail("Solution::event_times: the event is not one of the solved model");
  std::vector<double> result;
  for (const auto& [job, number, t] : record().trajectory->occurrences) {
    if (job == static_cast<int>(member) && number == found - events.begin()) result.push_back(t);
  }
  return result;
}

}  // namespace costate
