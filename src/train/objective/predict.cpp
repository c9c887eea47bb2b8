#include <cmath>

#include "sensitivity/common/observations.hpp"
#include "src/base/guest.hpp"
#include "src/engine/error_estimate.hpp"
#include "src/engine/network_inputs.hpp"
#include "src/model/declarations.hpp"
#include "src/model/draws.hpp"
#include "src/train/objective/predictor.hpp"

namespace costate {

std::vector<double> Prediction::values() const { return record().states.values(); }

std::vector<double> Prediction::values(std::size_t member) const {
  const detail::BatchData& batch = *record().batch;
  batch.check_member(member);
  const detail::Timeline line = batch.timeline(member);
  const std::span<const double> all = record().host_states();
  const std::size_t size = all.empty() ? 0 : all.size() / batch.observations();
  const std::span<const double> own = all.subspan(line.first * size, line.count * size);
  return {own.begin(), own.end()};
}

namespace detail {
namespace {

Options uncompiled(Options options) {
  options.compile = false;  // A few solves would not repay it.
  return options;
}

}  // namespace

Predictor::Predictor(const Model& model, const Batch& batch, const Expr& expr, const Options& options)
    : placed_(model, {.observed = expr}, uncompiled(options), batch.members()),
      solver_(placed_.model, *BatchData::of(batch), {.observed = expr}, placed_.options) {
  solver_.engine.device_reason = placed_.reason;
}

Prediction Predictor::operator()(const Parameters& parameters, const Batch& batch) {
  PreparedModel& prepared = solver_.prepared;
  const std::shared_ptr<ResultData> record = solver_.solve("predict", parameters, BatchData::of(batch));
  const Expr& expr = prepared.system.observed_entries;
  const std::size_t size = expr.size();
  std::vector<double> values(batch.outputs() * size, NAN);
  evaluate_at(prepared, expr, reached_outputs(prepared, record->outcomes),
              [&](const Observation& at, std::size_t entry, double value) {
                values[at.index * size + entry] = value;
              });
  record->states = Buffer(values);
  note_extrapolations(prepared, parameters, *record);
  return Results::make<Prediction>(record);
}

}  // namespace detail

Prediction predict(const Model& model, const Parameters& parameters, const Batch& batch, const Expr& expr,
                   Options options) {
  const detail::DefaultArithmetic arithmetic;
  detail::Declarations::of(model).check_own("predict", expr);
  const Batch whole = detail::with_noise(model, batch, options.seed);
  Prediction prediction = detail::Predictor(model, whole, expr, options)(parameters, whole);
  if (!options.check) return prediction;
  const Prediction tight =
      predict(detail::in_double(model), parameters, batch, expr, detail::much_tighter(std::move(options)));
  detail::attach(prediction, detail::estimate_values(prediction, tight, expr.size()));
  return prediction;
}

}  // namespace costate
