#include "src/engine/ensemble/runner.hpp"

#include <algorithm>
#include <utility>

#include "src/base/fail.hpp"
#include "src/engine/ensemble/device_worker.hpp"

namespace costate::detail {

using ensemble::group_members;

EnsembleRunner::EnsembleRunner(KernelPlan plan, Ensemble options, const Stepping& stepping,
                               Workspace& workspace)
    : plan_(std::move(plan)), options_(std::move(options)) {
  for (const Device device : options_.devices)
    workers_.push_back(std::make_unique<DeviceWorker>(plan_, options_, device, stepping, workspace));
}

EnsembleRunner::~EnsembleRunner() = default;

std::size_t EnsembleRunner::result_bytes(const BatchData& batch, std::size_t first, std::size_t last) const {
  const std::size_t observations = batch.first_observation(last) - batch.first_observation(first);
  return (observations * (plan_.states + plan_.tangents) + (last - first) * plan_.given_rows) *
             bytes_of(plan_.precision) +
         (last - first) * sizeof(ensemble::MemberOutcome);
}

/// The end of the largest chunk from `first` that fits, in whole groups, with a share left for each device.
std::size_t EnsembleRunner::chunk_end(const Call& call, std::size_t first, std::size_t budget) const {
  const BatchData& batch = *call.batch;
  const auto bytes = [&](std::size_t last) {
    const std::size_t members = round_up(last - first, ensemble::row_members),
                      observations = batch.first_observation(last) - batch.first_observation(first);
    std::size_t sum = members * (plan_.tape_bytes + 16 + plan_.sum_columns / 2) +
                      (batch.offsets.empty() ? batch.times.size() : observations) * 12;
    for (const auto [size, per] : plan_.columns)
      sum += size * (per == KernelPlan::Per::member ? members : observations) * bytes_of(plan_.precision);
    if (const EventSchedule* schedule = call.schedule.get())
      sum += 8 * (schedule->offsets.empty() ? schedule->numbers.size()
                                            : schedule->offsets[last] - schedule->offsets[first] + members);
    return sum + (call.output->members.outcomes.device().is_cpu() ? result_bytes(batch, first, last) : 0);
  };
  std::size_t share = round_up((batch.count - 1) / workers_.size() + 1, group_members);
  for (const auto& worker : workers_) share = std::min(share, worker->most_members());
  const std::size_t most = std::min(batch.count, first + share);
  if (bytes(most) <= budget) return most;
  std::size_t last = std::min(most, first + group_members);
  if (bytes(last) > budget) {
    throw OutOfMemory(
        fmt::format("the ensemble is out of memory: a chunk of {} members needs {} bytes; raise "
                    "Ensemble::max_bytes or lower Ensemble::tape_steps",
                    last - first, bytes(last) + bytes(last) / 4));
  }
  while (last + group_members < most && bytes(last + group_members) <= budget) last += group_members;
  return last;
}

EnsembleOutput EnsembleRunner::run(const std::shared_ptr<const BatchData>& batch,
                                   const std::shared_ptr<const Buffer>& extra,
                                   const std::shared_ptr<const EventSchedule>& schedule,
                                   std::span<const double> parameters, bool skip_failed) {
  Call call{batch, schedule, {}, parameters, skip_failed};
  for (const BatchData::Column& column : batch->columns) call.columns.push_back(column.values);
  call.columns.push_back(extra);
  // The pool rounds sizes up, and others may hold part of the GPU: then try with less.
  for (double share = plan_.memory_share;; share /= 4) {
    try {
      return run_within(call, share);
    } catch (const OutOfMemory&) {
      for (const auto& worker : workers_) worker->release();
      if (options_.max_bytes > 0 || share < 1e-3) throw;
    }
  }
}

EnsembleOutput EnsembleRunner::run_within(Call call, double share) {
  const BatchData& batch = *call.batch;
  std::size_t budget = options_.max_bytes > 0 ? options_.max_bytes : ~std::size_t{0};
  for (const auto& worker : workers_) budget = std::min(budget, worker->memory());
  budget = static_cast<std::size_t>(share * static_cast<double>(budget));

  // Results stay on a single GPU if they leave room to work in.
  const std::size_t results = result_bytes(batch, 0, batch.count);
  const Device home = workers_.size() == 1 && results <= budget / 4 ? options_.devices[0] : Device::cpu();
  if (!home.is_cpu()) budget -= results;
  const auto buffer = [&](std::size_t size) { return detail::uninitialised(size, plan_.precision, home); };
  // GCC 12 destroys a nested aggregate twice if it has no name before its braces and a later entry throws.
  EnsembleOutput output{
      buffer(batch.observations() * plan_.states), buffer(batch.observations() * plan_.tangents),
      Resident{{},
               detail::uninitialised(batch.count * sizeof(ensemble::MemberOutcome) / 8, Precision::f64, home),
               buffer(batch.count * plan_.given_rows)},
      std::vector<double>(round_up(batch.count, group_members) / group_members * plan_.sum_columns)};
  call.output = &output;
  call.group_sums = output.sums.data();

  try {
    for (std::size_t first = 0; first < batch.count;) {
      std::size_t started = 0;
      for (; started < workers_.size() && first < batch.count; ++started, ++output.chunks) {
        const std::size_t last = chunk_end(call, first, budget);
        workers_[started]->start(call, std::exchange(first, last), last);
      }
      for (std::size_t i = 0; i < started; ++i) workers_[i]->finish(call);
    }
  } catch (...) {
    for (const auto& worker : workers_) worker->release();  // Nothing may still be writing the output.
    throw;
  }

  // Groups are added in their order, so the sums do not depend on chunks or devices.
  for (std::size_t at = plan_.sum_columns; at < output.sums.size(); ++at)
    output.sums[at % plan_.sum_columns] += output.sums[at];
  output.sums.resize(plan_.sum_columns);
  const auto total = [&](ensemble::Total column) { return static_cast<std::size_t>(output.sums[column]); };
  using enum ensemble::Total;
  output.members.totals = {total(total_failed),
                           total(total_probes_dropped),
                           total(total_stiff),
                           total(total_stopped),
                           {total(total_steps), total(total_rejected), total(total_evaluations),
                            total(total_factorisations), total(total_events)},
                           {total(total_backward_steps), 0, total(total_backward_evaluations),
                            total(total_backward_factorisations)}};
  return output;
}

}  // namespace costate::detail
