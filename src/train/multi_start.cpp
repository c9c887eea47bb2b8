// Each start is a copy of the batch's members, with its own value of every searched parameter and an L-BFGS
// of its own. One evaluation serves a trial of each. A member's loss is the derivative by a factor of 1 on
// it.
#include <algorithm>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/base/random.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"
#include "src/train/distributed/rank_sync.hpp"
#include "src/train/objective/excerpt.hpp"
#include "src/train/objective/objective_copy.hpp"
#include "src/train/objective/objective_use.hpp"
#include "src/train/optimisers/minimiser.hpp"
#include "src/train/plan.hpp"
#include "src/train/progress_line.hpp"
#include "src/train/unknowns.hpp"

namespace costate {
namespace detail {
namespace {

Expr symbol_of(const Declarations& model, const Declarations::Parameter& parameter) {
  Graph& graph = *model.graph;
  Id id = 0;
  while (model.parameter_of(graph[id]) != &parameter) ++id;
  return graph.expr(id);
}

class Search {
 public:
  Search(const Objective& objective, const TrainOptions& options)
      : objective_(objective), unknowns_(objective), draft_(objective), members_(draft_.batch.count) {
    const Parameters shared = first_parameters(objective, options);
    given_ = unknowns_.start(shared);
    std::vector<Block> blocks;
    std::map<std::string, std::size_t> numbers;
    Declarations& model = Declarations::edit(draft_.model);
    for (std::size_t i = 0; i < model.parameters.size(); ++i) {
      Declarations::Parameter& parameter = model.parameters[i];
      const Block& declared = shared.blocks()[i];
      parameter.frozen = parameter.frozen || declared.is_network || !declared.device.is_cpu();
      if (parameter.frozen) continue;
      const std::size_t block = unknowns_.fitted().at(parameter.name);
      numbers[parameter.name] = blocks.size();
      blocks.push_back({.name = parameter.name, .size = given_.blocks()[block].size, .device = {}});
      searched_.push_back({symbol_of(model, parameter), block});
    }
    bounds_ = Bounds(options.bounds, objective.model(), numbers);
    first_ = Vectors::zeros(std::make_shared<Layout>(std::move(blocks)));
    for (std::size_t i = 0; i < searched_.size(); ++i)
      Vectors::write(first_, i, Vectors::read(given_, searched_[i].block));
    first_ = bounds_.unknowns(first_);

    // A penalty must be each start's own, so its first member bears it.
    bears_penalty_ = draft_.model.feature("(bears the penalty)");
    Loss& loss = draft_.loss;
    const auto total = [&](const Expr& term) { return sum(on_host(typed_like(term, bears_penalty_))); };
    loss.final = total(loss.final) + select(bears_penalty_, total(std::exchange(loss.penalty, 0)), 0);
    draft_.weigh(one_ = draft_.model.parameter("(one)", 1));
    shared_ = unknowns_.shared(given_, Declarations::of(draft_.model).layout());
  }

  /// Where each start ended, lowest loss first.
  std::vector<Point> run(const MultiStartOptions& starts, std::uint64_t seed, ProgressLine line) {
    line.rename(fmt::format("{} starts, round", starts.count), starts.evaluations);
    std::vector<Point> trials = spread(starts.count, seed);
    std::vector<std::unique_ptr<Minimiser>> all;
    std::vector<Minimiser*> active;
    evaluate(trials);
    for (Point& trial : trials) {
      if (all.emplace_back(make_lbfgs({.history = 10}, bounds_)); trial.ok())
        active.push_back(all.back().get());
      all.back()->point = std::move(trial);
    }
    const auto figures = [&](int round) -> ProgressLine::Figures {
      double lowest = HUGE_VAL;
      for (const std::unique_ptr<Minimiser>& minimiser : all)
        lowest = std::min(lowest, minimiser->point.loss);
      return {round, 0, lowest, std::nullopt};
    };
    line.begin(1);
    int round = 1;
    for (; round < starts.evaluations; ++round) {
      line.update(figures(round));
      trials.clear();
      std::vector<Minimiser*> proposing;
      for (Minimiser* minimiser : active) {
        std::optional<Parameters> proposal = minimiser->propose();
        if (!proposal || !std::isfinite(Vectors::largest(bounds_.values(*proposal)))) continue;
        trials.push_back({std::move(*proposal)});
        proposing.push_back(minimiser);
      }
      active = std::move(proposing);
      if (active.empty()) break;
      evaluate(trials);
      for (std::size_t i = 0; i < active.size(); ++i) active[i]->judge(std::move(trials[i]));
    }
    line.end(figures(round));
    trials.clear();
    for (const std::unique_ptr<Minimiser>& minimiser : all) trials.push_back(std::move(minimiser->point));
    std::ranges::stable_sort(trials, {}, &Point::loss);
    return trials;
  }

  /// The shared parameters and the batch at one of those points.
  std::pair<Parameters, Batch> at(const Point& point) const {
    const Parameters found = bounds_.values(point.unknowns);
    Parameters values = given_;
    for (std::size_t i = 0; i < searched_.size(); ++i)
      Vectors::write(values, searched_[i].block, Vectors::read(found, i));
    return {unknowns_.shared(values), unknowns_.batch(values)};
  }

 private:
  /// The given start, and a Latin hypercube. The members of a start share their draw of an own parameter.
  std::vector<Point> spread(int count, std::uint64_t seed) const {
    const auto is_finite = [](const Bounds::Range& range) {
      return std::isfinite(range.upper - range.lower);
    };
    if (std::ranges::none_of(bounds_.ranges(), is_finite))
      fail(
          "multi_start: no fitted parameter has two finite bounds to draw starts between; on a logarithmic "
          "scale the lower must be positive");
    std::vector<Point> points(count, {first_});
    Random random(seed, "starts");
    std::vector<int> strata(count - 1);
    std::iota(strata.begin(), strata.end(), 0);
    for (const Bounds::Range& range : bounds_.ranges()) {
      const std::size_t size = searched_[range.block].symbol.size();
      for (std::size_t entry = 0; entry < size && is_finite(range); ++entry) {
        random.shuffle(strata);
        for (int start = 1; start < count; ++start) {
          const double share = (strata[start - 1] + random.uniform()) / (count - 1);
          const Numbers block = Vectors::block(points[start].unknowns, range.block);
          for (std::size_t i = entry; i < block.size; i += size)
            block.as<double>()[i] = range.lower + share * (range.upper - range.lower);
        }
      }
    }
    return points;
  }

  Objective& ensemble_of(const std::vector<Parameters>& values) {
    if (copies_ != values.size()) {
      copies_ = values.size();
      std::vector<Passage> passages;
      std::vector<double> firsts;
      for (std::size_t i = 0; i < copies_ * members_; ++i) {
        passages.push_back(whole(draft_.batch, i % members_));
        firsts.push_back(i % members_ == 0 ? 1 : 0);
      }
      batch_ = excerpt(draft_.model, draft_.batch, passages, draft_.batch.closes)
                   .set(bears_penalty_, firsts)
                   .set(one_, {1.0});
    }
    for (std::size_t block = 0; block < searched_.size(); ++block) {
      const std::size_t each = members_ * searched_[block].symbol.size();
      std::vector<double> column;
      for (const Parameters& start : values) {
        const std::vector<double> own = Vectors::read(start, block);
        for (std::size_t i = 0; i < each; ++i) column.push_back(own[i % own.size()]);
      }
      batch_.set(searched_[block].symbol, column);
    }
    if (ensemble_) {
      ensemble_->set_batch(batch_);
      return *ensemble_;
    }
    Options options = objective_.options();
    options.skip_failed = true;
    return ensemble_.emplace(draft_.model, batch_, draft_.loss, options, objective_.ranks());
  }

  void evaluate(std::vector<Point>& trials) {
    std::vector<Parameters> values;
    for (Point& trial : trials) {
      values.push_back(bounds_.values(trial.unknowns));
      trial.failure = "a member failed";
    }
    const Evaluation evaluation = ensemble_of(values).evaluate(shared_);
    if (!evaluation.ok()) return;

    // A failed member's derivatives are NaN.
    const std::vector<double> losses = evaluation.buffer(one_).values();
    std::vector<std::vector<double>> slopes;
    slopes.reserve(searched_.size());
    for (const Tie& searched : searched_) slopes.push_back(evaluation.buffer(searched.symbol).values());
    for (std::size_t start = 0; start < trials.size(); ++start) {
      Parameters gradient = Vectors::zeros_like(first_);
      double loss = 0;
      for (std::size_t member = 0, lane = start * members_; member < members_; ++member, ++lane) {
        if (std::isnan(losses[lane]) && objective_.options().skip_failed) continue;
        loss += losses[lane];
        for (std::size_t block = 0; block < searched_.size(); ++block) {
          const Numbers sums = Vectors::block(gradient, block);
          for (std::size_t i = 0, size = searched_[block].symbol.size(); i < size; ++i)
            sums.as<double>()[(member * size + i) % sums.size] += slopes[block][i * losses.size() + lane];
        }
      }
      const auto own = std::span(losses).subspan(start * members_, members_);
      if (!std::isfinite(loss) || std::ranges::none_of(own, [](double term) { return std::isfinite(term); }))
        continue;
      bounds_.chain(values[start], gradient);
      trials[start] = {std::move(trials[start].unknowns), loss, std::move(gradient)};
    }
  }

  const Objective& objective_;
  Unknowns unknowns_;
  ObjectiveCopy draft_;
  std::size_t members_, copies_ = 0;
  std::vector<Tie> searched_;  // Their blocks are those of `unknowns_`.
  Bounds bounds_;
  Parameters given_, first_, shared_;
  Expr bears_penalty_, one_;
  Batch batch_{0.0};
  std::optional<Objective> ensemble_;
};

}  // namespace
}  // namespace detail

std::vector<Fit> multi_start(Objective& objective, const std::vector<Stage>& stages,
                             const TrainOptions& options, const MultiStartOptions& starts) {
  const detail::ObjectiveUse use(objective);
  if (starts.keep < 1 || starts.keep > starts.count)
    detail::fail("multi_start: {} of {} starts cannot be kept", starts.keep, starts.count);
  if (starts.evaluations < 1) detail::fail("multi_start: {} evaluations were asked for", starts.evaluations);
  std::optional<detail::Search> search;
  std::vector<detail::Point> found;
  detail::throughout(objective.ranks(), "multi_start", [&] {
    detail::plan(objective, stages, options);
    found = search.emplace(objective, options)
                .run(starts, options.seed,
                     detail::ProgressLine(objective.ranks().rank == 0 ? options.progress : nullptr));
  });

  std::vector<Fit> fits;
  for (int i = 0; i < starts.keep; ++i) {
    const auto [parameters, batch] = search->at(found[i]);
    TrainOptions own = options;
    own.start = parameters;
    if (!own.checkpoint.path.empty()) own.checkpoint.path += fmt::format(".{}", i + 1);
    fits.push_back(detail::with_batch(objective, batch, [&] { return train(objective, stages, own); }));
    const StopReason stop = fits.back().stop;
    if (stop == StopReason::interrupted || stop == StopReason::callback) break;
  }
  std::ranges::stable_sort(
      fits, {}, [](const Fit& fit) { return std::pair(fit.stop == StopReason::infeasible, fit.loss); });
  return fits;
}

}  // namespace costate
