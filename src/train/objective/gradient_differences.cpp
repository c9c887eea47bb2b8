#include "src/train/objective/gradient_differences.hpp"

#include "solvers/output/result_data.hpp"
#include "src/engine/error_estimate.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

using Values = std::vector<double>;

/// The longest relative step, and the relative error that it and the tolerances leave.
constexpr double relative_step = 4e-3, uncertainty = 5e-5;
/// Each takes a quarter of the step before.
constexpr int most_tries = 4;

/// Turns the gradient `ahead`, which nobody else has, into the difference quotient.
void subtract(const ResultData& ahead, const ResultData& behind, double width) {
  auto& result = const_cast<ResultData&>(ahead.fetched());
  Vectors::combine(-1 / width, behind.fetched().gradient, 1 / width, result.gradient);
  for (std::size_t i = 0; i < result.by_given.size(); ++i)
    result.by_given[i] = (result.by_given[i] - behind.by_given[i]) / width;
  for (std::size_t i = 0; i < result.by_span.size(); ++i) {
    result.by_span[i] = {(result.by_span[i].start - behind.by_span[i].start) / width,
                         (result.by_span[i].end - behind.by_span[i].end) / width};
  }
  result.resident.reset();
  if (result.spread && result.spread->own) subtract(*result.spread->own, *behind.spread->own, width);
}

}  // namespace

bool GradientDifferences::are_needed(const Result& product) {
  const ResultData& record = *Results::record(product);
  const Totals totals = record.totals();
  if (!product.ok() || totals.failed > 0) return true;
  return record.symbols->times_move && totals.stats.events > 0 &&
         (totals.stiff > 0 || totals.stats.factorisations > 0 || record.choices.method == Method::esdirk);
}

GradientDifferences::GradientDifferences(const Model& model, const Batch& batch, const Loss& loss,
                                         const Options& options, const Ranks& ranks)
    : objective_(in_double(model), batch, loss, much_tighter(options), ranks),
      own_(Unknowns(objective_).own()) {}

Gradient GradientDifferences::confirmed(const Gradient& exact, const Parameters& parameters,
                                        const Batch& batch, const Parameters& direction, const Batch* own) {
  // The lists of entries have the shared parameters, and then the members' own.
  const Declarations& model = Declarations::of(objective_.model());
  Values sizes, along = direction.values();
  for (std::size_t block = 0; block < model.parameters.size(); ++block) {
    for (const double value : Vectors::read(parameters, block)) {
      if (model.parameters[block].frozen) along[sizes.size()] = 0;
      sizes.push_back(size_of(model.parameters[block], value));
    }
  }
  for (const Tie& tie : own_) {
    for (const double value : batch.values(tie.symbol))
      sizes.push_back(size_of(*model.parameter_of(node_of(tie.symbol)), value));
    if (own != nullptr) std::ranges::copy(own->values(tie.symbol), std::back_inserter(along));
  }
  double reach = 0;
  for (std::size_t i = 0; i < along.size(); ++i) reach = std::max(reach, std::abs(along[i]) / sizes[i]);
  if (reach == 0) return exact;

  const auto gradient_at = [&](double step) {
    Batch members = batch;
    std::size_t next = 0;
    const auto moved = [&](Values values) {
      for (double& value : values) value += next < along.size() ? step * along[next++] : 0;
      return values;
    };
    Parameters point = objective_.model().parameters();
    point.set(moved(parameters.values()));
    for (const Tie& tie : own_) members.set(tie.symbol, moved(batch.values(tie.symbol)));
    objective_.set_batch(members);
    return objective_.evaluate(point);
  };
  const auto quotient = [&](double step) -> std::optional<Gradient> {
    Evaluation ahead = gradient_at(step);
    const Evaluation behind = gradient_at(-step);
    if (!ahead.ok() || !behind.ok()) return std::nullopt;
    subtract(*Results::record(ahead), *Results::record(behind), 2 * step);
    return ahead;
  };
  const auto entries_of = [&](const Gradient& gradient) {
    Values entries = gradient.by_parameters().values();
    for (const Tie& tie : own_) {
      const Values rows = gradient.buffer(tie.symbol).values();
      for (std::size_t i = 0, size = tie.symbol.size(); i < rows.size(); ++i)
        entries.push_back(rows[i % size * batch.members() + i / size]);
    }
    return entries;
  };
  const auto distance = [&](const Gradient& a, const Gradient& b) {
    const Values x = entries_of(a), y = entries_of(b);
    double apart = 0, largest = 1e-300;
    for (std::size_t i = 0; i < x.size(); ++i) {
      apart = std::fmax(apart, std::abs(x[i] - y[i]) * sizes[i]);
      largest = std::fmax(largest, std::abs(y[i]) * sizes[i]);
    }
    return apart / largest;
  };

  double step = relative_step / reach;
  std::optional<Gradient> wide = quotient(step);
  for (int tries = 0; wide && tries < most_tries; ++tries) {
    const double apart = exact.ok() ? distance(exact, *wide) : relative_step;
    if (apart <= uncertainty) break;
    std::optional<Gradient> narrow = quotient(step /= 4);
    if (narrow && 4 * distance(*narrow, *wide) <= apart) {
      Parameters& product = const_cast<ResultData&>(*Results::record(*wide)).gradient;
      product = Vectors::zeros_like(parameters).set(product.values());  // In the caller's precision.
      return *wide;
    }
    wide = std::move(narrow);
  }
  return exact;
}

}  // namespace costate::detail
