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
  if (!options.states.is_automatic()) require_usable(options.states);
  if (ensemble.devices.empty()) return;
  for (const Device device : ensemble.devices) {
    if (std::ranges::count(ensemble.devices, device) > 1)
      fail("Ensemble::devices names {} twice", device.name());
    if (device.is_cpu() && ensemble.devices.size() > 1)
      fail("Ensemble::devices takes GPUs, or the CPU alone, but not both");
    require_usable(device);
  }
  if (const std::string obstacle = obstacle_to_ensemble(options); !obstacle.empty()) fail("{}", obstacle);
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

bool Engine::has_unasked_kernel(Job job) {
  if (prepared().options.sensitivity == Sensitivity::automatic)
    prepared().sensitivity = Sensitivity::discrete;
  return gpus_.refusal(job).empty();
}

bool Engine::plan(Job job, const BatchData& batch) {
  holds_tape_ = is_one_kernel_ = false;
  place_states({});
  if (has_gradient(job)) choice_.choose(job, batch, [&] { return has_kernel(job); });
  if (has_kernel(job)) return true;
  is_one_kernel_ = suits_one_kernel(prepared(), job, batch.count) && has_unasked_kernel(job);
  if (is_one_kernel_) return true;
  place_states(choose_states(prepared(), job, batch.count));
  return false;
}

void Engine::place_states(StateChoice choice) {
  PreparedModel& own = prepared();
  states_ = std::move(choice);
  own.passes_run_on_gpu = states_.is_forward_mode;
  if (states_.device.is_cpu()) return;
  if (!own.gpu) own.gpu.emplace(states_.device, own.workspace.values(), own.options.gpu_bytes);
  own.gpu->is_implicit = own.system.stepping.is_implicit();
  own.gpu->refusal = own.gpu->is_implicit ? newton_pattern(own).obstacle : "";
  if (!own.gpu->refusal.empty()) return place_states({Device::cpu(), own.gpu->refusal});
  if (states_.has_own_back_end() && !gpu_states_) gpu_states_.emplace(own);
}

template <class Call>
std::shared_ptr<ResultData> Engine::with_states_on_gpu(const Request& request, const Call& call) {
  if (!states_.has_own_back_end()) return nullptr;
  std::shared_ptr<ResultData> record;
  while (!record && prepared().gpu->refusal.empty()) record = std::invoke(call, *gpu_states_, request);
  if (!record) place_states({Device::cpu(), prepared().gpu->refusal});
  return record;
}

std::shared_ptr<ResultData> Engine::run(const Request& request) {
  std::shared_ptr<ResultData> record;
  while (!record && plan(request.job, *request.batch)) record = gpus_.run(request);
  if (!record) record = with_states_on_gpu(request, &GpuRunner::run);
  if (!record) record = host_.run(request);
  if (has_loss(request.job)) add_penalty(request, *record);
  if (request.job == Job::jacobian) record->choices.sensitivity = Sensitivity::forward;
  return described(std::move(record));
}

std::shared_ptr<ResultData> Engine::record(const Request& request) {
  const BatchData& batch = *request.batch;
  if (plan(Job::pullback, batch) ||
      (states_.has_own_back_end() && !gpu_states_->is_one_chunk(Job::pullback, batch)))
    return run(request);
  std::shared_ptr<ResultData> record = with_states_on_gpu(request, &GpuRunner::record);
  if (!record) {
    if (!host_.is_one_part(Job::pullback, batch.count)) return run(request);
    worker_.record(request, prepared().load(request.where, request.parameters, request.batch),
                   {0, batch.count});
    record = prepared().solution();
  }
  holds_tape_ = true;
  return described(std::move(record));
}

std::shared_ptr<ResultData> Engine::pull(const Buffer& cotangents) {
  std::shared_ptr<ResultData> record =
      states_.has_own_back_end() ? gpu_states_->pull(cotangents) : worker_.pull(cotangents);
  return record ? described(std::move(record)) : nullptr;
}

PreparedModel& Engine::solved(const Request& request) {
  if (states_.has_own_back_end()) gpu_states_->bring_run_to_host(request);
  return prepared();
}

Jacobian Engine::jvp(const Request& request, const Direction& direction) {
  PreparedModel& own = prepared();
  const bool moves_end = direction.start != 0 || direction.end != 0;
  holds_tape_ = is_one_kernel_ = false;
  place_states({});
  if (is_on_gpus(own.options.ensemble) && !own.options.by_initial &&
      (!direction.initial.empty() || moves_end)) {
    refusal_ = "a kernel moves the initial states and the span only with Options::by_initial";
  } else if (has_kernel(Job::jacobian)) {
    return times_direction(jacobian_of(own, run(request)), request.parameters, direction);
  }
  place_states(choose_states(own, Job::jacobian, request.batch->count));
  own.begin(request.where, request.parameters, request.batch, own.options.dense_output, moves_end);
  own.solve();
  const std::shared_ptr<ResultData> record = own.solution();
  Jacobian column = worker_.jacobians.along(direction, record);
  described(record);
  return column;
}

std::shared_ptr<ResultData> Engine::described(std::shared_ptr<ResultData> record) const {
  const PreparedModel& own = worker_.prepared;
  Choices& choices = record->choices;
  const std::string& obstacle = states_.is_forward_mode ? own.gpu->refusal : states_.obstacle;
  const bool on_host = states_.device.is_cpu() || !obstacle.empty();
  if (!on_host) {
    choices.states = states_.device;
    choices.backend = Backend::interpreter;
    choices.note.clear();
    if (own.gpu->is_implicit) choices.linear_solver = LinearSolver::bicgstab;
    if (std::ranges::count(choices.devices, states_.device) == 0) choices.devices.push_back(states_.device);
  }
  if (!obstacle.empty()) choices.note = "the states stayed on the host, because " + obstacle;
  if (!refusal_.empty())
    choices.note = (on_host ? "solved on the host, because " : "solved stage by stage, because ") + refusal_;
  choices.reason = device_reason;
  if (record->has_gradient)
    choices.sensitivity = states_.has_own_back_end() && own.options.sensitivity == Sensitivity::automatic
                              ? Sensitivity::discrete
                              : own.sensitivity;
  if (record->has_gradient && !choice_.reason().empty()) {
    choices.reason += device_reason.empty() ? "" : "\n";
    choices.reason +=
        on_host && !is_one_kernel_
            ? choice_.reason()
            : "Sensitivity::automatic chose discrete, with the states on " + choices.states.name() + ".";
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
