#include "sensitivity/common/observations.hpp"

#include <cmath>

#include "sensitivity/common/mode.hpp"

namespace costate::detail {

MemberOutputs::MemberOutputs(const Run& run, int member, const Outcome& outcome)
    : line_(run.timelines[member]),
      outcome_(outcome),
      member_(member),
      last_(line_.count > 0 ? line_.slot(line_.count - 1) : -1),
      first_datum_(run.batch->first_datum(run.first_member + member)) {}

Observation MemberOutputs::at(int slot) const {
  const bool counts = slot != line_.closing && !line_.is_beyond_stop(slot, outcome_);
  const bool last = slot == last_, stopped = last && outcome_.stopped;
  return {
      member_, line_.first + slot, first_datum_ + slot, stopped ? outcome_.time : line_.times[slot],
      (counts ? 1U << mark_counts : 0) | (last ? 1U << mark_last : 0) | (stopped ? 1U << mark_stopped : 0)};
}

void list_observations(const PreparedModel& prepared, int member, Outcome& outcome,
                       std::vector<Observation>& list) {
  const bool observes = prepared.system.observes;
  const Timeline& line = prepared.run.timelines[member];
  for (int slot = 0; outcome.stopped && observes && !prepared.options.skip_beyond_stop && slot < line.count;
       ++slot) {
    if (line.is_beyond_stop(slot, outcome))
      merge(outcome, {.status = Status::beyond_stop, .time = outcome.time}, Pass::loss);
  }
  if (!outcome.ok()) return;
  const MemberOutputs outputs(prepared.run, member, outcome);
  std::size_t size = list.size();
  list.resize(size + line.count);
  for (int slot = 0; slot < line.count; ++slot) {
    const Observation& at = list[size] = outputs.at(slot);
    size += (observes && at.kind[mark_counts]) || at.kind[mark_last] ? 1 : 0;
  }
  list.resize(size);
}

std::vector<Observation> reached_outputs(const PreparedModel& prepared,
                                         const std::vector<Outcome>& outcomes) {
  const Run& run = prepared.run;
  std::vector<Observation> list;
  for (int member = 0; member < run.members(); ++member) {
    const Timeline& line = run.timelines[member];
    const MemberOutputs outputs(run, member, outcomes[member]);
    for (int slot = 0; slot < line.count; ++slot) {
      if (!line.is_beyond_stop(slot, outcomes[member]) &&
          !std::isnan(run.outputs[(line.first + slot) * prepared.system.rows]))
        list.push_back(outputs.at(slot));
    }
  }
  return list;
}

std::vector<Expr> ObservationLanes::leaves(const System& system) {
  return joined(joined(joined({system.time}, system.state), joined(system.context, system.data)),
                system.marks);
}

const double* ObservationLanes::load(const PreparedModel& prepared,
                                     std::span<const Observation> observations) {
  const System& system = prepared.system;
  const Run& run = prepared.run;
  const std::size_t rows = system.rows, members = run.members();
  matrix_.resize((1 + rows + system.context_rows + system.data_rows + marks) * observations.size());
  double* next = matrix_.data();
  const auto add = [&](auto entry) { next = std::ranges::transform(observations, next, entry).out; };
  add(&Observation::time);
  for (std::size_t row = 0; row < rows; ++row)
    add([&](const Observation& at) { return run.outputs[at.index * rows + row]; });
  for (int row = 0; row < system.context_rows; ++row)
    add([&](const Observation& at) { return run.context[row * members + at.member]; });
  for (const Symbols::Entry& entry : system.symbols->entries) {
    if (entry.kind != Symbols::Kind::data) continue;
    const auto* values = static_cast<const double*>(run.batch->columns[entry.column].values->data());
    for (std::size_t i = 0, size = entry.symbol.size(); i < size; ++i)
      add([&](const Observation& at) { return at.kind[mark_counts] ? values[at.datum * size + i] : NAN; });
  }
  for (int mark = 0; mark < marks; ++mark)
    add([&](const Observation& at) { return at.kind[mark] ? 1.0 : 0.0; });
  return matrix_.data();
}

void evaluate_at(PreparedModel& prepared, const Expr& expr, std::span<const Observation> observations,
                 const std::function<void(const Observation&, std::size_t entry, double value)>& take) {
  const System& system = prepared.system;
  Program program(*system.graph, {.inputs = {ObservationLanes::leaves(system)}, .outputs = {{expr}}},
                  prepared.workspace);
  const std::size_t size = expr.size(), most = most_lanes(system.rows + system.data_rows + size);
  std::vector<double> matrix(std::min(most, observations.size()) * size);
  ObservationLanes lanes;
  for (std::size_t first = 0; first < observations.size(); first += most) {
    const std::span<const Observation> some =
        observations.subspan(first, std::min(most, observations.size() - first));
    program.run(static_cast<int>(some.size()), {lanes.load(prepared, some)}, {matrix.data()});
    for (std::size_t lane = 0; lane < some.size(); ++lane)
      for (std::size_t entry = 0; entry < size; ++entry)
        take(some[lane], entry, matrix[entry * some.size() + lane]);
  }
}

}  // namespace costate::detail
