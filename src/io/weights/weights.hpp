// What the command needs of weight files beyond their public interface.
#pragma once

#include <costate/weights.hpp>

#include "src/model/declarations.hpp"

namespace costate::detail {

/// The bytes that `save_weights` writes.
std::string encode_weights(const Model& model, const Parameters& parameters, const WeightOptions& options);

/// Why weights that were saved for these layers do not fit the network, or nothing.
std::string layers_objection(const Declarations::Parameter& network, const std::string& saved);

/// Whether the range could have come from training.
bool is_valid(const InputRange& range);

}  // namespace costate::detail
