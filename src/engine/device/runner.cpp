#include "src/engine/device/runner.hpp"

#include <algorithm>
#include <climits>

#include "src/compile/schedule.hpp"
#include "src/engine/joined.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// A training run has batches of a few sizes.
constexpr std::size_t most_workers = 3;

/// Of one member, if the right-hand side stored the result of every product.
std::size_t activation_bytes_of(const System& system) {
  std::size_t bytes = 0;
  for (const Id id : system.graph->reachable(ids_of(system.rhs))) {
    const Node& node = (*system.graph)[id];
    if (node.per_lane && is_product(node.op)) bytes += bytes_of(node);
  }
  return bytes;
}

}  // namespace

GpuRunner::GpuRunner(PreparedModel& prepared)
    : prepared_(prepared),
      device_(prepared.gpu->device),
      budget_(prepared.gpu->budget),
      activation_bytes_(activation_bytes_of(prepared.system)) {}

// The estimate is generous, and leaves a third of the budget to the tape.
std::size_t GpuRunner::chunk_size(Job job, const BatchData& batch) const {
  const System& system = prepared_.system;
  const std::size_t stages = tableau_of(system.stepping)->stages,
                    outputs = batch.observations() / batch.count + 1;
  const std::size_t matrices = has_gradient(job) ? 6 * stages + 32 + 2 * outputs : stages + 20 + 2 * outputs;
  const std::size_t of_solvers = (has_gradient(job) ? 2 : 1) * linear_solver_size(prepared_);
  const std::size_t each =
      sizeof(double) * (matrices * system.rows + of_solvers + outputs * (2 * system.data_rows + 10) + 40) +
      600 * system.scales.groups.size() + (has_gradient(job) ? 4 * stages : 4) * activation_bytes_;
  const std::size_t most = std::max<std::size_t>(
      std::min(budget_ / 3 * 2 / each, INT_MAX / std::max<std::size_t>(system.rows, outputs)), 1);
  const std::size_t chunks = (batch.count + most - 1) / most;
  return (batch.count + chunks - 1) / chunks;
}

// The host needs the parameters only for events and the penalty.
LoadedBatch GpuRunner::load(const Request& request) {
  const System& system = prepared_.system;
  system.check(*request.batch);
  prepared_.gpu->workspace.load(request.where, request.parameters);
  if (system.events.any() || !is_zero(system.penalty))
    prepared_.workspace.load(request.where, request.parameters);
  return {request.batch, prepared_.planner.plan(request.batch)};
}

GpuWorker& GpuRunner::worker_for(std::size_t members) {
  const auto serves = [&](const GpuWorker& worker) {
    return worker.capacity() == members && worker.is_implicit() == prepared_.gpu->is_implicit;
  };
  if (!workers_.empty() && serves(workers_.front())) return workers_.front();
  if (!workers_.empty()) workers_.front().release_tape();
  // Those that wait must take so little that the budget need not count them.
  workers_.remove_if(
      [&](const GpuWorker& worker) { return !serves(worker) && worker.bytes() > budget_ / 64; });
  if (const auto found = std::ranges::find_if(workers_, serves); found != workers_.end()) {
    workers_.splice(workers_.begin(), workers_, found);
  } else {
    if (workers_.size() == most_workers) workers_.pop_back();
    workers_.emplace_front(prepared_, members, budget_ - most_workers * (budget_ / 64));
  }
  return workers_.front();
}

std::shared_ptr<ResultData> GpuRunner::run(const Request& request) {
  const OnDevice current(device_);
  const LoadedBatch loaded = load(request);
  const std::size_t members = request.batch->count, size = chunk_size(request.job, *request.batch);
  if (size < members && prepared_.options.dense_output && !has_loss(request.job)) {
    prepared_.gpu->refusal =
        "dense output needs all members at once, and Options::gpu_bytes has no room for them";
    return nullptr;
  }
  GpuWorker& worker = worker_for(size);
  if (size == members) return described(worker.run(request, loaded, {0, members}));

  Joined joined(loaded.batch, prepared_.written_rows());
  for (std::size_t first = 0; first < members; first += size) {
    const std::shared_ptr<ResultData> part =
        worker.run(request, loaded, {first, std::min(size, members - first)});
    if (!part) return nullptr;
    joined.append(*part);
  }
  return described(joined.finish(), (members + size - 1) / size);
}

std::shared_ptr<ResultData> GpuRunner::record(const Request& request) {
  const OnDevice current(device_);
  const LoadedBatch loaded = load(request);
  return described(worker_for(request.batch->count).record(request, loaded, {0, request.batch->count}));
}

std::shared_ptr<ResultData> GpuRunner::pull(const Buffer& cotangents) {
  const OnDevice current(device_);
  return described(workers_.front().pull(cotangents));
}

// Results have only the states, and the GPU has only the last chunk, so several chunks are solved again.
void GpuRunner::bring_run_to_host(const Request& request) {
  const OnDevice current(device_);
  GpuWorker& worker = workers_.front();
  const std::size_t members = request.batch->count, size = worker.capacity();
  std::vector<double> outputs;
  for (std::size_t first = 0; first < members; first += size) {
    if (size < members) worker.run(request, load(request), {first, std::min(size, members - first)});
    worker.append_outputs(outputs);
  }
  prepared_.begin(request.where, request.parameters, request.batch, false);
  prepared_.run.outputs = std::move(outputs);
}

std::shared_ptr<ResultData> GpuRunner::described(std::shared_ptr<ResultData> record,
                                                 std::size_t chunks) const {
  if (!record) return nullptr;
  record->choices.chunks = chunks;
  // A caller that has not asked for the GPU expects the states on the host.
  if (prepared_.options.states.is_automatic() && !record->states.device().is_cpu())
    record->states = transfer(record->states, Device::cpu());
  return record;
}

}  // namespace costate::detail
