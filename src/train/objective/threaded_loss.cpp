#include "src/train/objective/threaded_loss.hpp"

#include <algorithm>

#include "src/graph/build.hpp"
#include "src/train/distributed/share.hpp"

namespace costate::detail {
namespace {

/// Puts a part's members after those that `whole` has.
void append_members(ResultData& whole, const ResultData& part) {
  const std::size_t first = whole.outcomes.size(), count = part.outcomes.size(), all = whole.batch->count;
  whole.outcomes.insert(whole.outcomes.end(), part.outcomes.begin(), part.outcomes.end());
  // A part whose solves all failed has no derivatives.
  const std::size_t rows = part.by_given.size() / count;
  whole.by_given.resize(std::max(whole.by_given.size(), rows * all));
  for (std::size_t row = 0; row < rows; ++row)
    std::copy_n(&part.by_given[row * count], count, &whole.by_given[row * all + first]);
  whole.by_span.insert(whole.by_span.end(), part.by_span.begin(), part.by_span.end());
  if (whole.by_initial) whole.by_span.resize(first + count);
}

}  // namespace

ThreadedLoss::ThreadedLoss(PreparedLoss& whole, Model model, Loss loss, int threads)
    : whole_(whole), model_(std::move(model)), loss_(std::move(loss)), parts_(threads), pool_(threads) {
  loss_.penalty = 0;
}

void ThreadedLoss::divide(const Batch& batch) {
  divided_ = nullptr;
  Options options = whole_.prepared.options;
  options.tape_bytes /= parts_.size();
  options.activation_bytes /= parts_.size();
  for (int index = 0; index < threads(); ++index) {
    Part& part = parts_[index];
    part.batch = Share({.rank = index, .size = threads()}, batch.members()).of(model_, batch);
    const BatchData& members = *BatchData::of(*part.batch);
    if (part.engine && part.engine->prepared.system.serves(members)) continue;
    part.engine = std::make_unique<PreparedLoss>(model_, members, loss_, options);
    part.engine->prepared.workspace.gpu_sharers = threads();
  }
  divided_ = BatchData::of(batch);
}

std::shared_ptr<ResultData> ThreadedLoss::run(KernelJob job, const Parameters& parameters,
                                              const Batch& batch) {
  PreparedModel& prepared = whole_.prepared;
  const bool is_new = divided_ != BatchData::of(batch);
  // A part lacks the events outside its spans, and so would miss their faults.
  const bool plans = is_new && prepared.system.events.any();
  if (plans || !is_zero(prepared.system.penalty)) prepared.workspace.load(call_of(job), parameters);
  if (plans) prepared.planner.plan(BatchData::of(batch));
  if (is_new) divide(batch);

  Records records(parts_.size());
  pool_.run([&](int index) {
    const Part& part = parts_[index];
    part.engine->prepared.sensitivity = prepared.sensitivity;
    records[index] = part.engine->by_stages(job, parameters, *part.batch);
  });
  std::shared_ptr<ResultData> record = join(records);
  whole_.add_penalty(*record, parameters);
  return record;
}

// Parts are added in their order, so the sums repeat bit for bit.
std::shared_ptr<ResultData> ThreadedLoss::join(const Records& records) const {
  const PreparedModel& prepared = whole_.prepared;
  auto whole = std::make_shared<ResultData>();
  whole->batch = divided_;
  whole->symbols = prepared.system.symbols;
  whole->skips_failed = records[0]->skips_failed;
  whole->has_gradient = records[0]->has_gradient;
  whole->by_initial = records[0]->by_initial;

  const auto implicit =
      std::ranges::find_if(records, [](const auto& part) { return part->choices.linear_solver.has_value(); });
  whole->choices = (implicit != records.end() ? *implicit : records[0])->choices;
  whole->choices.threads = threads();
  whole->choices.note = prepared.note;
  whole->choices.reason = prepared.device_reason;
  if (whole->has_gradient) prepared.describe_sensitivity(*whole);

  std::optional<Parameters> sum;
  for (const std::shared_ptr<ResultData>& part : records) {
    append_members(*whole, *part);
    if (part->has_failed()) continue;
    whole->loss += part->loss;
    if (!whole->has_gradient) continue;
    sum ? Vectors::combine(1, part->gradient, 1, *sum) : void(sum = std::move(part->gradient));
  }
  if (sum) whole->set_gradient(std::move(*sum));
  return whole;
}

}  // namespace costate::detail
