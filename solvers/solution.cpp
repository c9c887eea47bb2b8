#include <algorithm>
#include <costate/solution.hpp>

#include "solvers/record.hpp"
#include "src/device/fail.hpp"

namespace costate {

using detail::fail;

std::string Outcome::message() const {
  if (ok())
    return probe_dropped ? "ok, but the probe was not finite, so the gradient's error is unchecked" : "ok";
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
          "{}: it used up Options::{}, with steps of {:.2g}; raise the limit or the tolerances, or see "
          "whether the model is stiff",
          where, pass == Pass::backward ? "max_backward_steps" : "max_steps", step);
    case Status::step_too_small:
      return fmt::format(
          "{}: the step size fell to {:.2g}, the limit of precision there; the solution may blow up, or jump "
          "with no breakpoint",
          where, step);
    default:
      return fmt::format(
          "{}: {} not finite; look for an overflow, or a logarithm, root or division {} its domain", where,
          pass == Pass::forward ? "the state or its rate is" : "a derivative is",
          pass == Pass::forward ? "outside" : "at the edge of");
  }
}

const detail::Record& Result::record() const {
  if (!record_) fail("this result is empty");
  return *record_;
}

std::size_t Result::members() const { return record().batch->count; }

std::size_t Result::failed_members() const { return record().totals().failed; }

bool Result::ok() const {
  return record().fault.empty() && failed_members() < (record().skips_failed ? members() : 1);
}

std::string Result::failure() const {
  if (ok()) return {};
  if (!record().fault.empty()) return record().fault;
  const std::vector<Outcome>& outcomes = record().fetched().outcomes;
  const auto first = std::ranges::find_if_not(outcomes, &Outcome::ok);
  if (members() == 1) return first->message();
  return fmt::format("{} of {} members failed; for member {}, {}", failed_members(), members(),
                     first - outcomes.begin(), first->message());
}

Outcome Result::outcome(std::size_t member) const {
  record().batch->check_member(member);
  return record().fetched().outcomes[member];
}

Stats Result::stats() const { return record().totals().stats; }

const Choices& Result::choices() const { return record().choices; }

std::string Result::report() const {
  const Choices& chosen = choices();
  std::string text(name(chosen.method));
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

  const auto [failed, dropped, solve, derivative] = record().totals();
  const auto line = [&](std::string_view what, const Stats& stats) {
    text += fmt::format("\n{}: {} steps, {} rejected, {} evaluations", what, stats.steps,
                        stats.rejected_steps, stats.rhs_evals);
  };
  line(members() == 1 ? "solve" : fmt::format("{} members", members()), solve);
  if (derivative.rhs_evals > 0) line("derivatives", derivative);
  if (dropped > 0)
    text += fmt::format(
        "\nthe probe was not finite for {} of the members, so their gradient's error is unchecked", dropped);
  if (!ok()) return text + '\n' + failure() + '\n';
  if (failed > 0) text += fmt::format("\nfailed members left out: {}", failed);
  return text + '\n';
}

std::span<const double> Solution::times(std::size_t member) const {
  record().batch->check_member(member);
  const detail::Timeline line = record().batch->timeline(member);
  return {line.times, static_cast<std::size_t>(line.count)};
}

std::size_t Solution::state_size() const { return record().symbols->states; }

std::span<const double> Solution::states() const { return record().host_states(); }

const Buffer& Solution::buffer() const { return record().states; }

std::span<const double> Solution::states(std::size_t member) const {
  const std::size_t count = times(member).size();
  return states().subspan(record().batch->timeline(member).first * state_size(), count * state_size());
}

std::vector<double> Solution::of(const Expr& state, std::size_t member) const {
  return record().symbols->pick("Solution::of", state, states(member));
}

std::vector<double> Solution::at(double time, std::size_t member) const {
  if (!record().trajectory) fail("Solution::at: the solve kept only its outputs; set Options::dense");
  const Outcome how = outcome(member);
  const detail::Span span = record().batch->timeline(member).span;
  const double reached = how.ok() || how.pass != Pass::forward ? span.end : how.time;
  if (!(time >= std::min(span.start, reached) && time <= std::max(span.start, reached))) {
    fail("Solution::at: t = {} lies outside the solved span, from {} to {}", time, span.start, reached);
  }
  std::vector<double> state(record().trajectory->rows());
  std::size_t hint = 0;
  record().trajectory->state_at(static_cast<int>(member), time, state.data(), 1, hint);
  state.resize(state_size());
  return state;
}

}  // namespace costate
