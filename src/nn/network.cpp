// Dense networks, written as graph operations. A network on a GPU is its layers between two transfers.
#include <cmath>
#include <costate/model.hpp>
#include <numbers>

#include "src/device/fail.hpp"
#include "src/graph/build.hpp"
#include "src/graph/declarations.hpp"
#include "src/graph/random.hpp"

namespace costate {

using detail::fail;

namespace {

Expr activate(Activation activation, const Expr& x) {
  switch (activation) {
    case Activation::tanh: return tanh(x);
    case Activation::relu: return relu(x);
    case Activation::sigmoid: return sigmoid(x);
    case Activation::softplus: return softplus(x);
    case Activation::swish: return x * sigmoid(x);
    case Activation::gelu: return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)));
    case Activation::gaussian: return exp(-square(x));
  }
  fail("{} is not an activation", static_cast<int>(activation));
}

std::vector<double> glorot_uniform(const Mlp& mlp, std::string_view name) {
  detail::Random random(mlp.options.seed, name);
  std::vector<double> values;
  for (std::size_t layer = 1; layer < mlp.widths.size(); ++layer) {
    const int in = mlp.widths[layer - 1], out = mlp.widths[layer];
    detail::check_shape(fmt::format("network '{}', layer {}", name, layer), {out, in});
    const double scale = layer + 1 == mlp.widths.size() ? mlp.options.last_layer_scale : 1;
    const double limit = scale * std::sqrt(6.0 / (in + out));
    for (int i = 0; i < in * out; ++i) values.push_back(limit * (2 * random.uniform() - 1));
    values.resize(values.size() + out);
  }
  return values;
}

}  // namespace

Network Model::network(std::string name, const Mlp& layers, Device device, Memory memory) {
  if (layers.widths.size() < 2)
    fail("network '{}': give at least two widths, of the input and of the output", name);
  detail::Declarations& model = edit();
  const detail::Type type{{}, layers.options.precision, -1 - model.graph->new_symbol()};
  const int symbol =
      model.add_parameter({.name = name,
                           .precision = type.precision,
                           .place = type.place,
                           .values = std::make_shared<std::vector<double>>(glorot_uniform(layers, name))});
  model.placement[type.place] = device;

  std::size_t offset = 0;
  const auto next = [&](Shape shape) {
    Expr leaf = model.graph->add(
        {.op = detail::Op::parameter, .type = type.with(shape), .symbol = symbol, .offset = offset});
    offset += shape.size();
    return leaf;
  };
  Network network;
  network.name_ = std::move(name);
  network.activation_ = layers.activation;
  network.memory_ = memory;
  for (std::size_t i = 1; i < layers.widths.size(); ++i) {
    network.layers_.push_back({next({layers.widths[i], layers.widths[i - 1]}), next({1, layers.widths[i]})});
  }
  return network;
}

Expr Network::operator()(const Expr& input) const {
  if (layers_.empty()) fail("this Network is empty; get one from Model::network");
  const Expr& first = layers_[0].weight;
  detail::Graph* graph = detail::graph_of(first);
  if (detail::graph_of(input) == nullptr) return (*this)(graph->constant(*detail::constant_value(input), {}));
  if (detail::graph_of(input) != graph) fail("network '{}': the input belongs to another model", name_);
  const int inputs = first.shape().columns;
  const bool is_vector = input.size() == inputs && (input.shape().columns == 1 || input.shape().rows == 1);
  if (!is_vector && input.shape().columns != inputs) {
    fail("network '{}' takes {} inputs, but was given {}", name_, inputs, detail::describe(input.shape()));
  }

  const detail::Type outside = detail::type_of(input), inside = detail::type_of(first);
  Expr x = detail::move_to(cast(input, inside.precision), inside.place, memory_);
  x = reshape(x, {input.size() / inputs, inputs});
  for (const Layer& layer : layers_) {
    x = matmul(x, layer.weight, {.b = true}) + layer.bias;
    if (&layer != &layers_.back()) x = activate(activation_, x);
  }
  x = cast(detail::move_to(x, outside.place, memory_), outside.precision);
  return input.shape() == Shape{inputs, 1} ? reshape(x, {x.size(), 1}) : x;
}

Expr Network::squared_weights() const {
  Expr total;
  for (const Layer& layer : layers_) {
    const Expr column = reshape(layer.weight, {layer.weight.size(), 1});
    total += matmul(column, column, {.a = true});
  }
  return detail::on_host(total);
}

}  // namespace costate
