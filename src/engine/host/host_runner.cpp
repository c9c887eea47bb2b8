#include "src/engine/host/host_runner.hpp"

#include <atomic>
#include <thread>

#include "src/engine/joined.hpp"

namespace costate::detail {
namespace {

/// Members that go one by one share the fixed work of a part.
constexpr int least_part = 8;
/// Results wait to be joined until each thread has done about this many parts.
constexpr std::size_t parts_between_joins = 64;

}  // namespace

MemberRange HostRunner::Division::range(std::size_t part) const {
  if (size > 0) return {part * size, std::min(size, members - part * size)};
  const std::size_t first = members * part / parts;
  return {first, members * (part + 1) / parts - first};
}

HostRunner::HostRunner(Worker& first, Model model, Loss loss)
    : first_(first), model_(std::move(model)), loss_(std::move(loss)) {}

HostRunner::Division HostRunner::divide(Job job, std::size_t members) const {
  const PreparedModel& prepared = first_.prepared;
  const Options& options = prepared.options;
  if (members <= 1 || prepared.passes_run_on_gpu || (options.dense_output && !has_loss(job)))
    return {members};
  std::size_t threads = has_loss(job) ? options.threads : 1;
  if (prepared.compilation.most_lanes == INT_MAX) {
    threads = std::min(threads, members);
    return {members, threads, 0, static_cast<int>(threads)};
  }

  if (!prepared.calls_routines) threads = options.threads;
  if (!prepared.calls_routines && is_on_cpu(options.ensemble))
    threads = options.ensemble.threads > 0 ? options.ensemble.threads
                                           : std::max(1U, std::thread::hardware_concurrency());
  const std::size_t size = std::max(prepared.compilation.most_lanes, least_part),
                    parts = (members + size - 1) / size;
  return {members, parts, size, static_cast<int>(std::min(threads, parts))};
}

std::shared_ptr<ResultData> HostRunner::run(const Request& request) {
  const LoadedBatch loaded = first_.prepared.load(request.where, request.parameters, request.batch);
  const Division division = divide(request.job, request.batch->count);
  if (division.parts == 1) return first_.run(request, loaded, division.range(0));

  Joined joined(loaded.batch, first_.prepared.written_rows());
  if (division.threads > 1) hire(division.threads, *request.batch);
  Records records;
  for (std::size_t part = 0; part < division.parts; part += records.size()) {
    if (division.threads == 1) {
      records = {first_.run(request, loaded, division.range(part))};
    } else {
      records.resize(std::min(division.parts - part, parts_between_joins * division.threads));
      run_on_threads(request, loaded, division, part, records);
    }
    for (const std::shared_ptr<ResultData>& record : records) joined.append(*record);
  }
  std::shared_ptr<ResultData> whole = joined.finish();
  whole->choices.threads = division.threads;
  return whole;
}

void HostRunner::hire(int threads, const BatchData& batch) {
  if (pool_ && std::ssize(helpers_) == threads) return;
  pool_.reset();
  helpers_.clear();
  Options options = first_.prepared.options;
  options.tape_bytes /= threads;
  options.activation_bytes /= threads;
  for (int thread = 0; thread < threads; ++thread) {
    PreparedModel& prepared =
        helpers_.emplace_back(std::make_unique<Worker>(model_, batch, loss_, options))->prepared;
    prepared.workspace.gpu_sharers = threads;
    prepared.writes_all_rows = first_.prepared.writes_all_rows;
  }
  pool_.emplace(threads);
}

void HostRunner::run_on_threads(const Request& request, const LoadedBatch& loaded, const Division& division,
                                std::size_t first, Records& records) {
  std::atomic<std::size_t> next = division.threads;
  pool_->run([&](int thread) {
    Worker& worker = *helpers_[thread];
    worker.prepared.sensitivity = first_.prepared.sensitivity;
    if (first == 0) worker.prepared.workspace.load(request.where, request.parameters);
    for (std::size_t i = thread; i < records.size(); i = next++)
      records[i] = worker.run(request, loaded, division.range(first + i));
  });
}

}  // namespace costate::detail
