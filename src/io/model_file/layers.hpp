// The layers of a model file's `sequence`.
#pragma once

#include "src/io/model_file/terms.hpp"

namespace costate::detail::modelfile {

/// Refuses unknown layers and arguments. Whether the layers fit each other is left to the network.
std::vector<Layer> layers_of(const std::vector<LayerLine>& lines, const ModelSource& source,
                             NumberWalk& numbers);

}  // namespace costate::detail::modelfile
