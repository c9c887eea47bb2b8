#include "tests/support/layer_cases.hpp"

#include "src/base/safetensors.hpp"
#include "src/model/layers/windows.hpp"

namespace costate::test {

namespace {

/// A layer that applies a function to each row, as a matrix of this shape.
CustomLayer for_each_row(const std::string& name, Shape shape,
                         const std::function<Expr(const Expr&)>& function) {
  return {name, [=](const Tensor& x, LayerWeights& /*weights*/) {
            std::vector<Expr> rows(x.extents()[0]);
            for (int i = 0; i < std::ssize(rows); ++i)
              rows[i] = function(reshape(x.slice(0, i, 1).entries(), shape));
            return Tensor(concat(rows), {x.extents()[0], rows[0].size()});
          }};
}

Expr functions(const Expr& x) {
  const Expr a = slice(x, 0, 4), b = slice(x, 4, 4);
  return concat({asin(a), acos(a), log10(a + 2), log2(a + 2), expm1(a), asinh(9 * a), atan2(a, b),
                 hypot(a, b), lgamma(3 * a + 3.5), lgamma(a / 3 - 2.5), lgamma(a / 3 - 50.5) / 50,
                 a * ceil(3 * b)});
}

Expr array_functions(const Expr& x) { return transpose(x) * mean(x) + dot(slice(x, 0, 3), slice(x, 3, 3)); }

Expr derivatives(const Expr& x) {
  const Expr y = variable(x), field = tanh(y * gather(y, {2, 0, 1})) + sin(dot(y, y)),
             energy = dot(field, field);
  return concat({grad(energy, y), jvp(field, y, cos(y)), vjp(field, y, cos(y)), jacobian(field, y),
                 hessian(energy, y), divergence(field, y)});
}

Tensor spectra(const Tensor& x, LayerWeights& /*weights*/) {
  const Complex z{x.slice(1, 0, 1), x.slice(1, 1, 1)}, result = ifft(fft(z, 2) * z, 3);
  return result.real.concat(1, result.imaginary);
}

Tensor graph_layer(const Tensor& x, LayerWeights& weights) {
  const CustomLayer along_edges = for_each_row("edges", {4, 2}, [](const Expr& nodes) {
    return sparse_matmul({3, 4}, {{0, 0, 0.5}, {0, 2, 1}, {2, 1, -2}, {2, 3, 0.25}}, nodes);
  });
  return along_edges.apply(x, weights)
      .reshape({x.extents()[0], 3, 2})
      .matmul(weights.weight("mixing", {3, 2}), {.b = true});
}

}  // namespace

std::map<std::string, Sequence> custom_layer_cases() {
  using enum Activation;
  const Conv oblong{.channels = 2,
                    .size = {3, 2},
                    .stride = {2, 1},
                    .padding = {1, 0},
                    .bias = false,
                    .dilation = 2,
                    .groups = 2};
  return {
      {"more_activations",
       {{3}, {Dense{5}, elu, Dense{5}, leaky_relu, Dense{5}, costate::leaky_relu(0.2), sine, softmax()}}},
      {"norms", {{4, 3}, {group_norm(2), batch_norm(Statistics::stored, 0.1), softmax()}}},
      {"transposed1d", {{2, 3}, {conv_transpose({.channels = 3, .size = 3, .stride = 2, .padding = 1}, 1)}}},
      {"transposed2d", {{4, 4, 5}, {conv_transpose(oblong)}}},
      {"attention", {{3, 4}, {attention(2)}}},
      {"graph", {{4, 2}, {CustomLayer{"graph", graph_layer}}}},
      {"functions", {{3}, {Dense{8}, tanh, for_each_row("functions", {8, 1}, functions)}}},
      {"array_functions", {{2, 3}, {Conv{2, 1}, for_each_row("array functions", {2, 3}, array_functions)}}},
      {"spectra", {{2, 3, 36}, {Conv{2, 1}, CustomLayer{"spectra", spectra}}}},
      {"derivatives", {{2}, {Dense{3}, for_each_row("derivatives", {3, 1}, derivatives)}}}};
}

std::map<std::string, Sequence> layer_cases() {
  using enum Activation;
  Sequence activations{{3}, {}};
  for (const Activation each : {tanh, relu, sigmoid, softplus, swish, gelu})
    activations.layers.insert(activations.layers.end(), {Dense{3}, each});
  const Conv periodic{.channels = 2, .size = 3, .padding = 1, .border = Border::periodic};
  std::map<std::string, Sequence> cases{
      {"dense", {{3}, {Dense{4}, Dense{.outputs = 2, .bias = false}}}},
      {"activations", activations},
      {"conv1d", {{2, 8}, {Conv{.channels = 3, .size = 3, .stride = 2, .padding = 2}}}},
      {"conv1d_periodic",
       {{2, 5}, {Conv{.channels = 2, .size = 4, .padding = 2, .border = Border::periodic, .bias = false}}}},
      {"conv2d", {{2, 5, 6}, {Conv{.channels = 3, .size = 3, .stride = 2, .padding = 1}}}},
      {"conv2d_periodic", {{1, 4, 5}, {periodic}}},
      {"pool1d", {{1, 15}, {Conv{2, 2}, MaxPool{3, 2}, AveragePool{2}}}},
      {"pool2d", {{1, 9, 11}, {Conv{2, 1}, MaxPool{2}, AveragePool{3, 1}}}},
      {"layer_norm", {{2, 3}, {LayerNorm{}, Flatten{}, LayerNorm{0.1}}}},
      {"residual", {{3}, {Residual{{Dense{4}, Residual{{tanh}}, Dense{3}}}}}},
      {"rnn", recurrent(Recurrent::Kind::rnn, 2, 3)},
      {"gru", recurrent(Recurrent::Kind::gru, 2, 3)},
      {"lstm", recurrent(Recurrent::Kind::lstm, 2, 3)},
      {"together",
       {{1, 6, 7},
        {Conv{.channels = 2, .size = 3, .padding = 1}, MaxPool{2}, Residual{{periodic, tanh}},
         AveragePool{2, 1}, Flatten{}, Dropout{0.5}, LayerNorm{}, Dense{2}}}},
      {"oblong",
       {{2, 7, 9},
        {Conv{.channels = 2, .size = {2, 3}, .stride = {2, 1}, .padding = {0, 2}, .dilation = {1, 2}},
         MaxPool{{1, 2}, {2, 3}}}}},
      {"groups",
       {{4, 12},
        {Conv{.channels = 6, .size = 3, .padding = 2, .border = Border::periodic, .dilation = 2, .groups = 2},
         tanh, Conv{.channels = 6, .size = 2, .stride = 2, .groups = 6}}}},
      {"volume",
       {{2, 3, 4, 5}, {Conv{.channels = 2, .size = {2, 3, 2}, .padding = {1, 0, 1}}, AveragePool{2}}}}};
  cases.merge(custom_layer_cases());
  return cases;
}

std::vector<double> from_pytorch(const std::string& name, const std::string& part) {
  static const detail::TensorFile file = detail::read_tensors(pytorch_file);
  return file.tensors.at(name + "." + part).values;
}

Applied::Applied(const Sequence& layers, Device device)
    : x(model.state("x", std::vector<double>(detail::entries_of("the input", layers.input)))) {
  const Expr value = model.network("net", layers, device)(x);
  y = model.state("y", std::vector<double>(value.size()));
  model.derivative(x, 0);
  model.derivative(y, value);
}

std::vector<double> Applied::outputs(const Parameters& parameters, const std::vector<double>& inputs) const {
  const Batch batch = Batch(inputs.size() / x.size(), {1.0}).set(x, inputs);
  const Solution solution = solve(model, parameters, batch, options);
  std::vector<double> all;
  for (std::size_t member = 0; member < batch.members(); ++member) {
    for (const double value : solution.of(y, member)) all.push_back(value);
  }
  return all;
}

}  // namespace costate::test
