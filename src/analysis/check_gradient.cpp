#include <algorithm>
#include <cmath>
#include <costate/compare.hpp>
#include <functional>
#include <numeric>

#include "src/analysis/check_routines.hpp"
#include "src/analysis/reference.hpp"
#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/base/random.hpp"
#include "src/model/batch_data.hpp"
#include "src/train/objective/objective_use.hpp"

namespace costate {
namespace {

using detail::Declarations;
using Values = std::vector<double>;

bool is_fixed(const Block& block, std::size_t entry) {
  return std::ranges::any_of(block.fixed,
                             [&](const auto& array) { return entry - array.first < array.second; });
}

/// Checks blocks of numbers, given how to get the loss for other values of them.
class Checker {
 public:
  using LossAt = std::function<Evaluation(const Values&)>;

  /// A small block is checked entry by entry, a large one along random directions.
  void check(const Declarations::Parameter& block, const Block& place, const Values& values,
             const Values& gradient, const LossAt& loss_at) {
    const std::string& name = block.name;
    const std::size_t size = values.size();
    const auto size_of = [&](std::size_t i) {
      return is_fixed(place, i) ? 0 : detail::size_of(block, values[i]);
    };
    for (std::size_t i = 0; size <= 8 && i < size; ++i) {
      if (is_fixed(place, i)) continue;
      Values direction(size);
      direction[i] = 1;
      add(size == 1 ? name : fmt::format("{}[{}]", name, i), values, gradient, direction, size_of(i),
          loss_at);
    }
    for (int draw = 1; size > 8 && draw <= 3; ++draw) {
      Values direction(size);
      for (std::size_t i = 0; i < size; ++i) direction[i] = size_of(i) * random_.near_one() / std::sqrt(size);
      add(fmt::format("{}, direction {}", name, draw), values, gradient, direction, 1, loss_at);
    }
  }

  GradientCheck result(double loss) {
    const double largest = detail::error_unit(largest_, loss);
    for (GradientCheck::Entry& entry : result_.entries)
      result_.error = std::max(result_.error, entry.error /= largest);
    return result_;
  }

 private:
  void add(std::string name, const Values& values, const Values& gradient, const Values& direction,
           double size, const LossAt& loss_at) {
    const auto loss = [&](double step) {
      Values moved = values;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += step * direction[i];
      const Evaluation evaluation = loss_at(moved);
      if (!evaluation.ok())
        detail::fail("check_gradient: after a small change of {}, {}", name, evaluation.failure());
      return evaluation.loss();
    };
    const double h = 1e-4 * size;
    const double reference = (8 * (loss(h) - loss(-h)) - (loss(2 * h) - loss(-2 * h))) / (12 * h);
    const double claimed = std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0);
    largest_ = std::max(largest_, size * std::abs(reference));
    result_.entries.push_back({std::move(name), claimed, reference, size * std::abs(claimed - reference)});
  }

  detail::Random random_{1};
  GradientCheck result_;
  double largest_ = 0;
};

/// Evaluates again, on the one thread whose calls can be sampled.
std::vector<std::string> suspects_of(const Objective& objective, const Parameters& parameters) {
  std::optional<detail::RoutineSamples> samples(std::in_place, *Declarations::of(objective.model()).graph);
  if (samples->routines.empty()) return {};
  Options options = objective.options();
  options.threads = 1;
  Objective(objective.model(), objective.batch(), objective.loss(), options, objective.ranks())
      .evaluate(parameters);
  const std::vector<detail::RoutineSamples::Calls> routines = std::move(samples->routines);
  samples.reset();
  return detail::wrong_derivatives(routines);
}

}  // namespace

GradientCheck check_gradient(Objective& objective, const Parameters& parameters) {
  const detail::ObjectiveUse use(objective);
  const Evaluation evaluation = objective.evaluate(parameters);
  const Parameters& gradient = evaluation.by_parameters();
  Objective reference(detail::in_double(transfer(objective.model(), Device::cpu())), objective.batch(),
                      objective.loss(), detail::tightened(objective.options(), evaluation),
                      objective.ranks());
  const Declarations& model = Declarations::of(reference.model());
  const Parameters base = detail::Vectors::placed("check_gradient", parameters, model.layout());
  const auto members = detail::BatchData::of(objective.batch());

  Checker checker;
  for (const Declarations::Parameter& block : model.parameters) {
    if (block.frozen) continue;
    const Block& place = base.blocks()[&block - model.parameters.data()];
    const auto own =
        std::ranges::find(members->columns, &block, [&](const detail::BatchData::Column& column) {
          return model.parameter_of(detail::node_of(column.symbol));
        });
    if (own == members->columns.end()) {
      checker.check(
          block, place, base.values(block.name), gradient.values(block.name),
          [&](const Values& moved) { return reference.value(Parameters(base).set(block.name, moved)); });
      continue;
    }
    Values by_own(own->values->size());
    const Values by_entry = evaluation.buffer(own->symbol).values();
    for (std::size_t i = 0; i < by_entry.size(); ++i) {
      const std::size_t at = i % members->count * own->symbol.size() + i / members->count;
      if (!std::isnan(by_entry[i])) by_own[at % by_own.size()] += by_entry[i];  // NaN if it was left out.
    }
    checker.check(block, place, own->values->values(), by_own, [&](const Values& moved) {
      reference.set_batch(Batch(objective.batch()).set(own->symbol, moved));
      return reference.value(base);
    });
    reference.set_batch(objective.batch());
  }
  GradientCheck result = checker.result(evaluation.loss());
  if (!result.ok(1e-5)) result.suspects = suspects_of(objective, parameters);
  return result;
}

std::string GradientCheck::report() const {
  const detail::DefaultArithmetic arithmetic;
  std::vector<Entry> sorted = entries;
  std::ranges::stable_sort(sorted, std::greater(), &Entry::error);
  std::string text =
      fmt::format("{:<24} {:>16} {:>18} {:>9}\n", "", "gradient", "finite difference", "error");
  for (const Entry& entry : sorted) {
    text += fmt::format("{:<24} {:>16.9g} {:>18.9g} {:>9.1e}\n", entry.name, entry.gradient, entry.reference,
                        entry.error);
  }
  for (const std::string& suspect : suspects) text += suspect + '\n';
  return text;
}

}  // namespace costate
