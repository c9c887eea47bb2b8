// The loop that all optimisers share: phases, the best unknowns, failures, checkpoints, and when to stop.
#include <algorithm>

#include "src/base/fail.hpp"
#include "src/device/transfer.hpp"
#include "src/model/vectors.hpp"
#include "src/train/constraints.hpp"
#include "src/train/distributed/rank_sync.hpp"
#include "src/train/identity.hpp"
#include "src/train/interrupt.hpp"
#include "src/train/objective/objective_use.hpp"
#include "src/train/phase_objective.hpp"
#include "src/train/progress_line.hpp"
#include "src/train/trained_ranges.hpp"
#include "src/train/uncertainty.hpp"

namespace costate {
namespace detail {
namespace {

class Training {
 public:
  Training(Objective& objective, const std::vector<costate::Stage>& stages, const TrainOptions& options)
      : objective_(objective),
        options_(options),
        phases_(plan(objective, stages, options)),
        line_(ranks().rank == 0 ? options.progress : nullptr) {
    if (options.checkpoint.on_interrupt) watch_.emplace();
    if (!options.checkpoint.path.empty()) identity_ = identity_of(objective, phases_, options);
  }

  Fit run() {
    std::optional<Archive> saved = find_checkpoint();
    for (;; ++number_) {
      fit_.stop = run_phase(std::exchange(saved, {}));
      const bool goes_on = fit_.ok() && fit_.stop != StopReason::callback;
      if (!goes_on || number_ + 1 == std::ssize(phases_)) return finish();
    }
  }

 private:
  /// Where a phase stands between two iterations.
  struct Standing {
    int iteration = 0;
    int stale = 0;      ///< Validations since the best.
    int converged = 0;  ///< 1 once no step lowers the loss.
    double lowest = HUGE_VAL;
    double best_loss = HUGE_VAL, best_score = HUGE_VAL;  ///< The score is what picks the best.
  };

  const Ranks& ranks() const { return objective_.ranks(); }
  const Phase& phase() const { return phases_[number_]; }
  bool is_marquardt() const { return std::holds_alternative<LevenbergMarquardt>(phase().optimiser); }

  StopReason run_phase(std::optional<Archive> saved) {
    line_.rename(phase().label(), *phase().iterations);
    minimiser_.reset();
    phase_objective_.emplace(objective_, phase(), options_);
    minimiser_ = make_minimiser(phase().optimiser, phase_objective_->bounds, *phase().iterations,
                                std::bind_front(&Training::linearise, this),
                                std::bind_front(&Training::multiply, this));
    now_ = {};
    if (!(saved ? resume(*saved) : begin())) return StopReason::failed;

    line_.begin(now_.iteration);
    for (bool is_fresh = !saved;; is_fresh = true) {
      const std::optional<StopReason> stop =
          is_fresh && now_.converged == 0 && on_any_rank(ranks(), "the callback", !call_back())
              ? StopReason::callback
              : reason_to_stop();
      if (stop || now_.iteration == 0 || line_.seconds() - saved_at_ >= options_.checkpoint.seconds) save();
      if (stop) return end_phase(*stop);
      if (iterate()) {
        record();
      } else if (last_solve_failed_) {
        return end_phase(StopReason::failed);
      } else {
        now_.converged = 1;
      }
    }
  }

  /// Starts from the given parameters, or from the best of the phase before.
  bool begin() {
    const Unknowns& unknowns = phase_objective_->unknowns;
    const bool keeps_starts = number_ > 0 && phases_[number_ - 1].shooting.points == phase().shooting.points;
    if (number_ == 0) {
      best_ = phase_objective_->bounds.unknowns(unknowns.start(first_parameters(objective_, options_)));
    } else if (!keeps_starts) {
      Parameters carried = unknowns.zeros();
      for (std::size_t block = 0; block < unknowns.starts_block(); ++block)
        copy(Vectors::block(best_, block), Vectors::block(carried, block));
      best_ = std::move(carried);
    }
    if (!keeps_starts) phase_objective_->guess_starts(best_);
    if (!stand_at(best_)) return false;
    record();
    return true;
  }

  bool stand_at(const Parameters& unknowns) {
    minimiser_->point = phase_objective_->at(unknowns, !is_marquardt(), now_.iteration);
    note_failure(minimiser_->point.failure, "cannot start");
    return !last_solve_failed_;
  }

  /// False if the optimiser can go no further.
  bool iterate() {
    while (std::optional<Parameters> proposal = minimiser_->propose()) {
      Point trial = phase_objective_->at(std::move(*proposal), !is_marquardt(), now_.iteration + 1);
      note_failure(trial.failure, "shortening the step");
      if (!minimiser_->judge(std::move(trial))) continue;
      last_solve_failed_ = false;
      ++now_.iteration;
      return true;
    }
    return false;
  }

  std::optional<NormalEquations> linearise(const Parameters& point) {
    std::string failure;
    std::optional<NormalEquations> equations = phase_objective_->linearise(point, failure);
    note_failure(failure, "no derivatives");
    return equations;
  }

  std::optional<Parameters> multiply(const Point& point, const Parameters& direction) {
    std::string failure;
    std::optional<Parameters> product = phase_objective_->multiply(point, direction, failure);
    note_failure(failure, "no second derivatives");
    return product;
  }

  void note_failure(const std::string& failure, std::string_view consequence) {
    last_solve_failed_ = !failure.empty();
    if (!last_solve_failed_) return;
    fit_.last_failure = failure;
    // The progress line counts the others.
    if (++fit_.failed_solves == 1) line_.note(fmt::format("{}: {}", consequence, failure));
  }

  void record() {
    const Point& point = minimiser_->point;
    fit_.history.push_back(point.loss);
    now_.lowest = std::min(now_.lowest, point.loss);
    double score = phase_objective_->is_noisy() ? HUGE_VAL : point.loss;
    if (options_.validation) {
      if (now_.iteration % phase_objective_->pass_length() != 0 && now_.iteration != phase().iterations)
        return;
      score = fit_.validation_history.emplace_back(phase_objective_->validation_loss(point.unknowns));
    }
    // Until there is a finite score, the latest is the best.
    if (score >= now_.best_score && std::isfinite(now_.best_score)) {
      ++now_.stale;
      return;
    }
    now_.stale = 0;
    now_.best_score = score;
    now_.best_loss = point.loss;
    Vectors::assign("train", point.unknowns, best_);
  }

  ProgressLine::Figures figures(double loss) const {
    const std::vector<double>& validated = fit_.validation_history;
    return {now_.iteration, fit_.failed_solves, loss,
            validated.empty() ? std::nullopt : std::optional(validated.back())};
  }

  bool call_back() {
    const Point& point = minimiser_->point;
    line_.update(figures(point.loss));
    if (!options_.callback) return true;
    const Parameters values = phase_objective_->bounds.values(point.unknowns);
    return options_.callback({phase().stage, now_.iteration, point.loss, now_.lowest, line_.seconds(),
                              fit_.failed_solves, phase_objective_->unknowns.shared(values),
                              phase_objective_->unknowns.batch(values)});
  }

  std::optional<StopReason> reason_to_stop() const {
    if (watch_ && on_any_rank(ranks(), "interrupts", InterruptWatch::interrupted()))
      return StopReason::interrupted;
    if (fit_.history.back() <= options_.target) return StopReason::target;
    if (now_.converged != 0) return StopReason::converged;
    if (options_.patience > 0 && now_.stale >= options_.patience) return StopReason::patience;
    if (now_.iteration >= phase().iterations) return StopReason::iterations;
    return std::nullopt;
  }

  StopReason end_phase(StopReason stop) {
    ProgressLine::Figures last = figures(now_.best_loss);
    if (last.validation_loss) last.validation_loss = now_.best_score;
    line_.end(last);
    return stop;
  }

  Fit finish() {
    const Unknowns& unknowns = phase_objective_->unknowns;
    const Parameters values = phase_objective_->bounds.values(best_);
    fit_.parameters = unknowns.shared(values);
    fit_.batch = unknowns.batch(values);
    fit_.stage_loss =
        phase_objective_->is_noisy() ? phase_objective_->at(best_, false, std::nullopt).loss : now_.best_loss;
    fit_.loss = phase_objective_->is_unbroken() ? fit_.stage_loss : phase_objective_->unbroken_loss(best_);
    if (fit_.ok() && options_.constraints.empty())
      find_uncertainty(objective_, phase(), *phase_objective_, best_, fit_);
    Vectors::ranges(fit_.parameters) = Vectors::ranges(first_parameters(objective_, options_));
    if (std::ssize(fit_.history) > number_ + 1) find_trained_ranges(objective_, fit_);
    return std::move(fit_);
  }

  // Checkpoints.

  void exchange(Archive& archive) {
    archive.exchange("unknowns", minimiser_->point.unknowns, best_);
    archive.exchange("best", best_, best_);
    archive.exchange("iteration", now_.iteration);
    archive.exchange("stale", now_.stale);
    archive.exchange("converged", now_.converged);
    archive.exchange("lowest", now_.lowest);
    archive.exchange("best_loss", now_.best_loss);
    archive.exchange("best_score", now_.best_score);
    archive.exchange("history", fit_.history);
    archive.exchange("validation_history", fit_.validation_history);
    archive.exchange("failed_solves", fit_.failed_solves);
    archive.exchange("last_failure", fit_.last_failure);
    minimiser_->exchange(archive);
  }

  void save() {
    if (options_.checkpoint.path.empty() || ranks().rank != 0) return;
    Archive archive;
    for (auto& [name, text] : identity_) archive.exchange(name, text);
    archive.exchange("phase", number_);
    exchange(archive);
    archive.save(options_.checkpoint.path);
    saved_at_ = line_.seconds();
  }

  std::optional<Archive> find_checkpoint() {
    std::error_code ignored;
    const bool exists = std::filesystem::exists(options_.checkpoint.path, ignored);
    together(ranks(), "train", "whether they find the checkpoint; put it on a file system that all share",
             [&] { return exists ? "found" : ""; });
    if (!exists) return std::nullopt;
    Archive archive(options_.checkpoint.path);
    for (const auto& [name, text] : identity_) {
      std::string found;
      archive.exchange(name, found);
      // A checkpoint need not state its layers.
      if (found != text && !(name == "layers" && found.empty()))
        archive.refuse(fmt::format(
            "it is of another run, which differs in its {}: it has \"{:.300}\", and this has \"{:.300}\"",
            name, found, text));
    }
    archive.exchange("phase", number_);
    if (number_ >= std::ssize(phases_)) archive.refuse("it is in a stage that this run does not have");
    return archive;
  }

  bool resume(Archive& archive) {
    best_ = phase_objective_->unknowns.zeros();
    exchange(archive);
    if (std::ssize(fit_.history) <= now_.iteration) archive.refuse("its history is too short");
    if (!stand_at(minimiser_->point.unknowns)) return false;
    // Other equations or another loss show here. Another device or tolerance does not.
    const double then = fit_.history.back(), here = minimiser_->point.loss;
    const double first = fit_.history[fit_.history.size() - 1 - now_.iteration];
    if (std::abs(here - then) > 1e-2 * std::abs(then) + 1e-6 * std::abs(first))
      archive.refuse(fmt::format(
          "its loss was {:.6g} and is now {:.6g}, so the model or the loss has changed", then, here));
    line_.note(fmt::format("going on from iteration {} in '{}'", now_.iteration, options_.checkpoint.path));
    return true;
  }

  Objective& objective_;
  const TrainOptions& options_;
  const std::vector<Phase> phases_;
  ProgressLine line_;
  std::optional<InterruptWatch> watch_;
  std::map<std::string, std::string> identity_;
  double saved_at_ = 0;

  int number_ = 0;  // Of the phase.
  std::optional<PhaseObjective> phase_objective_;
  std::unique_ptr<Minimiser> minimiser_;
  Standing now_;
  bool last_solve_failed_ = false;
  Parameters best_;
  Fit fit_;
};

}  // namespace
}  // namespace detail

Fit train(Objective& objective, const std::vector<Stage>& stages, const TrainOptions& options) {
  const detail::ObjectiveUse use(objective);
  Fit fit;
  const auto run = [](Objective& own, const std::vector<Stage>& own_stages, const TrainOptions& own_options) {
    return detail::Training(own, own_stages, own_options).run();
  };
  detail::throughout(objective.ranks(), "train", [&] {
    fit = options.constraints.empty() ? run(objective, stages, options)
                                      : detail::train_within_constraints(objective, stages, options, run);
  });
  return fit;
}

Fit train(Objective& objective, const Optimiser& optimiser, const TrainOptions& options) {
  return train(objective, std::vector{Stage{optimiser}}, options);
}

}  // namespace costate
