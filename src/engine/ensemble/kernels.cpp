#include "src/engine/ensemble/kernels.hpp"

#include <algorithm>
#include <cmath>

#include "sensitivity/common/mode.hpp"
#include "sensitivity/forward/jacobian.hpp"
#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

/// Fewer would leave too many lanes idle.
constexpr std::size_t fewest_packed_members = 16;

void check(const Options& options, const Stepping& stepping) {
  const Ensemble& ensemble = options.ensemble;
  if (options.threads < 1) fail("Options::threads is {}; it must be at least 1", options.threads);
  if (options.threads > 1 && options.preconditioner)
    fail("a preconditioner keeps its work from call to call, so it needs Options::threads to be 1");
  if (ensemble.tape_steps < 1) fail("Ensemble::tape_steps is {}; it must be at least 1", ensemble.tape_steps);
  if (ensemble.threads < 0) fail("Ensemble::threads is {}; it must not be negative", ensemble.threads);
  if (ensemble.devices.empty()) return;
  for (const Device device : ensemble.devices) {
    if (std::ranges::count(ensemble.devices, device) > 1)
      fail("Ensemble::devices names {} twice", device.name());
    if (device.is_cpu() && ensemble.devices.size() > 1)
      fail("Ensemble::devices takes GPUs, or the CPU alone, but not both");
    require_usable(device);
  }
  if (options.sensitivity == Sensitivity::interpolating)
    fail("an ensemble has no interpolating adjoint; use Sensitivity::discrete");
  if (!stepping.is_runge_kutta())
    fail("{} does not run in an ensemble; use {}", name(options.method),
         options.method == Method::bdf ? "esdirk" : "tsit5");
  if (options.preconditioner ||
      (options.linear_solver != LinearSolver::automatic && options.linear_solver != LinearSolver::dense))
    fail("an ensemble solves with dense LU; leave Options::linear_solver and preconditioner alone");
  if (options.dense_output)
    fail("an ensemble keeps no dense output; ask for more times, or leave Options::ensemble empty");
  if (ensemble.precision == Precision::f32) stepping.check_precision(Precision::f32, "a float ensemble");
}

void check_shared_memory(const KernelPlan& plan, const Ensemble& ensemble) {
  for (const Device device : ensemble.devices) {
    if (device.is_cpu()) continue;
    if (const std::size_t most = gpu_driver().limits_of(device.index()).shared_bytes;
        plan.shared_bytes > most)
      throw TooLarge(fmt::format("its kernel needs {} bytes of shared memory, and {} has {}",
                                 plan.shared_bytes, device.name(), most));
  }
}

}  // namespace

std::vector<std::size_t> direction_columns(const PreparedModel& prepared) {
  std::vector<std::size_t> columns = shared_directions(prepared.system);
  const std::vector<std::size_t> of_rows =
      columns_of_rows(prepared.system, prepared.workspace.values().size());
  for (const int row : prepared.differentiated_rows()) columns.push_back(of_rows[row]);
  return columns;
}

Kernels::Kernels(PreparedModel& prepared) : prepared_(prepared), ensemble_(prepared.options.ensemble) {
  const Options& options = prepared.options;
  check(options, prepared.system.stepping);
  if (ensemble_.devices.empty() && options.compile && prepared.system.devices.size() == 1 &&
      !options.dense_output && options.sensitivity != Sensitivity::interpolating &&
      prepared.system.stepping.is_runge_kutta() && options.linear_solver <= LinearSolver::dense &&
      !options.preconditioner) {
    ensemble_ = {.devices = {Device::cpu()}, .threads = options.threads};
  }
}

bool Kernels::serves(KernelJob job, std::size_t members) {
  many_ = members >= fewest_packed_members && !has_gpu(ensemble_);
  if (job >= KernelJob::gradient && prepared_.sensitivity == Sensitivity::interpolating) return false;
  Slot& own = slot(job);
  if (!own.tried && !ensemble_.devices.empty()) {
    try {
      KernelPlan plan = plan_kernel(prepared_, job, many_);
      check_shared_memory(plan, ensemble_);
      own.probes = plan.probes;
      own.runner.emplace(std::move(plan), ensemble_, prepared_.stepping(prepared_.system.stepping.atol),
                         prepared_.workspace);
    } catch (const TooLarge& error) {
      own.refusal = error.what();
    } catch (const OutOfMemory&) {  // It may pass, and must not choose the back end.
      throw;
    } catch (const Error& error) {
      if (!ensemble_.devices[0].is_cpu()) throw;
      own.refusal = error.what();
    }
    own.tried = true;
  }
  prepared_.note = own.refusal.empty() ? "" : "solved stage by stage, because " + own.refusal;
  return own.runner.has_value();
}

std::shared_ptr<ResultData> Kernels::run(KernelJob job, std::string_view where, const Parameters& parameters,
                                         const std::shared_ptr<const BatchData>& batch,
                                         const std::shared_ptr<const Buffer>& cotangents) {
  const Options& options = prepared_.options;
  prepared_.system.check(*batch);
  prepared_.workspace.load(where, parameters);
  EnsembleOutput output = slot(job).runner->run(batch, cotangents, prepared_.planner.plan(batch),
                                                parameters.values(), options.skip_failed);

  auto record = std::make_shared<ResultData>();
  record->batch = batch;
  record->symbols = prepared_.system.symbols;
  record->choices = {options.method,      {},
                     slot(job).probes,    options.seed,
                     ensemble_.devices,   Backend::kernel,
                     ensemble_.precision, output.threads,
                     output.chunks};
  record->choices.reason = prepared_.device_reason;
  if (job == KernelJob::jacobian) record->choices.sensitivity = Sensitivity::forward;
  if (job >= KernelJob::gradient) prepared_.describe_sensitivity(*record);
  record->states = std::move(output.states);
  record->resident = std::move(output.members);
  prepared_.describe_method(*record);
  record->loss = output.sums[ensemble::total_loss];
  record->skips_failed = options.skip_failed && job >= KernelJob::loss;
  tangents_ = std::move(output.tangents);
  if (job < KernelJob::gradient) return record;

  record->has_gradient = true;
  record->by_initial = options.by_initial;
  Parameters gradient = Vectors::zeros_like(parameters);
  record->set_gradient(std::move(gradient.set(std::span(output.sums).subspan(ensemble::totals))));
  return record;
}

std::vector<double> Kernels::take_tangents() { return std::exchange(tangents_, {}).values(); }

Jacobian Kernels::jacobian(std::string_view where, const Parameters& parameters,
                           const std::shared_ptr<const BatchData>& batch) {
  const System& system = prepared_.system;
  const std::shared_ptr<ResultData> record = run(KernelJob::jacobian, where, parameters, batch);
  const std::vector<double> tangents = take_tangents();
  record->fetched();
  record->resident.reset();

  std::vector<std::size_t> columns = direction_columns(prepared_);
  Jacobian jacobian{{}, parameters.size(), {}};
  if (prepared_.options.by_initial) {
    jacobian.columns += system.symbols->states + 2;
    columns.insert(columns.end(), {jacobian.columns - 2, jacobian.columns - 1});
  }
  jacobian.values.resize(record->states.size() * jacobian.columns);
  for (std::size_t i = 0; i < tangents.size(); ++i)
    jacobian.values[i / columns.size() * jacobian.columns + columns[i % columns.size()]] = tangents[i];
  return finish_jacobian(std::move(jacobian), record);
}

}  // namespace costate::detail
