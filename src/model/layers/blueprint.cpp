// Each layer: the arrays it declares, the extents it leaves, and its function, written as graph operations.
#include "src/model/layers/blueprint.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numbers>
#include <optional>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/model/layers/custom_weights.hpp"
#include "src/model/layers/description.hpp"
#include "src/model/layers/windows.hpp"

namespace costate::detail {
namespace {

using Function = Blueprint::Function;
using Slot = Blueprint::Slot;
using Slots = std::vector<Expr>;

Expr activate(Activation activation, const Expr& x) {
  switch (activation) {
    case Activation::tanh: return tanh(x);
    case Activation::relu: return relu(x);
    case Activation::sigmoid: return sigmoid(x);
    case Activation::softplus: return softplus(x);
    case Activation::swish: return x * sigmoid(x);
    case Activation::gelu: return x * (0.5 + 0.5 * erf(x * (1 / std::numbers::sqrt2)));
    case Activation::gaussian: return exp(-square(x));
    case Activation::elu: return apply(Op::elu, {x});
    case Activation::leaky_relu: return leaky(x, 0.01);
    case Activation::sine: return sin(x);
  }
  fail("{} is not an activation", static_cast<int>(activation));
}

/// Columns first, ..., first + count - 1 of a matrix.
Expr columns(const Expr& x, int first, int count) {
  const Shape shape{x.shape().rows, count};
  std::vector<int> indices(shape.size());
  for (int i = 0; i < shape.size(); ++i) indices[i] = i / count * x.shape().columns + first + i % count;
  return reshape(gather(x, indices), shape);
}

/// Two matrices of one shape, side by side.
Expr beside(const Expr& left, const Expr& right) {
  const auto [rows, width] = left.shape();
  std::vector<int> indices(2 * static_cast<std::size_t>(left.size()));
  for (int i = 0; i < std::ssize(indices); ++i)
    indices[i] = i / width % 2 * left.size() + i / width / 2 * width + i % width;
  return reshape(gather(concat({left, right}), indices), {rows, 2 * width});
}

Expr row_means(const Expr& x) {
  const auto [rows, width] = x.shape();
  std::vector<int> indices(x.size());
  for (int i = 0; i < x.size(); ++i) indices[i] = i / width;
  return scatter_add(x, indices, rows) / width;
}

/// The next state of a cell, from W_ih x + b_ih and W_hh h + b_hh, which hold the gates side by side.
Expr next_state(const Recurrent& cell, const Expr& of_input, const Expr& of_state, const Expr& state) {
  const auto part = [&](const Expr& all, int index) {
    return columns(all, index * cell.hidden, cell.hidden);
  };
  if (cell.kind == Recurrent::Kind::rnn) return tanh(of_input + of_state);
  if (cell.kind == Recurrent::Kind::gru) {
    const Expr both = sigmoid(columns(of_input, 0, 2 * cell.hidden) + columns(of_state, 0, 2 * cell.hidden));
    const Expr reset = part(both, 0), update = part(both, 1);
    const Expr fresh = tanh(part(of_input, 2) + reset * part(of_state, 2));
    return fresh + update * (state - fresh);
  }
  const Expr all = of_input + of_state;
  const Expr input = sigmoid(part(all, 0)), forget = sigmoid(part(all, 1)), fresh = tanh(part(all, 2));
  const Expr memory = forget * part(state, 1) + input * fresh;
  return beside(sigmoid(part(all, 3)) * tanh(memory), memory);
}

class Designer {
 public:
  explicit Designer(Blueprint& out) : out_(out), extents_(out.input) {}

  /// The layers are named by `prefix` and their index.
  Function sequence(const std::vector<Layer>& layers, const std::string& prefix) {
    std::vector<Function> functions;
    for (const Layer& layer : layers) {
      layer_ = prefix + std::to_string(functions.size());
      functions.push_back(std::visit(*this, static_cast<const Layer::variant&>(layer)));
    }
    return [functions](Expr x, const Slots& slots) {
      for (const Function& function : functions) x = function(x, slots);
      return x;
    };
  }

  Function operator()(Activation activation) {
    activate(activation, 0);  // Refuses an unknown one now.
    return [=](const Expr& x, const Slots&) { return activate(activation, x); };
  }

  Function operator()(const Dense& dense) {
    const int inputs = features(), outputs = dense.outputs;
    start_drawn_layer();
    const std::size_t weight = add_weight("weight", {outputs, inputs}, 1.0 * inputs + outputs);
    const auto bias =
        dense.bias ? std::optional(add(Slot::bias, "bias", {outputs}, {1, outputs})) : std::nullopt;
    extents_ = {outputs};
    return [=](const Expr& x, const Slots& slots) {
      return matmul(x, slots[weight], {.b = true}) + (bias ? slots[*bias] : 0);
    };
  }

  Function operator()(const Conv& conv) {
    const Windows windows = windows_of(where(), extents_, conv);
    const int inputs = extents_[0], outputs = conv.channels, groups = conv.groups;
    if (groups < 1 || inputs % groups != 0 || outputs % groups != 0) {
      fail("{}: {} groups do not divide both the {} channels that it gets and the {} that it gives", where(),
           groups, inputs, outputs);
    }
    start_drawn_layer();
    const std::size_t weight = add_weight("weight", kernel_extents(windows, extents_, conv),
                                          (1.0 * inputs + outputs) / groups * windows.taps());
    const auto bias =
        conv.bias ? std::optional(add(Slot::bias, "bias", {outputs}, {outputs, 1})) : std::nullopt;
    extents_ = result_extents(windows, extents_, outputs);
    entries();
    return [=](const Expr& x, const Slots& slots) {
      return convolve_rows(windows, groups, x, slots[weight], bias ? slots[*bias] : 0);
    };
  }

  Function operator()(const MaxPool& pool) {
    return [windows = pooling(pool.size, pool.stride)](const Expr& x, const Slots&) {
      return largest_in_windows(windows, x);
    };
  }

  Function operator()(const AveragePool& pool) {
    return [windows = pooling(pool.size, pool.stride)](const Expr& x, const Slots&) {
      return mean_in_windows(windows, x);
    };
  }

  Function operator()(const Flatten& /*flatten*/) {
    extents_ = {entries()};
    return [](const Expr& x, const Slots&) { return x; };
  }

  Function operator()(const LayerNorm& norm) {
    if (!(norm.epsilon > 0 && std::isfinite(norm.epsilon)))
      fail("{}: epsilon is {}; it must be positive and finite", where(), norm.epsilon);
    const std::size_t gain = add(Slot::bias, "weight", extents_, {1, entries()});
    out_.slots[gain].limit = 1;
    const std::size_t bias = add(Slot::bias, "bias", extents_, {1, entries()});
    return [=](const Expr& x, const Slots& slots) {
      const Expr centred = x - row_means(x);
      return centred * (1 / sqrt(row_means(square(centred)) + norm.epsilon)) * slots[gain] + slots[bias];
    };
  }

  Function operator()(const Dropout& dropout) {
    if (!(dropout.rate >= 0 && dropout.rate < 1))
      fail("{}: the rate is {}; it must lie in [0, 1)", where(), dropout.rate);
    out_.slots.push_back({Slot::mask, layer_, extents_, {1, entries()}, dropout.rate});
    return [mask = out_.slots.size() - 1](const Expr& x, const Slots& slots) { return x * slots[mask]; };
  }

  Function operator()(const Recurrent& cell) {
    if (cell.kind != Recurrent::Kind::rnn && cell.kind != Recurrent::Kind::gru &&
        cell.kind != Recurrent::Kind::lstm)
      fail("{}: {} is not a kind of cell", where(), static_cast<int>(cell.kind));
    const int hidden = cell.hidden;
    const int gates = entries_of(where(), {cell.kind == Recurrent::Kind::rnn   ? 1
                                           : cell.kind == Recurrent::Kind::gru ? 3
                                                                               : 4,
                                           hidden});
    const int states = cell.kind == Recurrent::Kind::lstm ? 2 * hidden : hidden, inputs = features() - states;
    if (inputs < 1)
      fail("{}: a cell takes an input and then {} states, but gets {} features in all", where(), states,
           features());
    start_drawn_layer();
    const std::size_t first = add_weight("weight_ih", {gates, inputs}, 1.0 * inputs + hidden);
    add_weight("weight_hh", {gates, hidden}, 2.0 * hidden);
    for (const char* name : {"bias_ih", "bias_hh"}) add(Slot::bias, name, {gates}, {1, gates});
    extents_ = {states};
    return [=](const Expr& x, const Slots& slots) {
      const Expr of_input = matmul(columns(x, 0, inputs), slots[first], {.b = true}) + slots[first + 2];
      const Expr of_state =
          matmul(columns(x, inputs, hidden), slots[first + 1], {.b = true}) + slots[first + 3];
      return next_state(cell, of_input, of_state, columns(x, inputs, states));
    };
  }

  Function operator()(const Residual& residual) {
    const std::string place = where();
    const std::vector<int> before = extents_;
    const Function inner = sequence(residual.layers, layer_ + ".");
    if (extents_ != before) {
      fail("{}: a residual's layers must keep the shape {}, but give {}", place, fmt::join(before, " x "),
           fmt::join(extents_, " x "));
    }
    return [=](const Expr& x, const Slots& slots) { return x + inner(x, slots); };
  }

  /// It is tried on a graph of its own, to learn its arrays and the extents of its result.
  Function operator()(const CustomLayer& layer) {
    if (layer.name.empty() || !layer.apply) fail("{}: a custom layer needs a name and a function", where());
    const std::size_t first = out_.slots.size();
    const CustomUse use{layer, where(), layer_ + ".", extents_};
    extents_ = use.declare(out_.slots);
    entries();
    const std::vector<Slot> own(out_.slots.begin() + static_cast<std::ptrdiff_t>(first), out_.slots.end());
    if (std::ranges::count(own, Slot::weight, &Slot::kind) > 0) last_drawn_ = first;
    return [use, own, first, extents = extents_](const Expr& x, const Slots& slots) {
      return use.apply(x, own, std::span(slots).subspan(first), extents);
    };
  }

  int entries() const { return entries_of(where(), extents_); }

  void scale_last_drawn_layer(double factor) {
    for (std::size_t i = last_drawn_; i < out_.slots.size(); ++i)
      out_.slots[i].limit *= out_.slots[i].kind == Slot::weight ? factor : 1;
  }

 private:
  std::string where() const {
    return fmt::format("network '{}'{}{}", out_.name, layer_.empty() ? "" : ", layer ", layer_);
  }

  int features() const {
    if (extents_.size() > 1)
      fail("{}: it takes features, but gets {}; put a Flatten before it", where(),
           fmt::join(extents_, " x "));
    return extents_[0];
  }

  Windows pooling(PerAxis size, PerAxis stride) {
    const Windows windows =
        windows_of(where(), extents_, {.size = size, .stride = stride == 0 ? size : stride});
    extents_ = result_extents(windows, extents_, extents_[0]);
    return windows;
  }

  void start_drawn_layer() { last_drawn_ = out_.slots.size(); }

  std::size_t add(Slot::Kind kind, const std::string& name, std::vector<int> extents, Shape shape) {
    out_.slots.push_back({kind, layer_.empty() ? name : layer_ + "." + name, std::move(extents), shape});
    return out_.slots.size() - 1;
  }

  /// `fans` is the sum of a unit's inputs and outputs, by which Glorot and Bengio scale the first weights.
  std::size_t add_weight(const std::string& name, const std::vector<int>& extents, double fans) {
    const int count = entries_of(where(), extents);
    const std::size_t index = add(Slot::weight, name, extents, {extents[0], count / extents[0]});
    out_.slots[index].limit = std::sqrt(6 / fans);
    return index;
  }

  Blueprint& out_;
  std::vector<int> extents_;  // Of the value so far.
  std::string layer_;
  std::size_t last_drawn_ = 0;
};

}  // namespace

Blueprint::Blueprint(std::string network, const Sequence& sequence)
    : name(std::move(network)), input(sequence.input) {
  if (input.empty() || input.size() > 4) {
    fail("network '{}': its input must be {{features}}, or channels followed by one to three extents", name);
  }
  inputs = entries_of(fmt::format("network '{}', the input", name), input);
  Designer designer(*this);
  // A cell alone is PyTorch's GRUCell or the like, whose tensors have no index before their names.
  const Recurrent* alone =
      sequence.layers.size() == 1 ? std::get_if<Recurrent>(sequence.layers.data()) : nullptr;
  apply = alone != nullptr ? designer(*alone) : designer.sequence(sequence.layers, "");
  designer.scale_last_drawn_layer(sequence.options.last_layer_scale);
  outputs = designer.entries();
  description = describe(sequence);
}

}  // namespace costate::detail
