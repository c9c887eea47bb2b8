#include "solvers/simulator.hpp"

#include "src/graph/declarations.hpp"

namespace costate::detail {

Simulator::Simulator(const Model& model, const Members& batch, const Loss& loss, const Options& options)
    : options(options),
      system(model, batch, loss, options),
      workspace(Declarations::of(model).layout()),
      switches(system, workspace),
      initial(*system.graph, {.inputs = {system.state, system.context}, .outputs = {system.initial}},
              workspace),
      flow(*system.graph, {.inputs = {{system.time}, system.state, system.context}, .outputs = {system.rhs}},
           stepping(system.stepping.atol), workspace) {}

Stepping Simulator::stepping(std::vector<double> atol) const {
  Stepping result = system.stepping;
  result.atol = std::move(atol);
  result.one_sided = switches.any_in_time();
  if (switches.has_many_kinks())
    result.probe_weight = std::min(1.0, 1e3 * std::max(result.rtol, std::ranges::min(system.stepping.atol)));
  return result;
}

void Simulator::begin(std::string_view where, const Parameters& parameters,
                      std::shared_ptr<const Members> batch, bool dense) {
  system.check(*batch);
  workspace.load(where, parameters);
  batch = Members::on_host(std::move(batch));
  const std::size_t members = batch->count;
  run.timelines.resize(members);
  for (std::size_t member = 0; member < members; ++member) run.timelines[member] = batch->timeline(member);
  run.given.assign(system.rows * members, 0);
  run.context.resize(system.context_rows * members);
  for (const Symbols::Entry& entry : system.symbols->entries) {
    if (entry.column < 0 || entry.kind == Symbols::Kind::data) continue;
    std::vector<double>& matrix = entry.kind == Symbols::Kind::own_constant ? run.context : run.given;
    const std::size_t size = entry.symbol.size();
    for (std::size_t member = 0; member < members; ++member) {
      const double* values = batch->columns[entry.column].item(member, size);
      for (std::size_t i = 0; i < size; ++i) matrix[(entry.row + i) * members + member] = values[i];
    }
  }
  run.initial.resize(run.given.size());
  run.outputs.resize(batch->observations() * system.rows);
  run.outcomes.resize(members);
  run.batch = std::move(batch);
  if (!dense) {
    run.trajectory = nullptr;
  } else if (run.trajectory.use_count() != 1) {  // A solution may still hold the last one.
    run.trajectory = std::make_shared<Trajectory>();
  }
  initial.run(run.members(), {run.given.data(), run.context.data()}, {run.initial.data()});
}

std::vector<double> Simulator::slopes(bool at_end) {
  const Stepping sides = stepping({});
  const std::size_t members = run.members();
  std::vector<double> t(members), y = run.initial, result(y.size());
  for (std::size_t member = 0; member < members; ++member) {
    const Timeline& line = run.timelines[member];
    const auto [here, there] = at_end ? Span{line.span.end, line.span.start} : line.span;
    const Span interior = sides.interior(here, sides.next_breakpoint(here, there));
    t[member] = std::clamp(here, interior.start, interior.end);
    for (int row = 0; at_end && line.count > 0 && row < system.rows; ++row) {
      y[row * members + member] = run.outputs[(line.first + line.slot(line.count - 1)) * system.rows + row];
    }
  }
  flow.rhs().run(run.members(), {t.data(), y.data(), run.context.data()}, {result.data()});
  return result;
}

std::shared_ptr<Record> Simulator::report() const {
  auto record = std::make_shared<Record>();
  record->batch = run.batch;
  record->symbols = system.symbols;
  record->outcomes = run.outcomes;
  record->choices = {.method = options.method, .seed = options.seed, .devices = system.devices, .note = note};
  return record;
}

std::shared_ptr<Record> Simulator::solution() const {
  std::shared_ptr<Record> record = report();
  const int states = system.symbols->states;
  record->states = Buffer::uninitialized(run.batch->observations() * states, Precision::f64, Device::cpu());
  auto* to = static_cast<double*>(record->states.data());
  for (auto row = run.outputs.begin(); row != run.outputs.end(); row += system.rows)
    to = std::copy_n(row, states, to);
  if (options.dense) record->trajectory = run.trajectory;
  return record;
}

}  // namespace costate::detail
