#include "src/train/trained_ranges.hpp"

#include <algorithm>
#include <cmath>

#include "src/engine/network_inputs.hpp"
#include "src/model/declarations.hpp"
#include "src/train/objective/excerpt.hpp"

namespace costate::detail {
namespace {

/// Times added across each span, since a peak between two measurements is part of the training too.
constexpr std::size_t added_times = 200;
constexpr std::size_t most_members = 256, most_numbers = 1 << 22;

/// Evenly spaced members, after those with the least and the largest of each value that members have their
/// own of. There are as many as the memory for their states allows.
std::vector<Passage> sample_of(const Declarations& model, const BatchData& batch, std::size_t rows) {
  const std::size_t each = (rows + 1) * (batch.observations() / batch.count + added_times);
  const std::size_t most = std::clamp<std::size_t>(most_numbers / each, 1, most_members);
  std::set<std::size_t> members;
  for (const BatchData::Column& column : batch.columns) {
    const std::size_t size = column.symbol.size();
    if (model.datum_of(id_of(column.symbol)) != nullptr) continue;
    for (std::size_t entry = 0; entry < size && 2 * members.size() < most; ++entry) {
      const auto value = [&](std::size_t member) { return column.item(member, size)[entry]; };
      std::size_t least = 0, largest = 0;
      for (std::size_t member = 1; member < batch.count; ++member) {
        if (value(member) < value(least)) least = member;
        if (value(member) > value(largest)) largest = member;
      }
      members.insert({least, largest});
    }
  }
  for (std::size_t i = 0; i < most; ++i) members.insert(i * batch.count / most);
  std::vector<Passage> passages;
  passages.reserve(members.size());
  for (const std::size_t member : members) passages.push_back(whole(batch, member));
  return passages;
}

/// The sample with the added times after each member's own. Data are missing there.
BatchData with_added_times(const BatchData& sample, std::span<const Passage> passages,
                           const Symbols& symbols) {
  std::vector<std::vector<double>> times;
  for (std::size_t member = 0; member < sample.count; ++member) {
    const Timeline line = sample.timeline(member);
    const auto [start, end] = passages[member].span;
    std::vector<double>& own = times.emplace_back(line.times, line.times + line.count);
    for (const double time : linspace(start, end, added_times))
      own.push_back(std::clamp(time, std::min(start, end), std::max(start, end)));
  }
  BatchData result = *BatchData::of(Batch::ragged(times));
  result.starts = sample.starts;
  result.schedules = sample.schedules;
  result.columns = sample.columns;
  for (const Symbols::Entry& entry : symbols.entries) {
    if (entry.kind != Symbols::Kind::data) continue;
    const std::size_t size = entry.symbol.size();
    const auto* given = static_cast<const double*>(sample.columns[entry.column].values->data());
    std::vector<double> values;
    for (std::size_t member = 0; member < sample.count; ++member) {
      values.insert(values.end(), given + sample.offsets[member] * size,
                    given + sample.offsets[member + 1] * size);
      values.resize(values.size() + added_times * size, NAN);
    }
    result.columns[entry.column].values = std::make_shared<const Buffer>(values);
  }
  return result;
}

}  // namespace

void find_trained_ranges(const Objective& objective, Fit& fit) {
  const Declarations& model = Declarations::of(objective.model());
  std::vector<std::string> trained;
  for (const Declarations::Parameter& block : model.parameters)
    if (!block.layers.empty() && !block.frozen) trained.push_back(block.name);
  if (trained.empty()) return;

  const std::shared_ptr<const BatchData> batch = BatchData::on_host(BatchData::of(fit.batch));
  Options options = objective.options();
  options.by_initial = options.dense_output = false;
  options.sensitivity = Sensitivity::forward;
  PreparedModel prepared(objective.model(), *batch, objective.loss(), options);
  const std::vector<Passage> passages = sample_of(model, *batch, prepared.system.rows);
  const Batch sample = excerpt(objective.model(), *batch, passages, false);
  prepared.begin("train", fit.parameters,
                 std::make_shared<BatchData>(
                     with_added_times(*BatchData::of(sample), passages, *prepared.system.symbols)),
                 false);
  prepared.solve();
  InputRanges found = input_ranges(prepared);
  InputRanges& ranges = Vectors::ranges(fit.parameters);
  for (const std::string& name : trained) {
    ranges.erase(name);
    ranges.insert(found.extract(name));
  }
}

}  // namespace costate::detail
