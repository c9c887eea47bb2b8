#pragma once

#include <costate/expr.hpp>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace costate {

/// gelu is the exact form, with erf; swish is x sigmoid(x); gaussian is exp(-x^2).
enum class Activation { tanh, relu, sigmoid, softplus, swish, gelu, gaussian };

struct NetworkOptions {
  Precision precision = Precision::f64;
  /// Weights start Glorot-uniform, drawn from this seed and the network's name. Biases start at zero.
  std::uint64_t seed = 1;
  /// Multiplies the last layer's first weights. A small value lets training start from the known physics.
  double last_layer_scale = 1;
};

/// Dense layers, with the activation after each but the last.
struct Mlp {
  std::vector<int> widths;
  Activation activation = Activation::tanh;
  NetworkOptions options{};
};

/// `widths` starts with the number of inputs and ends with the number of outputs.
inline Mlp mlp(std::vector<int> widths, Activation activation = Activation::tanh,
               NetworkOptions options = {}) {
  return {std::move(widths), activation, options};
}

/// A model's network, to be called in its equations. Get one from Model::network.
class Network {
 public:
  /// Maps a vector to a vector, or each row of a matrix to a row. The result has the precision and the
  /// device of the input, wherever the network runs.
  Expr operator()(const Expr& input) const;
  Expr operator()(std::initializer_list<Expr> inputs) const { return (*this)(concat(inputs)); }

  /// The sum of the squared weights, biases left out: the usual penalty.
  Expr squared_weights() const;

 private:
  friend class Model;
  struct Layer {
    Expr weight, bias;
  };
  std::string name_;
  std::vector<Layer> layers_;
  Activation activation_ = Activation::tanh;
  Memory memory_ = Memory::mapped;
};

}  // namespace costate
