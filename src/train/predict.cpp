#include <cmath>

#include "sensitivity/error_estimate.hpp"
#include "sensitivity/network_inputs.hpp"
#include "sensitivity/observations.hpp"
#include "src/device/guest.hpp"
#include "src/graph/declarations.hpp"
#include "src/train/predictor.hpp"

namespace costate {

std::vector<double> Prediction::values() const { return record().states.values(); }

std::vector<double> Prediction::values(std::size_t member) const {
  const detail::Members& batch = *record().batch;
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
      solver_(placed_.model, *Members::of(batch), {.observed = expr}, placed_.options) {
  solver_.simulator.device_reason = placed_.reason;
}

Prediction Predictor::operator()(const Parameters& parameters, const Batch& batch) {
  Simulator& simulator = solver_.simulator;
  const std::shared_ptr<Record> record = solver_.solve("predict", parameters, Members::of(batch));
  const Expr& expr = simulator.system.observed_entries;
  const std::size_t size = expr.size();
  std::vector<double> values(batch.outputs() * size, NAN);
  evaluate_at(simulator, expr, reached_outputs(simulator, record->outcomes),
              [&](const Observation& at, std::size_t entry, double value) {
                values[at.index * size + entry] = value;
              });
  record->states = Buffer(values);
  note_extrapolations(simulator, parameters, *record);
  return Results::make<Prediction>(record);
}

}  // namespace detail

Prediction predict(const Model& model, const Parameters& parameters, const Batch& batch, const Expr& expr,
                   Options options) {
  const detail::DefaultArithmetic arithmetic;
  detail::Declarations::of(model).check_own("predict", expr);
  Prediction prediction = detail::Predictor(model, batch, expr, options)(parameters, batch);
  if (!options.check) return prediction;
  const Prediction tight =
      predict(detail::in_double(model), parameters, batch, expr, detail::much_tighter(std::move(options)));
  detail::attach(prediction, detail::estimate_values(prediction, tight, expr.size()));
  return prediction;
}

}  // namespace costate
