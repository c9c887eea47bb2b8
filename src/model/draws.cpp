#include "src/model/draws.hpp"

#include <algorithm>
#include <numbers>

#include "src/base/random.hpp"
#include "src/model/batch_data.hpp"
#include "src/model/declarations.hpp"

namespace costate {

Batch with_dropout(const Model& model, Batch batch, std::uint64_t seed) {
  for (const detail::Declarations::Feature& mask : detail::Declarations::of(model).features) {
    if (!mask.dropout) continue;
    detail::Random random(seed, mask.name);
    std::vector<double> values(batch.members() * mask.symbol.size());
    for (double& value : values) value = random.uniform() < *mask.dropout ? 0 : 1 / (1 - *mask.dropout);
    batch.set(mask.symbol, values);
  }
  return batch;
}

namespace detail {
namespace {

std::vector<double> draw(const Declarations::Feature& noise, std::size_t members, std::uint64_t seed) {
  Random random(seed, noise.name);
  std::vector<double> values(members * noise.symbol.size());
  for (double& value : values) {  // After Box and Muller.
    const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
    value = radius * std::cos(2 * std::numbers::pi * random.uniform());
  }
  return values;
}

}  // namespace

Batch with_noise(const Model& model, const Batch& batch, std::uint64_t seed) {
  std::optional<BatchData> filled;
  for (const Declarations::Feature& noise : Declarations::of(model).features) {
    const auto sets_it = [&](const BatchData::Column& column) { return same(column.symbol, noise.symbol); };
    if (!noise.is_noise || std::ranges::any_of(BatchData::of(batch)->columns, sets_it)) continue;
    if (!filled) filled = *BatchData::of(batch);
    filled->columns.push_back(
        {noise.symbol, std::make_shared<Buffer>(draw(noise, filled->count, seed)), true});
  }
  return filled ? BatchData::as_batch(*std::move(filled)) : batch;
}

bool has_drawn_noise(const Batch& batch) {
  return std::ranges::any_of(BatchData::of(batch)->columns, &BatchData::Column::is_drawn);
}

Batch with_other_noise(const Model& model, Batch batch, const Batch& whole, std::uint64_t seed) {
  for (const BatchData::Column& column : BatchData::of(whole)->columns) {
    if (!column.is_drawn) continue;
    const Declarations::Feature& noise = *Declarations::of(model).feature_of(id_of(column.symbol));
    batch.set(noise.symbol, draw(noise, batch.members(), seed));
  }
  return batch;
}

}  // namespace detail
}  // namespace costate
