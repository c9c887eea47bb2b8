#include "src/train/training.hpp"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "src/device/fail.hpp"
#include "src/graph/declarations.hpp"

namespace costate::detail {
namespace {

constexpr const char* clear_line = "\r\x1b[K";

bool is_terminal(const std::ostream* stream) {
  if (stream == &std::cout) return isatty(STDOUT_FILENO) != 0;
  return (stream == &std::cerr || stream == &std::clog) && isatty(STDERR_FILENO) != 0;
}

std::string duration(double seconds) {
  return seconds < 100 ? fmt::format("{:.1f} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

}  // namespace

Training::Training(Objective& objective, const TrainOptions& options, const char* optimiser)
    : unknowns_(objective),
      options_(options),
      optimiser_(optimiser),
      rewrites_line_(is_terminal(options.progress)) {
  if (options.iterations < 0) fail("train: {} iterations were asked for", options.iterations);
  const Model& model = objective.model();
  Parameters shared = options.start.size() == 0
                          ? model.parameters()
                          : Vectors::placed("train", options.start, Declarations::of(model).layout());
  Vectors::require_finite("train: at the start", shared);
  best_ = unknowns_.start(std::move(shared));
}

double Training::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began_).count();
}

Trial Training::evaluate(const Parameters& unknowns) {
  Trial trial = unknowns_.evaluate(unknowns);
  last_solve_failed_ = !trial.ok();
  if (!last_solve_failed_) return trial;
  ++fit_.failed_solves;
  fit_.last_failure = trial.evaluation.failure();
  if (options_.progress != nullptr) {
    *options_.progress << fmt::format("{}{}: {}: {}\n", rewrites_line_ ? clear_line : "", optimiser_,
                                      fit_.history.empty() ? "cannot start" : "shortening the step",
                                      fit_.last_failure);
  }
  return trial;
}

bool Training::advance(const Parameters& unknowns, double loss) {
  const int iteration = static_cast<int>(fit_.history.size());
  fit_.history.push_back(loss);
  if (loss < fit_.loss) {
    fit_.loss = loss;
    Vectors::assign("train", unknowns, best_);
  }
  if (iteration == 0) {
    started_at_ = seconds();
  } else if (iteration == 1 || seconds() - shown_at_ >= (rewrites_line_ ? 0.1 : 5)) {
    show(false);
  }
  if (options_.callback && !options_.callback({iteration, loss, fit_.loss, seconds(), fit_.failed_solves,
                                               unknowns_.shared(unknowns), unknowns_.batch(unknowns)})) {
    fit_.stop = Stop::callback;
    return false;
  }
  if (loss <= options_.target) fit_.stop = Stop::target;
  return loss > options_.target && iteration < options_.iterations;
}

void Training::show(bool last) {
  shown_at_ = seconds();
  if (options_.progress == nullptr || fit_.history.empty()) return;
  const int done = static_cast<int>(fit_.history.size()) - 1;
  const double left = (shown_at_ - started_at_) / std::max(done, 1) * (options_.iterations - done);
  *options_.progress << fmt::format(
                            "{}{} {}/{}  loss {:.6g}  {}{}{}", rewrites_line_ ? clear_line : "", optimiser_,
                            done, options_.iterations, last ? fit_.loss : fit_.history.back(),
                            last ? "in " + duration(shown_at_) : duration(left) + " left",
                            fit_.failed_solves > 0 ? fmt::format("  (failed solves: {})", fit_.failed_solves)
                                                   : "",
                            last || !rewrites_line_ ? "\n" : "")
                     << std::flush;
}

Fit Training::finish() {
  show(true);
  fit_.parameters = unknowns_.shared(best_);
  fit_.batch = unknowns_.batch(best_);
  return std::move(fit_);
}

Fit Training::finish(Stop stop) {
  fit_.stop = stop;
  return finish();
}

}  // namespace costate::detail
