#include "src/engine/host/host_runner.hpp"

#include <atomic>
#include <thread>

#include "src/backend/cuda/function_text.hpp"

namespace costate::detail {
namespace {

/// Members that go one by one share the fixed work of a part.
constexpr int least_part = 8;
/// Results wait to be joined until each thread has done about this many parts.
constexpr std::size_t parts_between_joins = 64;

/// The result for a whole batch, which grows part by part.
class Joined {
 public:
  Joined(std::shared_ptr<const BatchData> batch, std::size_t written_rows) : written_rows_(written_rows) {
    whole_->batch = std::move(batch);
  }

  void append(ResultData& part) {
    ResultData& whole = *whole_;
    const std::size_t first = whole.outcomes.size(), count = part.outcomes.size(), all = whole.batch->count;
    if (first == 0) take_kind(part);
    if (!whole.choices.linear_solver) whole.choices.linear_solver = part.choices.linear_solver;
    if (whole.fault.empty()) whole.fault = part.fault;
    whole.outcomes.insert(whole.outcomes.end(), part.outcomes.begin(), part.outcomes.end());
    append_states(part, whole.batch->first_observation(first) * written_rows_);

    // A part whose solves have all failed has no derivatives.
    const std::size_t rows = part.by_given.size() / count;
    whole.by_given.resize(std::max(whole.by_given.size(), rows * all));
    for (std::size_t row = 0; row < rows; ++row)
      std::copy_n(&part.by_given[row * count], count, &whole.by_given[row * all + first]);
    whole.by_span.insert(whole.by_span.end(), part.by_span.begin(), part.by_span.end());
    if (whole.by_initial) whole.by_span.resize(first + count);
    if (part.has_failed()) return;
    whole.loss += part.loss;
    if (whole.has_gradient)
      sum_ ? Vectors::combine(1, part.gradient, 1, *sum_) : void(sum_ = std::move(part.gradient));
  }

  std::shared_ptr<ResultData> finish() {
    if (sum_) whole_->set_gradient(std::move(*sum_));
    if (whole_->totals().stiff > 0) whole_->choices.method = Method::esdirk;
    return whole_;
  }

 private:
  void take_kind(const ResultData& part) {
    whole_->symbols = part.symbols;
    whole_->choices = part.choices;
    whole_->skips_failed = part.skips_failed;
    whole_->has_gradient = part.has_gradient;
    whole_->by_initial = part.by_initial;
    whole_->outcomes.reserve(whole_->batch->count);
  }

  void append_states(const ResultData& part, std::size_t first) {
    const std::size_t size = part.states.size(), all = whole_->batch->observations() * written_rows_;
    if (size == 0) return;
    if (first == 0) {
      whole_->states = uninitialised(all, Precision::f64, Device::cpu());
      whole_->tangents.reserve(part.tangents.size() / size * all);
    }
    std::ranges::copy(part.host_states(), static_cast<double*>(whole_->states.data()) + first);
    whole_->tangents.insert(whole_->tangents.end(), part.tangents.begin(), part.tangents.end());
  }

  std::size_t written_rows_;
  std::shared_ptr<ResultData> whole_ = std::make_shared<ResultData>();
  std::optional<Parameters> sum_;
};

}  // namespace

MemberRange HostRunner::Division::range(std::size_t part) const {
  if (size > 0) return {part * size, std::min(size, members - part * size)};
  const std::size_t first = members * part / parts;
  return {first, members * (part + 1) / parts - first};
}

HostRunner::HostRunner(Worker& first, Model model, Loss loss)
    : first_(first),
      model_(std::move(model)),
      loss_(std::move(loss)),
      calls_routines_(!obstacle_to_text(*first.prepared.system.graph).empty()) {}

HostRunner::Division HostRunner::divide(Job job, std::size_t members) const {
  const PreparedModel& prepared = first_.prepared;
  const Options& options = prepared.options;
  if (members <= 1 || (options.dense_output && !has_loss(job))) return {members};
  std::size_t threads = has_loss(job) ? options.threads : 1;
  if (prepared.compilation.most_lanes == INT_MAX) {
    threads = std::min(threads, members);
    return {members, threads, 0, static_cast<int>(threads)};
  }

  if (!calls_routines_) threads = options.threads;
  if (!calls_routines_ && is_on_cpu(options.ensemble))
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
