#include "solvers/drivers/prepared_model.hpp"

#include "src/base/fail.hpp"
#include "src/graph/routine.hpp"
#include "src/model/declarations.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

/// With no states nothing is stiff, and an implicit method would have no matrix. On a GPU, BiCGStab is the
/// automatic choice.
Options suited_to(const Model& model, Options options) {
  if (Declarations::of(model).states.empty()) options.method = Method::tsit5;
  if (options.linear_solver == LinearSolver::bicgstab) options.linear_solver = LinearSolver::automatic;
  return options;
}

bool allows_resident(const System& system, const Options& options) {
  const auto is_free = [](Device device) {
    return device.is_cpu() || !gpu_driver().limits_of(device.index()).is_callers;
  };
  return options.resident ? *options.resident
                          : !has_users_calls(*system.graph) && std::ranges::all_of(system.devices, is_free);
}

/// BDF keeps its factors over many steps, and so gains on a large model if they are costly. It must start
/// again at each stop, evaluates a network as often as esdirk does, and gains nothing at a loose tolerance.
bool may_gain_from_bdf(const PreparedModel& prepared) {
  constexpr int least_states = 200;
  const System& system = prepared.system;
  const Stepping& stepping = system.stepping;
  const bool is_smooth =
      !system.events.any() && !stepping.one_sided() && !system.features.any() && !system.has_roots();
  return stepping.kind == Method::automatic && system.coupled_rows >= least_states && stepping.rtol <= 1e-5 &&
         stepping.rtol >= 1e-11 && is_smooth && prepared.is_cheap_to_repeat && first_step_row(system) < 0;
}

Signature at_start(const System& system, const std::vector<Expr>& values) {
  return {.inputs = {{system.time}, system.state, system.context, {system.sizes.end}}, .outputs = {values}};
}

}  // namespace

Stepping PreparedModel::stepping(std::vector<double> atol) const {
  Stepping result = system.stepping;
  result.atol = std::move(atol);
  result.most_lanes = compilation.most_lanes;
  result.fewest_lanes = compilation.fewest_lanes;
  result.model_rows = system.coupled_rows;
  return result;
}

ForwardPass::Equations PreparedModel::equations() const {
  return {function(system.rhs), {}, stepping(system.stepping.atol), function(system.residual)};
}

NewtonMatrix& PreparedModel::newton_of_rates() {
  if (!system.has_constraints()) return newton();
  return matrix_of_rates ? *matrix_of_rates
                         : matrix_of_rates.emplace(StageEquations::of_rates(system, workspace), options);
}

PreparedModel::PreparedModel(const Model& model, const BatchData& batch, const Loss& loss,
                             const Options& options)
    : options(suited_to(model, options)),
      system(model, batch, loss, this->options),
      workspace(Declarations::of(model).layout(), allows_resident(system, this->options)),
      compilation(plan_compilation(system, this->options)),
      calls_routines(has_users_calls(*system.graph)),
      planner(system, workspace),
      initial(*system.graph, function(system.initial), workspace),
      sizes(*system.graph, at_start(system, system.sizes.values), workspace),
      sizes_of_rows(*system.graph, at_start(system, system.sizes.of_rows), workspace),
      pass(*this, equations()) {
  workspace.compiles = compilation.compiles;
}

LoadedBatch PreparedModel::load(std::string_view where, const Parameters& parameters,
                                const std::shared_ptr<const BatchData>& batch) {
  system.check(*batch);
  workspace.load(where, parameters);
  return {BatchData::on_host(batch), planner.plan(batch)};
}

void PreparedModel::begin_timelines(const LoadedBatch& loaded, MemberRange range, bool dense) {
  const BatchData& batch = *loaded.batch;
  const std::size_t members = range.count, first_output = batch.first_observation(range.first);
  run.batch = loaded.batch;
  run.schedule = loaded.schedule;
  run.first_member = range.first;
  run.stiff_method = Method::esdirk;
  run.timelines.resize(members);
  run.starts.resize(members);
  run.ends.resize(members);
  run.outcomes.resize(members);
  for (std::size_t member = 0; member < members; ++member) {
    run.timelines[member] = batch.timeline(range.first + member);
    run.timelines[member].first -= first_output;
    run.starts[member] = run.timelines[member].span.start;
    run.ends[member] = run.timelines[member].span.end;
  }
  if (!dense) {
    run.trajectory = nullptr;
  } else if (run.trajectory.use_count() != 1) {  // A solution may still hold the last one.
    run.trajectory = std::make_shared<Trajectory>();
  }
}

void PreparedModel::begin(const LoadedBatch& loaded, MemberRange range, bool dense, bool moves_end) {
  const BatchData& batch = *loaded.batch;
  const std::size_t members = range.count;
  workspace.side_by_side =
      std::cmp_greater_equal(batch.count, compilation.fewest_lanes) && compilation.most_lanes > 1;
  begin_timelines(loaded, range, dense);
  load_members(system, batch, range.first, members, run.given, run.context);
  run.sizes.clear();
  for (std::size_t member = 0; member < members; ++member) {
    for (int i = 0; i < system.events.input_rows; ++i)
      run.given[(system.events.first_input_row + i) * members + member] =
          run.schedule->of(range.first + member)[i];
  }
  run.initial.resize(run.given.size());
  run.outputs.resize(run.observations() * system.rows);
  run.end_slopes.assign(options.by_initial || moves_end ? run.given.size() : 0, 0);
  initial.run(run.members(), {run.starts.data(), run.given.data(), run.context.data()}, {run.initial.data()});
  if (system.features.any()) find_sizes();
}

// Whatever BDF fails at, esdirk is given too.
void PreparedModel::solve(bool plain) {
  ForwardPass::Task task = run.task(run.initial.data(), system.rows);
  if (gpu_pass.run(task)) return;
  task.allows_bdf = plain && task.end_slopes == nullptr && may_gain_from_bdf(*this);
  pass.run(task);
  if (pass.integrator().jobs.bdf.empty()) return;
  if (std::ranges::any_of(run.outcomes,
                          [](const Outcome& outcome) { return outcome.stiff && !outcome.ok(); }))
    return solve(false);
  if (pass.integrator().has_ended_with_bdf()) run.stiff_method = Method::bdf;
}

void PreparedModel::find_sizes() {
  if (!run.sizes.empty() || system.sizes.leaves.empty()) return;
  std::vector<double> found(rows_of(system.sizes.leaves) * run.starts.size());
  sizes.run(run.members(), {run.starts.data(), run.initial.data(), run.context.data(), run.ends.data()},
            {found.data()});
  run.sizes = std::move(found);
}

std::vector<double> PreparedModel::context_with_sizes(std::span<const double> factors) {
  find_sizes();
  std::vector<double> both = run.context;
  for (std::size_t i = 0; i < run.sizes.size(); ++i)
    both.push_back(run.sizes[i] * factors[i / run.members()]);
  return both;
}

std::vector<double> PreparedModel::row_sizes() {
  std::vector<double> found(run.initial.size());
  sizes_of_rows.run(run.members(),
                    {run.starts.data(), run.initial.data(), run.context.data(), run.ends.data()},
                    {found.data()});
  return found;
}

std::vector<double> PreparedModel::start_slopes() {
  const Stepping& sides = system.stepping;
  std::vector<double> t, result(run.initial.size());
  for (const Timeline& line : run.timelines) {
    const auto [start, end] = line.span;
    const Span interior = sides.interior(start, sides.next_breakpoint(start, end));
    t.push_back(std::clamp(start, interior.start, interior.end));
  }
  pass.rhs().run(run.members(), {t.data(), run.initial.data(), run.context.data()}, {result.data()});
  std::fill(result.begin() + std::ssize(t) * system.live_rows, result.end(), 0);
  return result;
}

std::shared_ptr<ResultData> PreparedModel::report() const {
  auto record = std::make_shared<ResultData>();
  record->batch = run.batch;
  record->symbols = system.symbols;
  record->outcomes = run.outcomes;
  record->choices = {.seed = options.seed,
                     .devices = system.devices,
                     .backend = compilation.is_whole ? Backend::kernel : Backend::interpreter,
                     .note = compilation.note};
  describe_method(*record);
  return record;
}

void PreparedModel::describe_method(ResultData& record) const {
  const Totals totals = record.totals();
  Choices& choices = record.choices;
  choices.method = totals.stiff > 0 ? run.stiff_method : system.stepping.first_method();
  if (totals.stats.factorisations + totals.derivative_stats.factorisations > 0)
    choices.linear_solver = record.resident || !matrix ? LinearSolver::dense : matrix->kind();
}

std::shared_ptr<ResultData> PreparedModel::solution() const {
  std::shared_ptr<ResultData> record = report();
  const std::size_t states = written_rows();
  record->states =
      detail::uninitialised(run.outputs.size() / system.rows * states, Precision::f64, Device::cpu());
  auto* to = static_cast<double*>(record->states.data());
  for (auto row = run.outputs.begin(); row != run.outputs.end(); row += system.rows)
    to = std::copy_n(row, states, to);
  for (int member = 0; member < run.members(); ++member) {
    const Timeline& line = run.timelines[member];
    for (int slot = 0; run.outcomes[member].stopped && !writes_all_rows && slot < line.count; ++slot) {
      if (line.is_beyond_stop(slot, run.outcomes[member]))
        std::fill_n(static_cast<double*>(record->states.data()) + (line.first + slot) * states, states, NAN);
    }
  }
  if (options.dense_output) record->trajectory = run.trajectory;
  return record;
}

}  // namespace costate::detail
