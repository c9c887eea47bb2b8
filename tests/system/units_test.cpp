// No default assumes a unit: a random model gives the same loss and gradient with each state, each parameter
// and time measured in a unit from 1e-12 to 1e12.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "src/base/random.hpp"
#include "src/graph/build.hpp"
#include "src/model/batch_data.hpp"
#include "src/model/declarations.hpp"
#include "tests/support/random_model_reference.hpp"
#include "tests/support/seeds.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using detail::BatchData;
using detail::Declarations;
using Numbers = std::vector<double>;

Numbers times(Numbers values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

/// A random model in which each of those symbols has its old value times a factor.
class Rewritten {
 public:
  Rewritten(const RandomModel& random, std::uint64_t seed) : model(random.model), draws_(seed, "units") {
    Declarations& declared = Declarations::edit(model);
    const double clock = draw(declared.time);
    for (Declarations::Parameter& block : declared.parameters) {
      const double factor = block.place < 0 ? 1 : draw(leaf_of(declared, block));
      block.values = std::make_shared<Numbers>(times(*block.values, factor));
      columns_.insert(columns_.end(), block.values->size(), factor);
    }
    Numbers values = random.parameters(0).values();
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= columns_[i];
    parameters = model.parameters().set(values);
    for (const Declarations::State& state : declared.states)
      columns_.insert(columns_.end(), state.symbol.size(), draw(state.symbol));
    columns_.insert(columns_.end(), 2, clock);

    rewrite_model(declared, clock);
    loss = {old(random.loss.observed), old(random.loss.integral) / clock, old(random.loss.penalty),
            old(random.loss.final)};
    batch = rewritten(*BatchData::of(random.batch(0)), clock);
  }

  /// Takes what RandomModel::entries gives back to the old units.
  Numbers in_old_units(Numbers gradient) const {
    for (std::size_t i = 0; i < gradient.size(); ++i) gradient[i] *= columns_[i % columns_.size()];
    return gradient;
  }

  Model model;
  Parameters parameters;
  Loss loss;
  Batch batch{0.0};

 private:
  static Expr leaf_of(const Declarations& declared, const Declarations::Parameter& block) {
    for (detail::Id id = 0;; ++id) {
      if (declared.parameter_of((*declared.graph)[id]) == &block) return declared.graph->expr(id);
    }
  }

  double draw(const Expr& symbol) {
    const double factor = factors_[detail::id_of(symbol)] = std::pow(10, 24 * draws_.uniform() - 12);
    symbols_.push_back(symbol);
    old_values_.push_back(symbol / factor);
    return factor;
  }
  double factor_of(const Expr& symbol) const {
    const auto found = factors_.find(detail::id_of(symbol));
    return found != factors_.end() ? found->second : 1;
  }
  /// What an expression was, in terms of the new symbols.
  Expr old(const Expr& value) const { return detail::substitute({&value, 1}, symbols_, old_values_)[0]; }

  void rewrite_model(Declarations& declared, double clock) const {
    for (Declarations::State& state : declared.states) {
      state.initial = factor_of(state.symbol) * old(state.initial);
      state.derivative = factor_of(state.symbol) / clock * old(*state.derivative);
    }
    for (Declarations::Input& input : declared.inputs) {
      input.series.times = times(input.series.times, clock);
      if (input.values) input.values = old(*input.values);
    }
    for (Declarations::Event& event : declared.events) {
      event.times = times(event.times, clock);
      if (event.moving_times) event.moving_times = clock * old(*event.moving_times);
      if (event.crossing) event.crossing->value = old(event.crossing->value);
      for (Assignment& change : event.assignments)
        change.value = factor_of(change.target) * old(change.value);
    }
  }

  Batch rewritten(BatchData members, double clock) const {
    members.times = times(members.times, clock);
    members.starts = times(members.starts, clock);
    for (BatchData::Column& column : members.columns)
      column.values = std::make_shared<Buffer>(times(column.values->values(), factor_of(column.symbol)));
    for (BatchData::Schedule& schedule : members.schedules) {
      std::vector<Series> lists = *schedule.lists;
      for (Series& series : lists) series.times = times(series.times, clock);
      schedule.lists = std::make_shared<std::vector<Series>>(lists);
    }
    return BatchData::as_batch(members);
  }

  detail::Random draws_;
  std::map<detail::Id, double> factors_;
  std::vector<Expr> symbols_, old_values_;
  Numbers columns_;
};

void expect_same_in_other_units(std::uint64_t seed, Options options) {
  const RandomModel random(seed, Device::cpu());
  SCOPED_TRACE(
      fmt::format("seed {}, {}: {}", seed, name(options.sensitivity), fmt::join(random.traits, ", ")));
  const Rewritten other(random, seed);
  options.by_initial = random.by_initial;
  options.skip_beyond_stop = true;
  const Evaluation after =
      Objective(other.model, other.batch, other.loss, options).evaluate(other.parameters);
  options.compile = false;
  const Evaluation before =
      Objective(random.model, random.batch(0), random.loss, options).evaluate(random.parameters(0));
  ASSERT_TRUE(before.ok() && after.ok()) << before.report() << after.report();
  EXPECT_LT(distance(after.loss(), before.loss()), 100 * options.rtol);
  EXPECT_LT(distance(other.in_old_units(random.entries(after)), random.entries(before)), 100 * options.rtol);
}

TEST(Units, ChangeNoDefaultLossOrGradient) {
  for (const std::uint64_t seed : seeds(200)) {
    for (const Sensitivity mode : Settings().sensitivities)
      expect_same_in_other_units(seed, {.sensitivity = mode, .compile = false});
  }
}

using CompiledUnits = EachTarget;
INSTANTIATE_TEST_SUITE_P(Kernel, CompiledUnits, testing::Values(Target::cpu), EachTarget::label);

TEST_P(CompiledUnits, ChangeNoDefaultLossOrGradient) {
  for (const std::uint64_t seed : seeds(200)) {
    if (seed % 50 == 0) expect_same_in_other_units(seed, {});
  }
}

}  // namespace
}  // namespace costate::test
