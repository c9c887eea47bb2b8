#include "src/train/unknowns.hpp"

#include "solvers/members.hpp"
#include "src/device/driver.hpp"
#include "src/device/fail.hpp"
#include "src/device/transfer.hpp"
#include "src/graph/declarations.hpp"

namespace costate::detail {
namespace {

Numbers block_of(const Parameters& x, std::size_t index) {
  return Vectors::entries(x, x.blocks()[index].offset, x.blocks()[index].size);
}

/// A copy of `values`, on the device and in the precision of `place`.
Buffer copy_like(Numbers place, Numbers values) {
  Buffer result = Buffer::uninitialized(values.size, place.precision, place.device);
  copy(values, numbers(result));
  return result;
}

/// The model's blocks come first in each part of the joined vector, so they are all that two layouts share.
void copy_shared(const Parameters& from, Parameters& to) {
  for (std::size_t i = 0; i < std::min(Vectors::parts(from), Vectors::parts(to)); ++i) {
    const Numbers source = Vectors::part(from, i), target = Vectors::part(to, i);
    const std::size_t size = std::min(source.size, target.size);
    copy(source.part(0, size), target.part(0, size));
  }
}

}  // namespace

Unknowns::Unknowns(Objective& objective) : objective_(objective), members_(objective.batch().members()) {
  const Declarations& model = Declarations::of(objective.model());
  const Ensemble& ensemble = objective.options().ensemble;
  const Device device = ensemble.devices.size() == 1 ? ensemble.devices[0] : Device::cpu();
  const std::shared_ptr<const Layout> declared = model.layout();
  const std::shared_ptr<const Members> batch = Members::of(objective.batch());
  std::vector<Block> blocks = declared->blocks;
  for (const Members::Column& column : batch->columns) {
    const Declarations::Parameter* parameter = model.parameter_of(node_of(column.symbol));
    if (parameter == nullptr || parameter->frozen || column.symbol.size() == 0) continue;
    own_.push_back({column.symbol, blocks.size()});
    blocks.push_back({.name = parameter->name + " of the members",
                      .size = members_ * column.symbol.size(),
                      .precision = device.is_cpu() ? Precision::f64 : ensemble.precision,
                      .device = device});
  }
  if (own_.empty()) return;
  layout_ = std::make_shared<Layout>(std::move(blocks));
  shared_ = Vectors::zeros(declared);
}

Parameters Unknowns::joined(const Parameters& shared) const {
  Parameters result = Vectors::zeros(layout_);
  copy_shared(shared, result);
  return result;
}

Parameters Unknowns::start(Parameters shared) const {
  if (own_.empty()) return shared;
  Parameters result = joined(shared);
  for (const Own& own : own_) {
    const Numbers block = block_of(result, own.block);
    const std::vector<double> given = objective_.batch().values(own.symbol);
    std::vector<double> each(block.size);
    for (std::size_t i = 0; i < each.size(); ++i) each[i] = given[i % given.size()];
    copy(numbers(each), block);
  }
  return result;
}

const Parameters& Unknowns::shared(const Parameters& unknowns) {
  if (own_.empty()) return unknowns;
  copy_shared(unknowns, shared_);
  return shared_;
}

Batch Unknowns::batch(const Parameters& unknowns) const {
  Batch result = objective_.batch();
  if (!own_.empty() && result.members() != members_) {
    fail("train: the batch went from {} members to {} while their own parameters were being fitted", members_,
         result.members());
  }
  for (const Own& own : own_) {
    const Numbers block = block_of(unknowns, own.block);
    result.set(own.symbol, copy_like(block, block));
  }
  return result;
}

Trial Unknowns::evaluate(const Parameters& unknowns) {
  if (own_.empty()) return {objective_.evaluate(unknowns)};
  const Batch given = objective_.batch();
  objective_.set_batch(batch(unknowns));
  Trial trial;
  try {
    trial.evaluation = objective_.evaluate(shared(unknowns));
  } catch (...) {
    objective_.set_batch(given);
    throw;
  }
  objective_.set_batch(given);
  if (!trial.ok()) return trial;

  trial.joined = joined(trial.evaluation.parameters());
  for (const Own& own : own_) {
    const Numbers block = block_of(trial.joined, own.block);
    Buffer by_entry = trial.evaluation.buffer(own.symbol);
    if (by_entry.device() != block.device || by_entry.precision() != block.precision)
      by_entry = copy_like(block, numbers(by_entry));
    OnDevice(block.device)->by_member(numbers(by_entry), members_, block);
  }
  return trial;
}

}  // namespace costate::detail
