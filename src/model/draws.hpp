// The features that costate draws for the members of a batch: dropout masks and noise.
#pragma once

#include <costate/batch.hpp>
#include <costate/model.hpp>

namespace costate::detail {

/// The batch with each Model::noise drawn that it does not set.
Batch with_noise(const Model& model, const Batch& batch, std::uint64_t seed);

/// Whether `with_noise` has drawn any for the batch.
bool has_drawn_noise(const Batch& batch);
/// Sets in a batch of the model, or of a copy with the same nodes, another draw of what was drawn for
/// `whole`.
Batch with_other_noise(const Model& model, Batch batch, const Batch& whole, std::uint64_t seed);

}  // namespace costate::detail
