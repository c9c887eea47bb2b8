// What networks are made of. Each layer computes what its namesake in PyTorch does, from weights in the same
// layout. A value between layers is {features}, {channels, length}, {channels, height, width} or
// {channels, depth, height, width}, with the last index running fastest.
#pragma once

#include <array>
#include <costate/device.hpp>
#include <costate/tensor.hpp>
#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace costate {

/// gelu is the exact form, with erf; swish is x sigmoid(x); gaussian is exp(-x^2); leaky_relu has the slope
/// 0.01 below zero.
enum class Activation { tanh, relu, sigmoid, softplus, swish, gelu, gaussian, elu, leaky_relu, sine };

/// W x + b. Channels need a Flatten before it.
struct Dense {
  int outputs = 0;
  bool bias = true;
};

enum class Border { zeros, periodic };

/// One number for all axes of a window, as in `.size = 3`, or one for each, as in `.size = {3, 5}`.
struct PerAxis {
  constexpr PerAxis(int all) : values{all, all, all} {}  // NOLINT(google-explicit-constructor)
  constexpr PerAxis(int height, int width) : values{height, width, width}, axes(2) {}
  constexpr PerAxis(int depth, int height, int width) : values{depth, height, width}, axes(3) {}

  constexpr int operator[](int axis) const { return values.at(axis); }
  constexpr bool operator==(const PerAxis& other) const { return values == other.values; }

  std::array<int, 3> values;
  int axes = 0;  ///< Zero if one number is for all.
};

/// A convolution in as many dimensions as its input has beside the channels. The kernel is not flipped.
struct Conv {
  int channels = 0;  ///< Of the output.
  PerAxis size = 0;  ///< Of the kernel.
  PerAxis stride = 1;
  PerAxis padding = 0;  ///< Cells added at each end.
  Border border = Border::zeros;
  bool bias = true;
  PerAxis dilation = 1;  ///< Cells from one entry of the kernel to the next.
  int groups = 1;  ///< The channels form this many groups, and an output reads only the inputs of its own.
};

/// The largest entry of each window of each channel. A window that does not fit is left out.
struct MaxPool {
  PerAxis size = 2;
  PerAxis stride = 0;  ///< Zero means `size`.
};

/// The same with the mean.
struct AveragePool {
  PerAxis size = 2;
  PerAxis stride = 0;
};

/// Turns channels into features. No entry moves.
struct Flatten {};

/// Gives all entries together mean 0 and variance 1, then scales and shifts each by weights of its own.
struct LayerNorm {
  double epsilon = 1e-5;  ///< Added to the variance.
};

/// Multiplies by a Model::dropout mask. All calls of the network, and all rows of a matrix, share it.
struct Dropout {
  double rate = 0.5;
};

/// One step of a recurrent network. It maps an input followed by the state to the next state. The state has
/// `hidden` entries; an LSTM's has twice as many, h and then c.
struct Recurrent {
  enum class Kind { rnn, gru, lstm };
  Kind kind = Kind::gru;
  int hidden = 0;
};

/// Gives a CustomLayer its arrays, in the network's precision and on its device. They become a part of the
/// network's block in the order in which they are first asked for, and have these names in weight files. C++
/// leaves the order within one expression open, so ask for each in a statement of its own.
class LayerWeights {
 public:
  virtual ~LayerWeights() = default;

  /// It starts uniform between -limit and limit, and counts in Network::squared_weights. A limit of zero
  /// means Glorot's, for extents that begin with a layer's outputs and inputs.
  virtual Tensor weight(const std::string& name, const std::vector<int>& extents, double limit) = 0;
  Tensor weight(const std::string& name, const std::vector<int>& extents) { return weight(name, extents, 0); }
  /// A bias or a gain, whose entries all start from one value.
  virtual Tensor bias(const std::string& name, const std::vector<int>& extents, double start) = 0;
  Tensor bias(const std::string& name, const std::vector<int>& extents) { return bias(name, extents, 0); }
  /// The same, but training leaves it alone. Only a weight file or Parameters::set changes it.
  virtual Tensor fixed(const std::string& name, const std::vector<int>& extents, double start) = 0;
  /// Numbers that never change, and are not saved.
  virtual Tensor array(std::vector<double> values, const std::vector<int>& extents) = 0;
};

/// A layer of your own, as a function of its input and its weights.
struct CustomLayer {
  /// Weight files hold it, and fit only a layer of the same name. So it should tell all of its settings.
  std::string name;
  /// The first axis of `x` and of the result counts the rows that the network is applied to. It is called
  /// when the network is declared, and again for each use, so it must always ask for the same arrays.
  std::function<Tensor(const Tensor& x, LayerWeights& weights)> apply;
};

// These are written in that way; see src/model/layers/custom_layers.cpp.
CustomLayer leaky_relu(double slope);
/// Over the features or the channels.
CustomLayer softmax();
/// Gives each group of channels mean 0 and variance 1, then scales and shifts each channel.
CustomLayer group_norm(int groups, double epsilon = 1e-5);

/// The members of a batch are solved apart, so a batch norm cannot take its statistics over them.
enum class Statistics {
  stored,  ///< `running_mean` and `running_var`, as in PyTorch's evaluation mode. Training leaves them alone.
  rows,    ///< Those of the rows that the network is applied to, and of their positions.
};
CustomLayer batch_norm(Statistics statistics = Statistics::stored, double epsilon = 1e-5);

/// The transpose of a convolution with these windows, which gives `layer.channels` channels. With a stride it
/// enlarges its input. `output_padding` adds cells at the end of each axis.
CustomLayer conv_transpose(const Conv& layer, PerAxis output_padding = 0);
/// Multi-head self-attention, on an input of {length, features}.
CustomLayer attention(int heads);

struct Layer;

/// x + layers(x)
struct Residual {
  std::vector<Layer> layers;
};

struct Layer : std::variant<Activation, Dense, Conv, MaxPool, AveragePool, Flatten, LayerNorm, Dropout,
                            Recurrent, Residual, CustomLayer> {
  using variant::variant;
};

struct NetworkOptions {
  Precision precision = Precision::f64;
  /// Weights start Glorot-uniform, drawn from this seed and the network's name. Biases start at zero.
  std::uint64_t seed = 1;
  /// Multiplies the last drawn layer's first weights. A small value lets training start from the known
  /// physics; a model file's `net` line has 0.1 by default.
  double last_layer_scale = 1;
};

/// Layers that are applied in turn. Give it to Model::network.
struct Sequence {
  std::vector<int> input;  ///< {features}, or channels followed by one to three extents.
  std::vector<Layer> layers;
  NetworkOptions options{};
};

/// Dense layers, with the activation after each but the last. `widths` starts with the number of inputs and
/// ends with the number of outputs.
Sequence mlp(const std::vector<int>& widths, const Layer& activation = Activation::tanh,
             NetworkOptions options = {});

/// A Recurrent layer alone, to be called as `next = network({input, state})`.
Sequence recurrent(Recurrent::Kind kind, int inputs, int hidden, NetworkOptions options = {});

}  // namespace costate
