// A sequence of layers with its shapes worked out: the arrays it needs, and its function of them.
#pragma once

#include <costate/expr.hpp>
#include <costate/layers.hpp>
#include <functional>
#include <string>

namespace costate::detail {

struct Blueprint {
  /// An array that a layer uses.
  struct Slot {
    enum Kind { weight, bias, fixed, mask };
    Kind kind;
    std::string name;          ///< As in a state_dict: "0.weight". A mask has its layer's: "2".
    std::vector<int> extents;  ///< As in PyTorch.
    Shape shape;               ///< In the graph.
    double limit = 0;  ///< A weight starts within it, a mask has this rate, and all else starts at it.
  };
  /// Maps each row of `x` to a row, given a value for each slot.
  using Function = std::function<Expr(const Expr& x, const std::vector<Expr>& slots)>;

  /// Throws, naming the layer, unless each fits what comes before it.
  Blueprint(std::string network, const Sequence& sequence);

  std::string name;
  /// All that decides its function beside the weights: "input 2, dense 16, tanh, dense 1". Weight files hold
  /// this text and are compared by it, so its words never change.
  std::string description;
  std::vector<int> input;
  int inputs = 0, outputs = 0;  ///< The entries of a row.
  std::vector<Slot> slots;
  Function apply;
};

}  // namespace costate::detail
