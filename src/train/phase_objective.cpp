#include "src/train/phase_objective.hpp"

#include <algorithm>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/base/random.hpp"
#include "src/model/declarations.hpp"
#include "src/model/draws.hpp"
#include "src/train/distributed/rank_sync.hpp"

namespace costate::detail {
namespace {

std::vector<std::size_t> counting(std::size_t count) {
  std::vector<std::size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

int pass_length_of(const Objective& objective, const Phase& phase, const TrainOptions& options) {
  if (options.batch_size == 0 || !std::holds_alternative<Adam>(phase.optimiser)) return 1;
  return static_cast<int>((objective.batch().members() - 1) / options.batch_size + 1);
}

bool draws_anew(const Objective& objective, const Phase& phase) {
  const auto is_mask = [](const Declarations::Feature& feature) { return feature.dropout > 0; };
  return std::holds_alternative<Adam>(phase.optimiser) &&
         (has_drawn_noise(objective.batch()) ||
          std::ranges::any_of(Declarations::of(objective.model()).features, is_mask));
}

/// A lent batch is given back by a destructor, which must not wait for other ranks.
bool cannot_lend(const Objective& objective) {
  return objective.ranks().size > 1 && !Unknowns(objective).own().empty();
}

}  // namespace

PhaseObjective::PhaseObjective(Objective& objective, const Phase& phase, const TrainOptions& options)
    : given_(objective),
      phase_(phase),
      options_(options),
      pass_length_(pass_length_of(objective, phase, options)),
      draws_(draws_anew(objective, phase)),
      draft_(is_noisy() || phase.shooting.points > 0 || std::isfinite(phase.horizon) || cannot_lend(objective)
                 ? std::make_unique<ObjectiveCopy>(objective)
                 : nullptr),
      segments_(phase.shooting.points > 0
                    ? std::make_optional<Segments>(*draft_, phase.shooting, phase.gap_weight)
                    : std::nullopt),
      unknowns(objective, segments_ ? segments_->unknowns() : 0),
      bounds(options.bounds, objective.model(), unknowns.fitted()) {
  if (pass_length_ > 1) draft_->weigh(share_ = draft_->model.feature("(members that this one stands for)"));
  layout_ = Declarations::of(draft_ ? draft_->model : objective.model()).layout();
  if (draft_) whole_ = view_of(counting(draft_->batch.count));
  if (!options.validation) return;

  Batch held_out = *options.validation;
  Loss loss = objective.loss();
  loss.penalty = 0;
  validation_.emplace(objective.model(), held_out, loss, objective.options(), objective.ranks());
  if (std::isinf(phase.horizon)) return;
  const std::shared_ptr<const BatchData> members = BatchData::on_host(BatchData::of(held_out));
  std::vector<Passage> passages;
  for (const std::size_t member : counting(members->count))
    passages.push_back(clipped(*members, whole(*members, member), phase.horizon));
  validation_->set_batch(excerpt(objective.model(), *members, passages, true));
}

PhaseObjective::View PhaseObjective::view_of(std::span<const std::size_t> members) const {
  const BatchData& batch = draft_->batch;
  std::vector<Passage> passages;
  std::vector<int> numbers;
  for (const std::size_t member : members) {
    if (segments_) {
      segments_->add_passages(member, phase_.horizon, passages, numbers);
    } else {
      passages.push_back(clipped(batch, whole(batch, member), phase_.horizon));
    }
  }
  View view{excerpt(draft_->model, batch, passages, batch.closes || !is_unbroken()), {}};
  if (segments_) view.ties = segments_->connect(view.batch, numbers, unknowns.starts_block());
  if (segments_ && segments_->unknowns() == 0) view.ties.clear();
  for (const Tie& own : unknowns.own()) {
    Tie& tie = view.ties.emplace_back(Tie{draft_->own(own.symbol), own.block});
    for (const Passage& passage : passages) tie.items.push_back(static_cast<int>(passage.member));
  }
  if (pass_length_ > 1)
    view.batch.set(share_, {static_cast<double>(batch.count) / static_cast<double>(members.size())});
  return view;
}

PhaseObjective::View PhaseObjective::whole_view() const {
  return draft_ ? *whole_ : View{given_.batch(), unknowns.own()};
}

PhaseObjective::View PhaseObjective::view_at(int iteration) {
  View view = whole_view();
  if (pass_length_ > 1) {
    if (const int pass = iteration / pass_length_; pass != ordered_for_) {
      Random random(options_.seed, fmt::format("order {} {}", phase_.number, pass));
      order_ = counting(draft_->batch.count);
      random.shuffle(order_);
      ordered_for_ = pass;
    }
    const auto rest = std::span(order_).subspan(iteration % pass_length_ * options_.batch_size);
    view = view_of(rest.first(std::min(rest.size(), options_.batch_size)));
  }
  if (draws_) {
    Random random(options_.seed, fmt::format("masks {} {}", phase_.number, iteration));
    view.batch = with_dropout(draft_->model, view.batch, random.next());
    view.batch = with_other_noise(draft_->model, view.batch, given_.batch(), random.next());
  }
  return view;
}

void PhaseObjective::guess_starts(Parameters& point) {
  if (!segments_ || segments_->unknowns() == 0) return;
  const Parameters values = bounds.values(point);
  std::vector<Tie> ties = unknowns.own();
  for (Tie& tie : ties) tie.symbol = draft_->own(tie.symbol);
  const Batch own = with_own(BatchData::as_batch(draft_->batch), ties, values);
  const auto guess = [&](bool follows) {
    Parameters guessed = point;
    Vectors::write(guessed, unknowns.starts_block(),
                   segments_->guess(unknowns.shared(values, layout_), *BatchData::on_host(BatchData::of(own)),
                                    given_.options(), follows));
    return at(std::move(guessed), false, std::nullopt);
  };
  // A good model knows the unmeasured states best. An unstable one lets them grow from segment to segment.
  Point following = guess(true), afresh = guess(false);
  point = std::move(following.loss <= afresh.loss ? following.unknowns : afresh.unknowns);
}

Point PhaseObjective::at(Parameters point, bool with_gradient, std::optional<int> iteration) {
  Point result{std::move(point)};
  const Parameters values = bounds.values(result.unknowns);
  result.failure = Vectors::find_not_finite(values);
  if (!result.ok()) return result;

  const View view = iteration ? view_at(*iteration) : whole_view();
  if (rewritten_) {
    rewritten_->set_batch(with_own(view.batch, view.ties, values));
  } else if (draft_) {
    rewritten_.emplace(draft_->model, with_own(view.batch, view.ties, values), draft_->loss, given_.options(),
                       given_.ranks());
  }
  Objective& objective = draft_ ? *rewritten_ : given_;
  const Parameters shared = unknowns.shared(values, layout_);
  const auto evaluate = [&] { return with_gradient ? objective.evaluate(shared) : objective.value(shared); };
  const Evaluation evaluation =
      draft_ || view.ties.empty() ? evaluate() : with_batch(given_, unknowns.batch(values), evaluate);
  result.loss = evaluation.loss();
  result.failure = evaluation.failure();
  if (!result.ok() || !with_gradient) return result;
  result.gradient = unknowns.gradient(evaluation, view.ties);
  bounds.chain(values, result.gradient);
  return result;
}

NormalEquations::Columns PhaseObjective::columns_of(const View& view, const Parameters& point) const {
  constexpr std::size_t most_shared = 5000;
  const Declarations& model = Declarations::of(draft_ ? draft_->model : given_.model());
  NormalEquations::Columns columns{.count = layout_->size, .shared = {}, .own = {}, .own_unknowns = {}};
  const auto add_block = [&](std::vector<int>& list, std::size_t block) {
    for (const std::size_t i : counting(layout_->blocks[block].size))
      list.push_back(static_cast<int>(layout_->blocks[block].offset + i));
  };
  for (const auto& [name, block] : unknowns.fitted()) {
    if (unknowns.is_shared(block)) add_block(columns.shared, block);
  }
  if (columns.shared.size() > most_shared)
    fail("LevenbergMarquardt takes at most {} shared parameters, and there are {}; use Lbfgs", most_shared,
         columns.shared.size());
  for (const Tie& tie : view.ties)
    add_block(columns.own, model.parameter_of(node_of(tie.symbol)) - model.parameters.data());
  for (std::size_t member = 0; member < view.batch.members(); ++member) {
    for (const auto& [symbol, block, items] : view.ties) {
      const int item = items.empty() ? static_cast<int>(member) : items[member];
      const int first = static_cast<int>(point.blocks()[block].offset) + item * symbol.size();
      for (int i = 0; i < symbol.size(); ++i)
        columns.own_unknowns.push_back(item == Tie::none ? NormalEquations::Columns::none : first + i);
    }
  }
  return columns;
}

std::optional<NormalEquations> PhaseObjective::linearise(const Parameters& point, std::string& failure) {
  if (!residuals_) residuals_.emplace(draft_ ? *rewritten_ : given_);
  const View view = whole_view();
  const NormalEquations::Columns columns = columns_of(view, point);
  const Parameters values = bounds.values(point);
  const Linearisation linear = residuals_->at(unknowns.shared(values, layout_),
                                              with_own(view.batch, view.ties, values), given_.ranks());
  failure = first_text(given_.ranks(), "least squares", linear.failure);
  if (!failure.empty()) return std::nullopt;
  NormalEquations equations(linear, columns, bounds.slopes(values));
  if (given_.ranks().size > 1) equations.add_other_ranks(given_.ranks(), columns);
  return equations;
}

std::optional<Parameters> PhaseObjective::multiply(const Point& point, const Parameters& direction,
                                                   std::string& failure) {
  if (!curvature_) curvature_.emplace(draft_ ? *rewritten_ : given_);
  const View view = whole_view();
  const Parameters values = bounds.values(point.unknowns);
  Parameters change = direction;
  bounds.chain(values, change);
  const Batch own = with_own(view.batch, view.ties, change);
  const Gradient product =
      curvature_->product(unknowns.shared(values, layout_), with_own(view.batch, view.ties, values),
                          unknowns.shared(change, layout_), &own);
  if (failure = product.failure(); !product.ok()) return std::nullopt;
  Parameters result = unknowns.gradient(product, view.ties);
  bounds.chain(values, result);
  bounds.add_curvature(point.gradient, direction, result);
  return result;
}

double PhaseObjective::validation_loss(const Parameters& point) {
  return validation_->value(unknowns.shared(bounds.values(point))).loss();
}

double PhaseObjective::unbroken_loss(const Parameters& point) {
  const Parameters values = bounds.values(point);
  if (cannot_lend(given_)) {
    return Objective(given_.model(), unknowns.batch(values), given_.loss(), given_.options(), given_.ranks())
        .value(unknowns.shared(values))
        .loss();
  }
  const auto loss = [&] { return given_.value(unknowns.shared(values)).loss(); };
  return unknowns.own().empty() ? loss() : with_batch(given_, unknowns.batch(values), loss);
}

}  // namespace costate::detail
