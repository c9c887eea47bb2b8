#include "src/engine/ensemble/device_worker.hpp"

#include <algorithm>
#include <costate/error.hpp>
#include <cstring>

#include "solvers/methods/methods.hpp"
#include "src/backend/cuda/load.hpp"
#include "src/device/transfer.hpp"

namespace costate::detail {

using ensemble::Column;
using ensemble::GroupTask;
using ensemble::Task;

namespace {

constexpr std::size_t outcome_words = sizeof(ensemble::MemberOutcome) / 8;

constexpr const char* groups_source = R"(#include "solvers/drivers/kernel/task.hpp"
using namespace costate::detail::ensemble;
extern "C" __global__ void groups(const GroupTask task) { sum_group(task, blockIdx.x * 64LL + threadIdx.x); }
)";

std::size_t divide_up(std::size_t value, std::size_t by) { return (value + by - 1) / by; }

/// Any array of 4- or 8-byte values, to be copied as it is.
template <class T>
Numbers words(const std::vector<T>& values) {
  return {const_cast<T*>(values.data()), values.size(), sizeof(T) == 4 ? Precision::f32 : Precision::f64,
          Device::cpu()};
}

void sum_groups(const GroupTask& task) {
  for (long long entry = 0; entry < task.entries; ++entry) ensemble::sum_group(task, entry);
}

}  // namespace

EnsembleRunner::DeviceWorker::DeviceWorker(const KernelPlan& plan, const Ensemble& options, Device device,
                                           const Stepping& stepping, Workspace& workspace)
    : plan_(plan),
      options_(options),
      device_(device),
      memory_(gpu_driver().describe(device.index()).memory_bytes),
      queue_(&workspace.queue(place_of(device))),
      uploads_(plan.columns.size() + 6),
      breakpoints_(stepping.breakpoints, Precision::f64, device) {
  // Under a display's watchdog, a launch has no more members than run at once, and so lasts as long as one.
  if (const Limits limits = gpu_driver().limits_of(device.index()); limits.has_watchdog)
    most_members_ = round_up(std::size_t{256} * limits.processors, ensemble::group_members);
  groups_.entry = load_kernel(device, groups_source, "groups");
  load(plan, members_);
  groups_.twin = [](const Grid& /*grid*/, const void* argument) {
    sum_groups(*static_cast<const GroupTask*>(argument));
  };

  // The layout of ensemble::Arguments.
  const std::size_t atol_at = sizeof(Task) + (plan.columns.size() + 1) * sizeof(Column);
  parameters_at_ = atol_at + plan.rows * sizeof(double);
  argument_.resize(
      round_up(parameters_at_ + (plan.parameters_in_argument + 1) * bytes_of(plan.precision), 8));
  std::transform(stepping.atol.data(), stepping.atol.data() + plan.rows,
                 reinterpret_cast<double*>(&argument_[atol_at]),
                 [&](double atol) { return std::max(atol, plan.precision == Precision::f32 ? 1e-30 : 0); });
  // Counts of steps and evaluations are summed over a warp in 32 bits.
  constexpr std::size_t most_steps = std::size_t{1} << 23;
  StepSettings settings = settings_of(stepping);
  settings.most_steps = std::min<std::size_t>(settings.most_steps, most_steps);
  task() = {.breakpoint_count = static_cast<int>(breakpoints_.size()),
            .breakpoints = static_cast<const double*>(breakpoints_.data()),
            .skip_beyond_stop = plan.skips_beyond_stop ? 1 : 0,
            .settings = settings,
            .first_step = stepping.step > 0 ? stepping.step : stepping.first_step,
            .max_steps = static_cast<unsigned>(std::min(stepping.max_steps, most_steps))};
}

void EnsembleRunner::DeviceWorker::load(const KernelPlan& plan, Loaded& loaded) {
  loaded = {{load_kernel(device_, plan.source, "members"), gpu_driver().twin_of(plan.source, "members")},
            plan.shared_bytes,
            plan.tape_steps};
}

const void* EnsembleRunner::DeviceWorker::here(std::size_t slot, std::shared_ptr<const void> owner,
                                               Numbers source, Precision precision) {
  Upload& upload = uploads_[slot];
  if (source.device == device_ && source.precision == precision) return source.data;
  if (upload.owner != owner || upload.source.data != source.data || upload.source.size != source.size) {
    upload.owner = nullptr;
    room(upload.copy, source.size, precision);
    copy(source, numbers(upload.copy).part(0, source.size));
    upload.owner = std::move(owner);
    upload.source = source;
  }
  return upload.copy.data();
}

void* EnsembleRunner::DeviceWorker::room(Buffer& buffer, std::size_t size, Precision precision) {
  if (buffer.size() < size) {
    // The pool would keep the outgrown block, beyond the budget.
    const bool outgrown = buffer.size() > 0;
    buffer = {};
    if (outgrown && options_.max_bytes > 0) release_cached_memory();
    buffer = detail::uninitialised(size, precision, device_);
  }
  return buffer.data();
}

/// Where the kernel writes part of a result: in its place, if that is on this device.
void* EnsembleRunner::DeviceWorker::target(Buffer& whole, Buffer& own, std::size_t first, std::size_t size) {
  return whole.device() == device_ ? numbers(whole).part(first, size).data
                                   : room(own, size, whole.precision());
}

void EnsembleRunner::DeviceWorker::bind_inputs(const Call& call) {
  const BatchData& batch = *call.batch;
  Task& t = task();
  auto* columns = reinterpret_cast<Column*>(&argument_[sizeof(Task)]);
  std::size_t slot = 0;
  for (; slot < plan_.columns.size(); ++slot) {
    const KernelPlan::ColumnUse use = plan_.columns[slot];
    const std::size_t size = use.size, first = use.first(batch, first_);
    Numbers source = numbers(*call.columns[slot]);
    const bool shared = use.per == KernelPlan::Per::member && source.size == size;
    if (!shared) source = source.part(first * size, (use.first(batch, first_ + count_) - first) * size);
    columns[slot] = {here(slot, call.columns[slot], source, plan_.precision),
                     shared ? 0 : static_cast<long long>(size)};
  }

  std::shared_ptr<const void> owner = call.batch;
  const auto part = [&]<class T>(const std::vector<T>& values, std::size_t first, std::size_t size) {
    return here(slot++, owner, words(values).part(first, size), words(values).precision);
  };
  const bool ragged = !batch.offsets.empty();
  const std::size_t first_time = ragged ? first_observation_ : 0,
                    times = ragged ? observations_ : batch.times.size();
  t.times = static_cast<const double*>(part(batch.times, first_time, times));
  t.order = static_cast<const int*>(part(batch.order, first_time, times));
  t.offsets = ragged ? static_cast<const long long*>(part(batch.offsets, first_, count_ + 1)) : nullptr;
  t.starts =
      batch.starts.size() > 1 ? static_cast<const double*>(part(batch.starts, first_, count_)) : nullptr;
  t.members = static_cast<long long>(count_);
  t.count = static_cast<int>(times);
  t.start = batch.starts[0];
  t.closes = batch.closes ? 1 : 0;
  owner = call.schedule;
  if (owner) {
    const auto& [entries, offsets] = *call.schedule;
    const std::size_t first = offsets.empty() ? 0 : offsets[first_],
                      last = offsets.empty() ? entries.size() : offsets[first_ + count_];
    t.schedule = static_cast<const double*>(part(entries, first, last - first));
    t.schedule_offsets =
        offsets.empty() ? nullptr : static_cast<const long long*>(part(offsets, first_, count_));
  }

  copy(numbers(call.parameters).part(0, plan_.parameters_in_argument),
       {&argument_[parameters_at_], plan_.parameters_in_argument, plan_.precision, Device::cpu()});
  if (plan_.parameters_in_argument == plan_.parameters && plan_.packed.empty()) return;
  std::vector<double> stored(call.parameters.begin(),
                             call.parameters.begin() + static_cast<std::ptrdiff_t>(plan_.parameters));
  for (const int source : plan_.packed) stored.push_back(source < 0 ? 0 : call.parameters[source]);
  t.parameters = room(parameters_, stored.size(), plan_.precision);
  copy(numbers(stored), numbers(parameters_));
}

void EnsembleRunner::DeviceWorker::bind_outputs(const Call& call) {
  EnsembleOutput& output = *call.output;
  Task& t = task();
  t.states = target(output.states, states_, first_observation_ * plan_.states, observations_ * plan_.states);
  t.tangents =
      target(output.tangents, tangents_, first_observation_ * plan_.tangents, observations_ * plan_.tangents);
  t.outcomes = static_cast<ensemble::MemberOutcome*>(
      target(output.members.outcomes, outcomes_, first_ * outcome_words, count_ * outcome_words));
  t.by_given = target(output.members.by_given, by_given_, plan_.given_rows > 0 ? first_ : 0,
                      count_ * plan_.given_rows);
  t.given_stride =
      static_cast<long long>(output.members.by_given.device() == device_ ? call.batch->count : count_);

  const std::size_t rows = divide_up(count_, ensemble::row_members);
  t.sums = static_cast<double*>(room(row_sums_, rows * plan_.sum_columns, Precision::f64));
  room(group_sums_, divide_up(count_, ensemble::group_members) * plan_.sum_columns, Precision::f64);
  t.tape_lanes = static_cast<long long>(round_up(count_, ensemble::row_members));
  t.tape = static_cast<char*>(room(tape_, plan_.tape_bytes / 8 * t.tape_lanes, Precision::f64));
}

void EnsembleRunner::DeviceWorker::start(const Call& call, std::size_t first, std::size_t last) {
  first_ = first;
  count_ = last - first;
  first_observation_ = call.batch->first_observation(first);
  observations_ = call.batch->first_observation(last) - first_observation_;
  bind_inputs(call);
  bind_outputs(call);
  task().again = 0;
  launch(members_);
}

void EnsembleRunner::DeviceWorker::launch(const Loaded& loaded) {
  task().tape_steps = loaded.tape_steps;
  const auto rows = static_cast<long long>(divide_up(count_, ensemble::row_members));
  const GroupTask sums{
      task().sums, static_cast<double*>(group_sums_.data()), rows, static_cast<long long>(plan_.sum_columns),
      static_cast<long long>(divide_up(count_, ensemble::group_members) * plan_.sum_columns)};
  const OnDevice current(device_);
  queue_->launch(loaded.kernel,
                 {.blocks_x = static_cast<int>(divide_up(count_, ensemble::block_threads)),
                  .threads_x = ensemble::block_threads,
                  .shared_bytes = loaded.shared_bytes},
                 argument_);
  queue_->launch(groups_, {.blocks_x = static_cast<int>(divide_up(sums.entries, 64)), .threads_x = 64},
                 std::as_bytes(std::span(&sums, 1)));
}

std::span<const double> EnsembleRunner::DeviceWorker::sums(const Call& call) const {
  return {call.group_sums + first_ / ensemble::group_members * plan_.sum_columns,
          divide_up(count_, ensemble::group_members) * plan_.sum_columns};
}

void EnsembleRunner::DeviceWorker::collect(const Call& call) {
  const OnDevice current(device_);
  queue_->wait();
  copy(numbers(group_sums_).part(0, sums(call).size()), numbers(sums(call)));
}

bool EnsembleRunner::DeviceWorker::has_any(const Call& call, ensemble::Total column) const {
  const std::span<const double> all = sums(call);
  for (std::size_t at = column; at < all.size(); at += plan_.sum_columns) {
    if (all[at] > 0) return true;
  }
  return false;
}

void EnsembleRunner::DeviceWorker::finish(const Call& call) {
  collect(call);
  const bool stiff = has_any(call, ensemble::total_stiff);
  if (stiff && !takeover_.kernel.twin && takeover_.kernel.entry == nullptr) load(plan_.takeover(), takeover_);
  for (;;) {
    if (stiff) {
      launch(takeover_);
      collect(call);
    }
    // Members that failed on the way back have added to the sums, so leaving them out means starting over.
    if (!call.skip_failed || !has_any(call, ensemble::total_spoilt)) break;
    task().again = 1;
    launch(members_);
    collect(call);
  }

  EnsembleOutput& output = *call.output;
  if (output.members.outcomes.device() == device_) return;
  const auto bring = [](const Buffer& own, std::size_t from, Buffer& whole, std::size_t to,
                        std::size_t count) {
    copy(numbers(own).part(from, count), numbers(whole).part(to, count));
  };
  bring(states_, 0, output.states, first_observation_ * plan_.states, observations_ * plan_.states);
  bring(tangents_, 0, output.tangents, first_observation_ * plan_.tangents, observations_ * plan_.tangents);
  bring(outcomes_, 0, output.members.outcomes, first_ * outcome_words, count_ * outcome_words);
  for (std::size_t row = 0; row < plan_.given_rows; ++row)
    bring(by_given_, row * count_, output.members.by_given, row * call.batch->count + first_, count_);
}

void EnsembleRunner::DeviceWorker::release() {
  try {
    const OnDevice current(device_);
    queue_->wait();
  } catch (const Error&) {  // Then nothing is running here, but the other devices must still be waited for.
  }
  std::ranges::fill(uploads_, Upload{});
  for (Buffer* buffer : {&tape_, &row_sums_, &group_sums_, &states_, &tangents_, &by_given_, &outcomes_})
    *buffer = {};
}

}  // namespace costate::detail
