// Which tensors of a file are meant for a block of the model.
//
// PyTorch names a tensor by the path of attributes that leads to it, such as "_orig_mod.func.fc1.weight", and
// a file does not keep the order of the layers. So layers are told apart by their shapes and by the numbers
// in their names. Where these leave a choice, nothing is guessed.
#pragma once

#include <costate/weights.hpp>

#include "src/base/safetensors.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

/// Two parts of a name with a dot between them, unless one is empty.
std::string dotted(std::string_view first, std::string_view second);

/// What the names of a block's tensors start with when it is saved.
std::string saved_scope(const Declarations::Parameter& block, const WeightOptions& options);

struct FoundTensors {
  /// The file's name for each of the block's tensors. The file may lack it, or have it in another shape.
  std::vector<std::string> names;
  /// What those names start with, unless the user has named single layers.
  std::optional<std::string> scope;
};

/// Throws if the file has several candidates, or more layers than the network.
FoundTensors find_tensors(const TensorReader& file, const Declarations::Parameter& block,
                          const WeightOptions& options);

/// Whether a key of WeightOptions::names is the block or a part of it.
bool names_part_of(const std::string& key, const Declarations::Parameter& block);

/// WeightOptions::names from a text such as "f.0=encode, f.2=decode".
std::map<std::string, std::string> parse_weight_names(std::string_view text);

/// "'a' [16, 2], 'b' [16] and 20 more", for a message.
std::string some_tensors(const TensorReader& file);

}  // namespace costate::detail
