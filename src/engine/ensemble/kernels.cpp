#include "src/engine/ensemble/kernels.hpp"

#include <fmt/core.h>

namespace costate::detail {
namespace {

void check_shared_memory(const KernelPlan& plan, const Ensemble& ensemble) {
  for (const Device device : ensemble.devices) {
    if (const std::size_t most = gpu_driver().limits_of(device.index()).shared_bytes;
        plan.shared_bytes > most)
      throw TooLarge(fmt::format("its kernel needs {} bytes of shared memory, and {} has {}",
                                 plan.shared_bytes, device.name(), most));
  }
}

}  // namespace

GpuKernels::GpuKernels(PreparedModel& prepared) : prepared_(prepared), ensemble_(prepared.options.ensemble) {
  if (ensemble_.devices.empty()) ensemble_.devices = {prepared.system.devices.back()};
}

const std::string& GpuKernels::refusal(Job job) {
  Slot& own = slot(job);
  if (own.runner || !own.refusal.empty()) return own.refusal;
  try {
    KernelPlan plan = plan_kernel(prepared_, job);
    check_shared_memory(plan, ensemble_);
    if (prepared_.options.ensemble.devices.empty())
      plan.memory_share = 0.44;  // Half, once the pool has rounded up.
    own.probes = plan.probes;
    own.method = plan.method;
    own.stiff_method = plan.stiff_method;
    own.runner.emplace(std::move(plan), ensemble_, prepared_.system.stepping, prepared_.workspace);
  } catch (const TooLarge& error) {
    own.refusal = error.what();
  }
  return own.refusal;
}

std::shared_ptr<ResultData> GpuKernels::run(const Request& request) try {
  const auto& [job, where, parameters, batch, cotangents] = request;
  const Options& options = prepared_.options;
  prepared_.system.check(*batch);
  prepared_.workspace.load(where, parameters);
  EnsembleOutput output = slot(job).runner->run(batch, cotangents, prepared_.planner.plan(batch),
                                                parameters.values(), options.skip_failed);

  auto record = std::make_shared<ResultData>();
  record->batch = batch;
  record->symbols = prepared_.system.symbols;
  record->choices = {.probe = slot(job).probes,
                     .seed = options.seed,
                     .devices = ensemble_.devices,
                     .backend = Backend::kernel,
                     .precision = ensemble_.precision,
                     .chunks = output.chunks,
                     .states = ensemble_.devices[0]};
  if (options.ensemble.devices.empty()) {
    for (Buffer* result : {&output.states, &output.members.outcomes, &output.members.by_given})
      *result = transfer(*result, Device::cpu());
  }
  record->states = std::move(output.states);
  record->tangents = output.tangents.values();
  record->resident = std::move(output.members);
  prepared_.describe_method(*record);
  record->choices.method = record->totals().stiff > 0 ? slot(job).stiff_method : slot(job).method;
  record->loss = output.sums[ensemble::total_loss];
  record->skips_failed = options.skip_failed && job >= Job::loss;
  if (!has_gradient(job)) return record;

  record->has_gradient = true;
  record->by_initial = options.by_initial;
  Parameters gradient = Vectors::zeros_like(parameters);
  record->set_gradient(std::move(gradient.set(std::span(output.sums).subspan(ensemble::totals))));
  return record;
} catch (const TooLarge& error) {  // It is the kernel for stiff members.
  slot(request.job).refusal = error.what();
  return nullptr;
}

}  // namespace costate::detail
