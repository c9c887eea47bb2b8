#include "tests/support/layer_cases.hpp"

#include "src/base/safetensors.hpp"
#include "src/model/layers/windows.hpp"

namespace costate::test {

std::map<std::string, Sequence> layer_cases() {
  using enum Activation;
  Sequence activations{{3}, {}};
  for (const Activation each : {tanh, relu, sigmoid, softplus, swish, gelu})
    activations.layers.insert(activations.layers.end(), {Dense{3}, each});
  const Conv periodic{.channels = 2, .size = 3, .padding = 1, .border = Border::periodic};
  return {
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
