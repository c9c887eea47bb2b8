#include "src/engine/engine.hpp"

#include <algorithm>

#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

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

}  // namespace

Engine::Engine(const Model& model, const BatchData& batch, const Loss& loss, const Options& options)
    : worker_(model, batch, loss, options), host_(worker_, model, loss) {
  check(prepared().options, prepared().system.stepping);
}

bool Engine::has_kernel(Job job) {
  refusal_.clear();
  if (!is_on_gpus(prepared().options.ensemble)) return false;
  refusal_ = gpus_.refusal(job);
  return refusal_.empty();
}

bool Engine::plan(Job job, const BatchData& batch) {
  holds_tape_ = false;
  if (has_gradient(job)) choice_.choose(job, batch, [&] { return has_kernel(job); });
  return has_kernel(job);
}

std::shared_ptr<ResultData> Engine::run(const Request& request) {
  const bool on_gpus = plan(request.job, *request.batch);
  std::shared_ptr<ResultData> record = on_gpus ? gpus_.run(request) : host_.run(request);
  if (has_loss(request.job)) add_penalty(request, *record);
  if (request.job == Job::jacobian) record->choices.sensitivity = Sensitivity::forward;
  return described(std::move(record));
}

std::shared_ptr<ResultData> Engine::record(const Request& request) {
  if (plan(Job::pullback, *request.batch) || !host_.is_one_part(Job::pullback, request.batch->count))
    return run(request);
  worker_.record(request, prepared().load(request.where, request.parameters, request.batch),
                 {0, request.batch->count});
  holds_tape_ = true;
  return described(prepared().solution());
}

std::shared_ptr<ResultData> Engine::pull(const Buffer& cotangents) {
  return described(worker_.pull(cotangents));
}

Jacobian Engine::jvp(const Request& request, const Direction& direction) {
  PreparedModel& own = prepared();
  const bool moves_end = direction.start != 0 || direction.end != 0;
  holds_tape_ = false;
  if (is_on_gpus(own.options.ensemble) && !own.options.by_initial &&
      (!direction.initial.empty() || moves_end)) {
    refusal_ = "a kernel moves the initial states and the span only with Options::by_initial";
  } else if (has_kernel(Job::jacobian)) {
    return times_direction(jacobian_of(own, run(request)), request.parameters, direction);
  }
  own.begin(request.where, request.parameters, request.batch, own.options.dense_output, moves_end);
  own.solve();
  return worker_.jacobians.along(direction, described(own.solution()));
}

std::shared_ptr<ResultData> Engine::described(std::shared_ptr<ResultData> record) const {
  const PreparedModel& own = worker_.prepared;
  Choices& choices = record->choices;
  if (!refusal_.empty()) choices.note = "solved on the host, because " + refusal_;
  choices.reason = device_reason;
  if (record->has_gradient) {
    choices.sensitivity = own.sensitivity;
    if (!choice_.reason().empty()) choices.reason += (device_reason.empty() ? "" : "\n") + choice_.reason();
  }
  // The host computes in double, and rounds only the results.
  if (const Ensemble& ensemble = own.options.ensemble;
      is_on_cpu(ensemble) && ensemble.precision == Precision::f32) {
    choices.precision = Precision::f32;
    if (!own.writes_all_rows) record->states = Buffer(record->host_states(), Precision::f32);
  }
  return record;
}

}  // namespace costate::detail
