#include "src/train/shooting/shooting.hpp"

#include <algorithm>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

int states_of(const Declarations& model) {
  int count = 0;
  for (const Declarations::State& state : model.states) count += state.symbol.size();
  return count;
}

void check_event(const Declarations& model, const BatchData& batch, const Declarations::Event& event) {
  if (event.stops) fail("Shooting: an event that stops the solve would not stop the later segments");
  const auto is_its = [&](const BatchData::Schedule& schedule) {
    return same(schedule.symbol, event.symbol);
  };
  if (event.moving_times && std::ranges::none_of(batch.schedules, is_its))
    fail("Shooting: an event whose time is an expression could move from one segment to another");
  for (const Assignment& assignment : event.assignments) {
    if (const Declarations::Parameter* target = model.parameter_of(node_of(assignment.target)))
      fail(
          "Shooting: an event assigns to '{}', which later segments would not know; make it a state with a "
          "zero derivative",
          target->name);
  }
}

}  // namespace

void check_shooting(const Objective& objective, const Shooting& shooting) {
  if (shooting.points < 2)
    fail("Shooting: a segment has {} points; it needs at least its two ends", shooting.points);
  const auto check_positive = [](const char* what, const std::vector<double>& values) {
    if (values.empty()) fail("Shooting: there are no {}", what);
    for (const double value : values) {
      if (!(value > 0 && std::isfinite(value)))
        fail("Shooting: one of the {} is {}; each must be positive and finite", what, value);
    }
  };
  check_positive("gap_weights", shooting.gap_weights);
  check_positive("scales", shooting.scales.values);
  const Declarations& model = Declarations::of(objective.model());
  if (model.states.empty()) fail("Shooting: the model has no states");
  if (const auto given = std::ssize(shooting.scales.values); given != 1 && given != states_of(model))
    fail("Shooting: there are {} scales, but the model has {} states", given, states_of(model));
  for (const Declarations::Event& event : model.events)
    check_event(model, *BatchData::of(objective.batch()), event);
}

std::vector<Passage> segments_of(const BatchData& batch, int points) {
  std::vector<Passage> passages;
  for (std::size_t member = 0; member < batch.count; ++member) {
    const Timeline line = batch.timeline(member);
    passages.push_back({member, {line.span.start, line.span.start}, 0, 0});
    int seen = 1;  // Distinct times in the last passage, with its start.
    for (int i = 0; i < line.count; ++i) {
      if (const double end = passages.back().span.end; line.time(i) != end && seen++ == points) {
        passages.push_back({member, {end, end}, i, i, true});
        seen = 2;
      }
      passages.back().span.end = line.time(i);
      passages.back().end = i + 1;
    }
  }
  return passages;
}

Segments::Segments(ObjectiveCopy& draft, const Shooting& shooting, double gap_weight)
    : draft_(draft),
      gap_weight_(gap_weight),
      passages_(segments_of(draft.batch, shooting.points)),
      observed_(draft.loss.observed) {
  for (int number = 0; number < std::ssize(passages_); ++number) {
    if (!passages_[number].continues) firsts_.push_back(number);
  }
  Model& model = draft.model;
  const Shape shape{states_of(Declarations::of(model)), 1};
  start_ = model.parameter("(start of the segment)", std::vector<double>(shape.size()), shape);
  next_ = model.parameter("(start of the next segment)", std::vector<double>(shape.size()), shape);
  continues_ = model.feature("(continues a segment)");
  ends_ = model.feature("(ends the member)");
  weight_ = model.feature("(weight of the gap)");

  std::vector<Expr> states;
  int row = 0;
  for (Declarations::State& state : Declarations::edit(model).states) {
    // An initial value that the batch sets would override the segments' own, so it goes through a feature.
    for (BatchData::Column& column : draft.batch.columns) {
      if (same(column.symbol, state.symbol))
        state.initial = column.symbol =
            model.feature(fmt::format("(initial {})", state.name), state.symbol.shape());
    }
    state.initial = select(continues_, reshape(slice(start_, row, state.symbol.size()), state.symbol.shape()),
                           state.initial);
    row += state.symbol.size();
    states.push_back(state.symbol);
  }
  std::vector<double> scales = shooting.scales.values;
  scales.resize(shape.size(), scales[0]);
  const Expr gaps = weight_ * sum(square((concat(states) - next_) / model.array(scales, shape)));
  Expr& final = draft.loss.final;
  final = select(ends_, sum(on_host(typed_like(final, ends_))), gaps);
}

int Segments::item(std::size_t number) const {
  if (number == passages_.size() || !passages_[number].continues) return Tie::none;
  return static_cast<int>(number - passages_[number].member - 1);
}

void Segments::add_passages(std::size_t member, double horizon, std::vector<Passage>& passages,
                            std::vector<int>& numbers) const {
  for (int number = firsts_[member]; number < std::ssize(passages_) && passages_[number].member == member;
       ++number) {
    const Passage passage = clipped(draft_.batch, passages_[number], horizon);
    if (passage.continues && passage.span.end == passage.span.start) break;
    passages.push_back(passage);
    numbers.push_back(number);
  }
}

std::vector<Tie> Segments::connect(Batch& excerpt, const std::vector<int>& numbers, std::size_t block) const {
  Tie start{start_, block}, next{next_, block};
  std::vector<double> continues, ends;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const bool has_next = i + 1 < numbers.size() && numbers[i + 1] == numbers[i] + 1;
    start.items.push_back(item(numbers[i]));
    next.items.push_back(has_next ? item(numbers[i] + 1) : Tie::none);
    continues.push_back(start.items.back() != Tie::none ? 1 : 0);
    ends.push_back(next.items.back() == Tie::none ? 1 : 0);
  }
  const std::vector<double> zeros(start_.size());
  excerpt.set(continues_, continues)
      .set(ends_, ends)
      .set(weight_, {gap_weight_})
      .set(start_, zeros)
      .set(next_, zeros);
  return {start, next};
}

std::vector<double> Segments::guess(const Parameters& parameters, const BatchData& own, Options options,
                                    bool follows) const {
  options.compile = options.skip_failed = false;
  options.ensemble = {};
  Model model = draft_.model;
  for (Declarations::Parameter& parameter : Declarations::edit(model).parameters)
    parameter.frozen = parameter.symbol != node_of(start_).symbol;
  Solver solver(model, options);
  std::optional<Objective> misfit;

  const std::size_t size = start_.size();
  const auto batch_of = [&](const std::vector<Passage>& passages, const std::vector<double>& states) {
    Batch batch = excerpt(model, own, passages, true);
    return batch.set(continues_, {passages[0].continues ? 1.0 : 0.0}).set(start_, states);
  };
  std::vector<double> starts(unknowns());
  for (int depth = 0;; ++depth) {
    std::vector<Passage> passages, instants;
    std::vector<int> items;
    std::vector<double> states;
    for (std::size_t member = 0; member < firsts_.size(); ++member) {
      const std::size_t number = firsts_[member] + depth;
      if (number >= passages_.size() || passages_[number].member != member || item(number + 1) == Tie::none)
        continue;
      const Passage& passage = passages_[number];
      const Timeline line = own.timeline(member);
      passages.push_back(follows ? passage : Passage{member, {line.span.start, line.span.start}, 0, 0});
      items.push_back(item(number + 1));
      for (std::size_t i = 0; i < size; ++i)
        states.push_back(depth > 0 ? starts[item(number) * size + i] : 0);
      int begin = passage.end;
      while (begin > passage.begin && line.time(begin - 1) == passage.span.end &&
             !line.precedes_events(begin - 1))
        --begin;
      instants.push_back({member, {passage.span.end, passage.span.end}, begin, passage.end, true});
    }
    if (passages.empty()) return starts;

    // A segment that fails hands on the last state that it gave.
    const Solution solution = solver.solve(parameters, batch_of(passages, states));
    for (std::size_t i = 0; i < passages.size(); ++i) {
      const std::span<const double> path = solution.states(i);
      for (std::size_t at = 0; at < path.size(); ++at) {
        if (std::isfinite(path[at])) states[i * size + at % size] = path[at];
      }
    }
    const Batch at_ends = batch_of(instants, states);
    if (misfit) {
      misfit->set_batch(at_ends);
    } else {
      misfit.emplace(model, at_ends, observed_, options);
    }
    states = train(*misfit, Lbfgs{}, {.iterations = 30, .start = parameters}).batch.values(start_);
    for (std::size_t i = 0; i < items.size(); ++i)
      std::copy_n(&states[i * size], size, &starts[items[i] * size]);
  }
}

}  // namespace costate::detail
