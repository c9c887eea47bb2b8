// Weights as safetensors files, with the names and shapes of a PyTorch state_dict: "net.0.weight" for the
// first layer of the network "net", "gru.weight_ih" for a cell, and "rate" for a parameter or a constant.
#pragma once

#include <costate/model.hpp>
#include <map>
#include <string>

namespace costate {

struct WeightOptions {
  /// One network or parameter, instead of all. A network's own name is then left out of its tensors' names.
  std::string only{};
  /// What the names in the file start with, such as "model.encoder". Loading ignores all other tensors.
  std::string prefix{};
  /// For loading, the file's name for a network, a layer, a tensor or a parameter of the model, where the
  /// file leaves that in doubt: {{"f", "decoder"}}, or {{"f.0", "encode"}, {"f.2", "decode"}}.
  std::map<std::string, std::string> names{};
};

/// The file also states each network's layers and its Parameters::trained_range. An older file is replaced
/// only once the new one is whole.
void save_weights(const Model& model, const Parameters& parameters, const std::string& path,
                  const WeightOptions& options = {});

/// Overwrites `parameters`, which come from Model::parameters. Layers with other names, such as "fc1" or
/// "_orig_mod.net.0", are found if they fit in one way only, and unrelated tensors are ignored. If a network
/// has other layers than the file's, or a tensor is missing, of another shape or not finite, it throws and
/// changes nothing.
/// It returns the names of the tensors that it has ignored.
std::vector<std::string> load_weights(const Model& model, Parameters& parameters, const std::string& path,
                                      const WeightOptions& options = {});

}  // namespace costate
