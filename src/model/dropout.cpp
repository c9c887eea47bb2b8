#include <costate/batch.hpp>

#include "src/base/random.hpp"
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

}  // namespace costate
