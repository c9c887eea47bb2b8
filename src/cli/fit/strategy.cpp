// The plain way comes first. Only if it fails or explains little of the data do other rates, multiple
// shooting and a growing horizon follow, and the lowest loss wins. Every decision depends on results alone,
// so a resumed fit makes the same calls of `train` and finds their checkpoints.
#include "src/cli/fit/strategy.hpp"

#include <algorithm>
#include <cmath>
#include <costate/predict.hpp>
#include <iostream>
#include <utility>

#include "src/base/fail.hpp"
#include "src/cli/fit/accuracy.hpp"
#include "src/cli/report/scores.hpp"
#include "src/cli/words.hpp"
#include "src/io/table/table.hpp"
#include "src/model/declarations.hpp"
#include "src/train/archive.hpp"
#include "src/train/objective/residuals.hpp"

namespace costate::cli {
namespace {

constexpr std::size_t most_for_marquardt = 300;

/// Whether `call` gets through without the library's refusal that has these words.
bool is_allowed(std::string_view refusal, const std::function<void()>& call) {
  try {
    call();
    return true;
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(refusal) == std::string_view::npos) throw;
    return false;
  }
}

double root_mean_square(std::span<const double> values, std::size_t first = 0, std::size_t stride = 1) {
  double sum = 0, count = 0;
  for (std::size_t i = first; i < values.size(); i += stride) {
    if (!std::isfinite(values[i])) continue;
    sum += values[i] * values[i];
    ++count;
  }
  return count > 0 ? std::sqrt(sum / count) : 0;
}

class Strategy {
 public:
  Strategy(Problem& problem, std::string checkpoints)
      : problem_(problem),
        study_(problem.study),
        checkpoints_(std::move(checkpoints)),
        objective_(problem.objective()),
        has_network_(std::ranges::any_of(problem.shared, &Block::is_network)) {
    if (problem.shared.empty() && problem_.own.empty())
      detail::fail("{} has no param and no net, so there is nothing to fit", problem.file.name());
    given_.parameters = objective_.model().parameters();
    given_.batch = study_.batch();
    std::size_t unknowns = 0;
    for (const Block& block : problem.shared) unknowns += block.size;
    marquardt_ = !has_network_ && unknowns <= most_for_marquardt && detail::is_sum_of_squares(objective_);
  }

  Search run() {
    attempt(has_network_ ? "from a growing horizon" : "directly",
            [&] { return has_network_ ? by_horizons() : converge(given_); });
    if (const std::optional<Fit> start = is_poor() && !has_network_ ? with_other_rates() : std::nullopt)
      attempt("from rates on another time scale", [&] { return converge(*start); });
    if (is_poor() && can_shoot()) attempt("by multiple shooting", [&] { return by_shooting(); });
    if (is_poor() && !has_network_) attempt("from a growing horizon", [&] { return by_horizons(); });
    if (problem_.request.starts > 1) try_other_starts();
    if (!std::isfinite(result_.fit.loss)) {
      objective_.set_batch(given_.batch);
      const Evaluation first = objective_.evaluate(given_.parameters);
      throw NumericalFailure(fmt::format(
          "the fit failed: {}\nTry other starting values (--set), bounds in the model file, or --starts 50.",
          first.ok() ? last_failure_ : "at the starting values, " + problem_.failure(first)));
    }
    tighten_until_accurate();
    Fit& fit = result_.fit;
    result_.is_unmoved = problem_.request.iterations != 0 && is_first_guess(fit) && is_flat(fit);
    objective_.set_batch(fit.batch);
    result_.choices = objective_.value(fit.parameters).choices();
    if (!marquardt_ && !has_network_ && study_.is_likelihood() && fit.ok()) add_covariance(fit);
    return std::move(result_);
  }

 private:
  void attempt(const std::string& way, const std::function<Fit()>& body) {
    say(fmt::format("Fitting {}", way));
    Fit fit = body();
    if (!fit.ok()) last_failure_ = fit.last_failure;
    // A fit that ends at the edge of where the model can be solved is still a result.
    if (fit.history.empty() || (!fit.ok() && !has_gradient(fit))) fit.loss = HUGE_VAL;
    result_.attempts.push_back({way, fit.loss});
    const double best = result_.fit.loss;
    if (!(fit.loss < (std::isfinite(best) ? best - 1e-9 * std::abs(best) : best))) return;
    result_.fit = std::move(fit);
    result_.best = result_.attempts.size() - 1;
  }

  /// From the Hessian, which Newton's method gives also where it takes no step.
  void add_covariance(Fit& fit) {
    Fit same = train(objective_, Newton{.known_noise = true},
                     {.iterations = 0, .start = fit.parameters, .bounds = scales(fit, false)});
    fit.standard_errors = std::move(same.standard_errors);
    fit.covariance = std::move(same.covariance);
  }

  bool has_gradient(const Fit& fit) {
    objective_.set_batch(fit.batch);
    return objective_.evaluate(fit.parameters).ok();
  }

  /// The gradient is exactly zero, though the loss is not.
  bool is_flat(const Fit& fit) {
    objective_.set_batch(fit.batch);
    const Evaluation result = objective_.evaluate(fit.parameters);
    const auto are_zero = [](const std::vector<double>& values) {
      return std::ranges::count(values, 0.0) == std::ssize(values);
    };
    return result.ok() && result.loss() != 0 && are_zero(result.by_parameters().values()) &&
           std::ranges::all_of(problem_.own, [&](const ModelFile::Symbol& own) {
             return are_zero(result.buffer(own.value).values());
           });
  }

  bool is_first_guess(const Fit& fit) const {
    return fit.parameters.values() == given_.parameters.values() &&
           std::ranges::all_of(problem_.own, [&](const ModelFile::Symbol& own) {
             return entries(fit, own.name) == entries(given_, own.name);
           });
  }

  /// An optimum is only as good as the solves that found it.
  void tighten_until_accurate() {
    for (Fit& fit = result_.fit;;) {
      const Accuracy found = accuracy(problem_, fit.parameters, fit.batch);
      result_.error = found.error;
      result_.is_accurate = found.is_enough;
      const Options before = problem_.options;
      if (found.is_enough || !tighten(problem_)) return;
      say(fmt::format("The solver's error is {:.1e} of the data there, so the fit goes on with rtol = {:.1g}",
                      found.error, problem_.options.rtol));
      Objective looser = std::exchange(objective_, problem_.objective());
      Fit tighter = converge(fit);
      if (!std::isfinite(tighter.loss)) {
        problem_.options = before;
        objective_ = std::move(looser);
        return;
      }
      fit = std::move(tighter);
      result_.attempts[result_.best].loss = fit.loss;
    }
  }

  bool is_poor() const {
    if (problem_.request.iterations == 0) return false;
    if (!std::isfinite(result_.fit.loss) || !result_.fit.ok()) return true;
    const double enough = has_network_ ? 0.95 : 0.8;
    return std::ranges::any_of(score(problem_, result_.fit.parameters, result_.fit.batch),
                               [&](const Score& each) { return each.explained < enough; });
  }

  // The ways.

  /// The last stretch of every way: the whole data, in one piece.
  Fit converge(const Fit& start) {
    if (marquardt_)
      return go_on(start, {stage(LevenbergMarquardt{.known_noise = study_.is_likelihood()}, 200)},
                   scales(start, false));
    // L-BFGS needs parameters of like size, which their logarithms are. But a logarithm cannot reach zero.
    std::vector<Bound> bounds = scales(start, true);
    const Fit fit = go_on(start, {stage(Lbfgs{}, 1000)}, bounds);
    bool released = false;
    for (Bound& bound : bounds) {
      if (!bound.log || bound.lower > 0 || least(fit, bound.name) > 1e-2 * least(given_, bound.name))
        continue;
      bound.log = false;
      released = true;
    }
    return released && fit.ok() ? go_on(fit, {stage(Lbfgs{}, 1000)}, bounds) : fit;
  }

  /// First guesses in the wrong unit of time leave the model at rest at every row, where nothing shows the
  /// way. This is the start with all rates times the best power of ten, unless that is 1.
  std::optional<Fit> with_other_rates() {
    std::optional<Fit> best;
    objective_.set_batch(given_.batch);
    double lowest = objective_.value(given_.parameters).loss();
    const std::vector<std::string> names = rates();
    for (int power = 4; power >= -10 && !names.empty(); --power) {
      if (power == 0) continue;
      Fit start = given_;
      for (const std::string& name : names) {
        const Bound bound = problem_.bound(name);
        std::vector<double> values = entries(given_, name);
        for (double& value : values)
          value = std::clamp(value * std::pow(10, power), bound.lower, bound.upper);
        if (problem_.is_each(name)) {
          start.batch.set(problem_.file[name], values);
        } else {
          start.parameters.set(name, values);
        }
      }
      objective_.set_batch(start.batch);
      const double loss = objective_.value(start.parameters).loss();
      if (!(loss < lowest) || lowest - loss < 1e-3 * std::abs(loss)) continue;
      lowest = loss;
      best = std::move(start);
    }
    return best;
  }

  /// What is fitted, and used by derivatives but by no initial value.
  std::vector<std::string> rates() const {
    const detail::Declarations& model = detail::Declarations::of(study_.model());
    const std::vector<Expr> derivatives = model.dynamics();
    std::vector<Expr> initials;
    initials.reserve(model.states.size());
    for (const detail::Declarations::State& state : model.states) initials.push_back(state.initial);
    const auto uses = [&](const std::vector<Expr>& values, const std::string& name) {
      return std::ranges::binary_search(model.graph->reachable(detail::ids_of(values)),
                                        detail::id_of(problem_.file[name]));
    };
    std::vector<std::string> names;
    for (const Bound& fitted : scales(given_, false))
      if (uses(derivatives, fitted.name) && !uses(initials, fitted.name)) names.push_back(fitted.name);
    return names;
  }

  /// A stage that makes headway from a poor start.
  Stage rough(int adam_iterations) const {
    if (has_network_) return stage(Adam{.rate = 0.01}, adam_iterations);
    return marquardt_ ? stage(LevenbergMarquardt{.tolerance = 1e-4}, 20) : stage(Lbfgs{}, 50);
  }

  Fit by_horizons() {
    std::vector<double> reaches;
    for (const Study::Group& group : study_.groups())
      for (const double time : group.times)
        if (time != group.start) reaches.push_back(std::abs(time - group.start));
    std::ranges::sort(reaches);
    std::vector<Stage> stages;
    for (const std::size_t part : {8, 4, 2})
      if (reaches.size() >= 2 * part)
        stages.emplace_back(rough(100)).horizon = reaches[reaches.size() / part];
    stages.push_back(rough(300));
    const Fit fit = go_on(given_, stages, scales(given_, true));
    return fit.ok() ? converge(fit) : unfinished(fit);
  }

  bool can_shoot() {
    return segment_points() > 0 && is_allowed("Shooting:", [&] {
             train(
                 objective_,
                 {Stage{.optimiser = Lbfgs{}, .iterations = 0}, Stage{.optimiser = Lbfgs{}, .shooting = {2}}},
                 {.callback = [](const Progress&) { return false; }});
           });
  }

  /// For about twenty segments in the longest group, or zero if it is too short to cut.
  int segment_points() const {
    std::size_t rows = 0;
    for (const Study::Group& group : study_.groups()) rows = std::max(rows, group.times.size());
    return rows < 4 ? 0 : 1 + static_cast<int>((rows + 10) / 20 + (rows < 10 ? 1 : 0));
  }

  Fit by_shooting() {
    const double weight = weight_of_a_point();
    Shooting shooting{.points = segment_points(), .gap_weights = {weight}, .scales = state_sizes()};
    std::vector<Stage> stages{rough(1000), has_network_ ? stage(Lbfgs{}, 300) : rough(0)};
    stages[0].shooting = shooting;
    shooting.gap_weights = {weight, 10 * weight, 100 * weight};
    stages[1].shooting = shooting;
    const Fit fit = go_on(given_, stages, scales(given_, true));
    return fit.ok() ? converge(fit) : unfinished(fit);
  }

  /// Starts spread between a parameter's bounds, or else within a factor of 10 of its value.
  void try_other_starts() {
    const int count = problem_.request.starts;
    if (static_cast<std::size_t>(count) * study_.batch().outputs() > detail::table_limits::cells)
      detail::fail("--starts: {} starts of {} rows are more than the limit of {} rows in all", count,
                   study_.batch().outputs(), detail::table_limits::cells);
    std::vector<Bound> box = scales(given_, true);
    if (box.empty()) detail::fail("--starts varies parameters, and only networks are fitted");
    for (Bound& bound : box) {
      const double reach = 10 * std::max(-least(given_, bound.name), most(given_, bound.name));
      if (bound.log && bound.lower <= 0)
        bound.lower = std::min(least(given_, bound.name) / 10, bound.upper / 1000);
      if (std::isinf(bound.lower)) bound.lower = reach > 0 ? -reach : -1;
      if (std::isinf(bound.upper)) bound.upper = reach > 0 ? reach : 1;
    }
    say(fmt::format("Searching from {} starts", count));
    for (const Bound& bound : box)
      say(fmt::format("  {} in [{:.3g}, {:.3g}]", bound.name, bound.lower, bound.upper));
    objective_.set_batch(given_.batch);
    int rank = 0;
    for (Fit& found : multi_start(objective_, {stage(Lbfgs{}, 0)},
                                  {.bounds = box, .seed = problem_.options.seed, .progress = &std::cerr},
                                  {.count = count, .evaluations = 50, .keep = std::min(count, 3)})) {
      found.history.clear();
      attempt(fmt::format("from start {} of {}, by rank", ++rank, count), [&] { return converge(found); });
    }
  }

  // Their parts.

  Stage stage(Optimiser optimiser, int iterations) const {
    return {std::move(optimiser), iterations == 0 ? 0 : problem_.request.iterations.value_or(iterations)};
  }

  /// On another device a start may differ in its last digits, and then needs a checkpoint of its own.
  static std::string start_digest(const Fit& start) {
    return detail::Digest()
        .add(start.parameters.values())
        .add(detail::digest_of(start.batch))
        .text()
        .substr(8);
  }

  Fit go_on(const Fit& start, const std::vector<Stage>& stages, const std::vector<Bound>& bounds) {
    Checkpoint checkpoint;
    if (!checkpoints_.empty())
      checkpoint = {.path = fmt::format("{}-{}-{}", checkpoints_, ++calls_, start_digest(start)),
                    .seconds = 20,
                    .on_interrupt = true};
    objective_.set_batch(start.batch);
    Fit fit = train(
        objective_, stages,
        {.start = start.parameters, .bounds = bounds, .checkpoint = checkpoint, .progress = &std::cerr});
    if (fit.stop == StopReason::interrupted)
      throw Interrupted("interrupted; the same command goes on from here");
    fit.history.insert(fit.history.begin(), start.history.begin(), start.history.end());
    return fit;
  }

  /// A fit that never saw the whole data in one piece is no result.
  static Fit unfinished(Fit fit) {
    fit.loss = HUGE_VAL;
    return fit;
  }

  std::vector<double> entries(const Fit& fit, const std::string& name) const {
    return problem_.is_each(name) ? fit.batch.values(problem_.file[name]) : fit.parameters.values(name);
  }
  double least(const Fit& fit, const std::string& name) const { return std::ranges::min(entries(fit, name)); }
  double most(const Fit& fit, const std::string& name) const { return std::ranges::max(entries(fit, name)); }

  /// The bounds of all that is fitted but networks. The scale is logarithmic where the bounds are positive
  /// and far apart, and with `by_factors` for every positive value.
  std::vector<Bound> scales(const Fit& start, bool by_factors) const {
    std::vector<Bound> bounds;
    for (const Block& block : problem_.shared)
      if (!block.is_network) bounds.push_back(problem_.bound(block.name));
    for (const ModelFile::Symbol& own : problem_.own) bounds.push_back(problem_.bound(own.name));
    for (Bound& bound : bounds) {
      const bool is_wide = bound.lower > 0 && bound.upper >= 1000 * bound.lower;
      bound.log = least(start, bound.name) > 0 && (bound.log || by_factors || is_wide);
    }
    return bounds;
  }

  /// What one measurement adds to the loss if the prediction is off by its whole size.
  double weight_of_a_point() const {
    double weight = 0;
    for (const Study::Comparison& comparison : study_.comparisons()) {
      const double sigma =
          root_mean_square(predict(study_.model(), study_.model().parameters(), study_.batch(),
                                   comparison.sigma, problem_.plain_options())
                               .values());
      if (sigma > 0) weight = std::max(weight, std::pow(root_mean_square(comparison.measured) / sigma, 2));
    }
    return problem_.request.logarithmic || !(weight > 0 && std::isfinite(weight)) ? 1 : weight;
  }

  /// That of its measurements for a state that has some, and else that of its path from the given start.
  std::vector<double> state_sizes() const {
    const Solution path = solve(study_.model(), study_.batch(), problem_.plain_options());
    std::vector<double> sizes;
    for (const ModelFile::Symbol& state : problem_.file.symbols(ModelFile::Kind::state)) {
      for (int i = 0; i < state.value.size(); ++i) {
        const auto seen = std::ranges::find(
            study_.comparisons(), entry_name(state.name, i, state.value.size()), &Study::Comparison::name);
        const double size = seen != study_.comparisons().end()
                                ? root_mean_square(seen->measured)
                                : root_mean_square(path.states(), sizes.size(), path.state_size());
        sizes.push_back(size > 0 && std::isfinite(size) ? size : 1);
      }
    }
    return sizes;
  }

  Problem& problem_;
  const Study& study_;
  std::string checkpoints_;
  Objective objective_;
  bool has_network_, marquardt_ = false;
  int calls_ = 0;
  Fit given_;
  std::string last_failure_;
  Search result_;
};

}  // namespace

Search search(Problem& problem, const std::string& checkpoints) {
  return Strategy(problem, checkpoints).run();
}

}  // namespace costate::cli
