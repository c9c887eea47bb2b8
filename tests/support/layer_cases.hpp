// The networks of scripts/pytorch_layers.py, and what PyTorch computed with them.
#pragma once

#include <costate/costate.hpp>
#include <map>

namespace costate::test {

inline const std::string pytorch_file = "tests/reference/layers.safetensors";

std::map<std::string, Sequence> layer_cases();
/// The part of those that has custom layers, and in them the functions of expressions.
std::map<std::string, Sequence> custom_layer_cases();

/// A case's "input", "output", "cotangent" or "by_input": three samples, one after the other.
std::vector<double> from_pytorch(const std::string& name, const std::string& part);

/// x' = 0 and y' = net(x) from y = 0, so that y(1) is the network's value.
struct Applied {
  Applied(const Sequence& layers, Device device);

  /// The outputs of all members.
  std::vector<double> outputs(const Parameters& parameters, const std::vector<double>& inputs) const;

  Model model;
  Expr x, y;
  Options options{.method = Method::rk4, .fixed_step = 1, .by_initial = true, .compile = false};
};

}  // namespace costate::test
