// A neural network as a part of a model. Calling it on an expression records its layers in the model's graph,
// and its weights are one block of the model's parameters.
#pragma once

#include <costate/expr.hpp>
#include <costate/layers.hpp>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

namespace costate {

namespace detail {
struct Blueprint;
}

/// A model's network, to be called in its equations. Get one from Model::network.
class Network {
 public:
  /// Maps a vector to a vector, or each row of a matrix to a row. An input with channels may also come as one
  /// matrix, whose rows run along its last axis; the result is then a vector, or such a matrix if it has as
  /// many entries. The result has the precision and the device of the input, wherever the network runs.
  Expr operator()(const Expr& input) const;
  Expr operator()(std::initializer_list<Expr> inputs) const { return (*this)(concat(inputs)); }

  /// One of its arrays, such as "0.weight", by its name in a weight file. It is in double on the CPU.
  Tensor weights(std::string_view name) const;
  /// The sum of the squared weights, with biases and layer norms left out: the usual penalty.
  Expr squared_weights() const;

 private:
  friend class Model;
  const detail::Blueprint& blueprint() const;

  std::shared_ptr<const detail::Blueprint> blueprint_;
  std::vector<Expr> slots_;  // Its weights and masks.
  Memory memory_ = Memory::mapped;
};

}  // namespace costate
