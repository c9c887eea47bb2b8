#include <cmath>
#include <costate/predict.hpp>

#include "sensitivity/error_estimate.hpp"
#include "sensitivity/placement.hpp"
#include "sensitivity/row_solver.hpp"
#include "src/graph/declarations.hpp"
#include "src/train/observations.hpp"

namespace costate {

using detail::Observation;

namespace {

/// The outputs that the solve got to. The others have NaN for a state.
std::vector<Observation> reached(const detail::Simulator& simulator, const std::vector<Outcome>& outcomes) {
  const detail::Run& run = simulator.run;
  std::vector<Observation> list;
  for (int member = 0; member < run.members(); ++member) {
    const detail::Timeline& line = run.timelines[member];
    const detail::MemberOutputs outputs(run, member, outcomes[member]);
    for (int slot = 0; slot < line.count; ++slot) {
      if (!line.is_beyond_stop(slot, outcomes[member]) &&
          !std::isnan(run.outputs[(line.first + slot) * simulator.system.rows]))
        list.push_back(outputs.at(slot));
    }
  }
  return list;
}

}  // namespace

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

Prediction predict(const Model& model, const Parameters& parameters, const Batch& batch, const Expr& expr,
                   Options options) {
  detail::Declarations::of(model).check_own("predict", expr);
  options.compile = false;  // One solve would not repay it.
  const std::shared_ptr<const detail::Members> members = detail::Members::of(batch);
  const Loss loss{.observed = expr};
  const detail::Placement placed(model, loss, options, members->count);
  detail::RowSolver solver(placed.model, *members, loss, placed.options);
  detail::Simulator& simulator = solver.simulator;
  simulator.device_reason = placed.reason;
  const std::shared_ptr<detail::Record> record = solver.solve("predict", parameters, members);

  const detail::System& system = simulator.system;
  detail::Program program(
      *system.graph,
      {.inputs = {detail::ObservationLanes::leaves(system)}, .outputs = {{system.observed_entries}}},
      simulator.workspace);
  const std::vector<Observation> list = reached(simulator, record->outcomes);
  const std::size_t size = expr.size(), most = detail::most_lanes(system.rows + system.data_rows + size);
  std::vector<double> values(members->observations() * size, NAN), matrix(most * size);
  detail::ObservationLanes lanes;
  for (std::size_t first = 0; first < list.size(); first += most) {
    const std::size_t count = std::min(most, list.size() - first);
    program.run(static_cast<int>(count), {lanes.load(simulator, std::span(list).subspan(first, count))},
                {matrix.data()});
    for (std::size_t i = 0; i < size * count; ++i)
      values[list[first + i % count].index * size + i / count] = matrix[i];
  }
  record->states = Buffer(values);
  auto prediction = detail::Results::make<Prediction>(record);
  if (!options.check) return prediction;
  const Prediction tight =
      predict(detail::in_double(model), parameters, batch, expr, detail::much_tighter(options));
  detail::attach(prediction, detail::estimate_values(prediction, tight, size));
  return prediction;
}

}  // namespace costate
