#include "src/train/unknowns.hpp"

#include <cmath>

#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/device/transfer.hpp"
#include "src/model/batch_data.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

/// A copy of `values`, on the device and in the precision of `place`.
Buffer copy_like(Numbers place, Numbers values) {
  Buffer result = detail::uninitialised(values.size, place.precision, place.device);
  copy(values, numbers(result));
  return result;
}

}  // namespace

Batch with_own(Batch batch, const std::vector<Tie>& ties, const Parameters& values) {
  for (const auto& [symbol, block, items] : ties) {
    if (items.empty()) {
      const Numbers all = Vectors::block(values, block);
      batch.set(symbol, copy_like(all, all));
      continue;
    }
    const std::vector<double> all = Vectors::read(values, block);
    const std::size_t size = symbol.size();
    std::vector<double> picked(items.size() * size);
    for (std::size_t member = 0; member < items.size(); ++member) {
      if (items[member] != Tie::none) std::copy_n(&all[items[member] * size], size, &picked[member * size]);
    }
    batch.set(symbol, picked);
  }
  return batch;
}

Unknowns::Unknowns(const Objective& objective, std::size_t starts)
    : objective_(objective), members_(objective.batch().members()) {
  const Declarations& model = Declarations::of(objective.model());
  const Ensemble& ensemble = objective.options().ensemble;
  const Device device = ensemble.devices.size() == 1 ? ensemble.devices[0] : Device::cpu();
  layout_ = declared_ = model.layout();
  std::vector<Block> blocks = declared_->blocks;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (!model.parameters[i].frozen) fitted_[blocks[i].name] = i;
  }
  const std::shared_ptr<const BatchData> batch = BatchData::of(objective.batch());
  for (const BatchData::Column& column : batch->columns) {
    const Declarations::Parameter* parameter = model.parameter_of(node_of(column.symbol));
    if (parameter == nullptr || parameter->frozen || column.symbol.size() == 0) continue;
    own_.push_back({column.symbol, blocks.size()});
    fitted_[parameter->name] = blocks.size();
    blocks.push_back({.name = parameter->name + " of the members",
                      .size = members_ * column.symbol.size(),
                      .precision = device.is_cpu() ? Precision::f64 : ensemble.precision,
                      .device = device});
  }
  starts_block_ = blocks.size();
  if (starts > 0) blocks.push_back({.name = "initial states of the segments", .size = starts, .device = {}});
  if (blocks.size() > declared_->blocks.size()) layout_ = std::make_shared<Layout>(std::move(blocks));
}

bool Unknowns::is_shared(std::size_t block) const { return block < declared_->blocks.size(); }

Parameters Unknowns::zeros() const { return Vectors::zeros(layout_); }

Parameters Unknowns::shared(const Parameters& values) const { return shared(values, declared_); }

Parameters Unknowns::shared(const Parameters& values, const std::shared_ptr<const Layout>& longer) const {
  if (values.blocks() == longer->blocks && longer->size == declared_->size) return values;
  // In any longer layout the model's parts come first, and its blocks first in each of them.
  Parameters result = Vectors::zeros(longer);
  for (std::size_t i = 0; i < declared_->parts.size(); ++i) {
    const std::size_t size = declared_->parts[i].size;
    copy(Vectors::part(values, i).part(0, size), Vectors::part(result, i).part(0, size));
  }
  return result;
}

Parameters Unknowns::start(const Parameters& shared) const {
  Parameters result = this->shared(shared, layout_);
  for (const Tie& own : own_) {
    const std::vector<double> given = objective_.batch().values(own.symbol);
    std::vector<double> each(result.blocks()[own.block].size);
    for (std::size_t i = 0; i < each.size(); ++i) each[i] = given[i % given.size()];
    Vectors::write(result, own.block, each);
  }
  return result;
}

Batch Unknowns::batch(const Parameters& values) const {
  const Batch& given = objective_.batch();
  if (!own_.empty() && given.members() != members_) {
    fail("train: the batch went from {} members to {} while their own parameters were being fitted", members_,
         given.members());
  }
  return with_own(given, own_, values);
}

Parameters Unknowns::gradient(const Gradient& evaluation, const std::vector<Tie>& ties) const {
  Parameters result = shared(evaluation.by_parameters(), layout_);
  for (const auto& [symbol, index, items] : ties) {
    const Numbers block = Vectors::block(result, index);
    Buffer by_entry = evaluation.buffer(symbol);
    if (items.empty()) {
      if (by_entry.device() != block.device || by_entry.precision() != block.precision)
        by_entry = copy_like(block, numbers(by_entry));
      OnDevice(block.device)->by_member(numbers(by_entry), members_, block);
      continue;
    }
    const std::vector<double> slopes = by_entry.values();
    std::vector<double> sums = Vectors::read(result, index);
    for (std::size_t i = 0; i < slopes.size(); ++i) {
      const int item = items[i % items.size()];
      // NaN marks a member that was left out of the loss.
      if (item != Tie::none && !std::isnan(slopes[i]))
        sums[item * symbol.size() + i / items.size()] += slopes[i];
    }
    Vectors::write(result, index, sums);
  }
  return result;
}

}  // namespace costate::detail
