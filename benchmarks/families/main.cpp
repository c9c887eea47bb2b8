// costate-families FAMILY,KEY=VALUE,... times a loss and its gradient at default options, and prints a JSON
// line for each such argument. docs/reference/families.md describes the families, and
// benchmarks/race_families.py runs the peers.
#include <cmath>
#include <costate/costate.hpp>
#include <iostream>
#include <map>
#include <numbers>
#include <optional>
#include <sstream>

#include "benchmarks/measure.hpp"

namespace {

namespace cs = costate;
using Values = std::vector<double>;

class Settings {
 public:
  explicit Settings(const std::string& argument) {
    std::istringstream words(argument);
    std::getline(words, family, ',');
    for (std::string word; std::getline(words, word, ',');)
      numbers_[word.substr(0, word.find('='))] = std::stod(word.substr(word.find('=') + 1));
  }

  double number(const std::string& key) const {
    if (!numbers_.contains(key)) throw std::invalid_argument(family + " needs " + key + "=VALUE");
    return numbers_.at(key);
  }
  int count(const std::string& key) const { return static_cast<int>(number(key)); }
  cs::Device device() const { return count("gpu") != 0 ? cs::Device::cuda() : cs::Device::cpu(); }

  std::string family;

 private:
  std::map<std::string, double> numbers_{{"members", 1}, {"outputs", 1},  {"end", 1},  {"tol", 1e-4},
                                         {"gpu", 1},     {"gradient", 1}, {"fixed", 0}};
};

/// From `middle - reach` to `middle + reach`.
Values drawn(std::size_t count, std::size_t stream, double middle, double reach) {
  Values values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = middle + reach * (2 * bench::uniform(i, stream) - 1);
  return values;
}

struct Workload {
  Workload(const Settings& settings, int states) : settings(settings), y(model.state("y", Values(states))) {}

  /// Two hidden layers. Each entry of a layer's result reads `window` entries of each channel before it.
  cs::Network network(const cs::Sequence& architecture, int inputs, int outputs, int window) {
    const int width = settings.count("width");
    std::size_t layer = 0;
    for (const auto& [from, to] :
         {std::pair(inputs, width), std::pair(width, width), std::pair(width, outputs)}) {
      const Values own =
          drawn(std::size_t{1} * window * from * to, ++layer, 0, std::sqrt(3.0 / (window * from)));
      weights.insert(weights.end(), own.begin(), own.end());
      weights.insert(weights.end(), to, 0);
    }
    return model.network("net", architecture, settings.device());
  }

  cs::Network perceptron(int inputs, int outputs) {
    const int width = settings.count("width");
    return network(cs::mlp({inputs, width, width, outputs}, cs::Activation::tanh, in_float), inputs, outputs,
                   1);
  }

  const cs::NetworkOptions in_float{.precision = cs::Precision::f32};
  Settings settings;
  cs::Model model;
  cs::Expr y;
  Values weights;
  double middle = 0, reach = 1;  ///< Of the initial states.
  cs::Ensemble ensemble{};
};

/// Entry i is entry i + `by` of a ring.
cs::Expr turned(const cs::Expr& ring, int by) {
  const int cut = (by + ring.size()) % ring.size();
  return cs::concat({slice(ring, cut, ring.size() - cut), slice(ring, 0, cut)});
}

Workload mlp(const Settings& settings) {
  const int states = settings.count("state");
  Workload w(settings, states);
  w.model.derivative(w.y, w.perceptron(states, states)(w.y) - w.y / 2);
  return w;
}

/// Gives the network's result.
cs::Expr convolve(Workload& w, int channels) {
  const int side = w.settings.count("side");
  const cs::Conv hidden{
      .channels = w.settings.count("width"), .size = 3, .padding = 1, .border = cs::Border::periodic};
  cs::Conv last = hidden;
  last.channels = channels;
  const cs::Sequence layers{
      {channels, side, side}, {hidden, cs::Activation::tanh, hidden, cs::Activation::tanh, last}, w.in_float};
  return reshape(w.network(layers, channels, channels, 9)(w.y), w.y.shape());
}

Workload conv(const Settings& settings) {
  const int channels = settings.count("channels"), side = settings.count("side");
  Workload w(settings, channels * side * side);
  w.model.derivative(w.y, convolve(w, channels) - w.y / 2);
  return w;
}

Workload plate(const Settings& settings) {
  const int side = settings.count("side");
  const double spacing = 2 * std::numbers::pi / side;
  Values source;
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column)
      source.push_back(5 * std::sin(row * spacing) * std::cos(column * spacing));
  }
  Workload w(settings, side * side);
  const cs::Tensor u(w.y, {side, side});
  const cs::Tensor around = u.roll(0, 1) + u.roll(0, -1) + u.roll(1, 1) + u.roll(1, -1) - 4 * u;
  w.model.derivative(
      w.y, around.entries() / (spacing * spacing) + convolve(w, 1) + w.model.array(source, w.y.shape()));
  w.reach = 0;
  return w;
}

Workload cells(const Settings& settings) {
  const int count = settings.count("cells");
  Workload w(settings, count);
  const cs::Expr source = w.perceptron(1, 1)(reshape(w.y, {count, 1}));
  w.model.derivative(w.y, turned(w.y, -1) - 2 * w.y + turned(w.y, 1) + reshape(source, {count, 1}));
  return w;
}

/// The square root of the Laplacian, on a torus whose cells have side 1.
Workload spectral(const Settings& settings) {
  const int side = settings.count("side");
  const auto frequency = [&](int i) { return 2 * std::numbers::pi * std::min(i, side - i) / side; };
  Values rates;
  for (int i = 0; i < side * side; ++i) rates.push_back(std::hypot(frequency(i / side), frequency(i % side)));
  Workload w(settings, side * side);
  const cs::Complex spectrum = fft(fft(cs::Tensor(w.y, {side, side})), 0);
  const cs::Tensor symbol(w.model.array(rates, w.y.shape()), {side, side});
  w.model.derivative(w.y, w.perceptron(1, 1)(w.y) - ifft(ifft(spectrum * symbol, 0)).real.entries());
  return w;
}

Workload oscillator(const Settings& settings) {
  Workload w(settings, 2);
  const cs::Expr place = w.y[0], speed = w.y[1];
  w.model.derivative(
      w.y, cs::concat({speed, 0.1 * w.perceptron(2, 1)(w.y) - place - 0.1 * square(place) * speed}));
  w.ensemble = {.devices = {settings.device()}, .precision = cs::Precision::f32};
  return w;
}

/// The first half of the state has the places, and the second the momenta.
Workload hamiltonian(const Settings& settings) {
  const int states = settings.count("state"), half = states / 2;
  Workload w(settings, states);
  const cs::Expr slope = grad(w.perceptron(states, 1)(w.y), w.y);
  w.model.derivative(w.y, cs::concat({slice(slope, half, half), -slice(slope, 0, half)}));
  return w;
}

/// The last entry of the state is the logarithm of the density.
Workload flow(const Settings& settings) {
  const int dimensions = settings.count("state") - 1;
  Workload w(settings, dimensions + 1);
  const cs::Expr place = slice(w.y, 0, dimensions), velocity = w.perceptron(dimensions, dimensions)(place);
  w.model.derivative(w.y, cs::concat({velocity, -divergence(velocity, place)}));
  return w;
}

Workload chain(const Settings& settings) {
  const int species = settings.count("state");
  Workload w(settings, species);
  Values rates = drawn(species, 3, 0.5, 0.5);
  for (double& rate : rates) rate = std::pow(10, settings.number("decades") * rate);
  const cs::Expr outflow = w.model.parameter("k", rates, {species, 1}) * w.y * (1 + turned(w.y, 1));
  w.model.derivative(w.y, turned(outflow, -1) - outflow);
  w.middle = 1;
  w.reach = 0.5;
  w.ensemble = {.devices = {settings.device()}};
  return w;
}

void run(const std::string& argument) {
  const std::map<std::string, Workload (*)(const Settings&)> families{
      {"mlp", mlp},           {"conv", conv},
      {"plate", plate},       {"cells", cells},
      {"spectral", spectral}, {"oscillator", oscillator},
      {"chain", chain},       {"hamiltonian", hamiltonian},
      {"flow", flow}};
  const Settings settings(argument);
  if (!families.contains(settings.family))
    throw std::invalid_argument("there is no family " + settings.family);
  const Workload w = families.at(settings.family)(settings);
  const std::size_t members = settings.count("members"), outputs = settings.count("outputs"),
                    entries = members * w.y.size();
  const double end = settings.number("end"), tolerance = settings.number("tol");
  cs::Batch batch(
      members, outputs == 1 ? Values{end} : cs::linspace(end / static_cast<double>(outputs), end, outputs));
  batch.set(w.y, drawn(entries, 7, w.middle, w.reach));
  cs::Parameters parameters = w.model.parameters();
  if (!w.weights.empty()) parameters.set("net", w.weights);

  cs::Options options{.rtol = tolerance, .atol = tolerance, .ensemble = w.ensemble};
  if (settings.count("fixed") > 0) {
    options.method = cs::Method::rk4;
    options.fixed_step = end / settings.number("fixed");
  }
  std::optional<cs::Objective> objective;
  cs::Evaluation result;
  const bool differentiates = settings.count("gradient") != 0;
  const bench::Timing timing = bench::measure([&] {
    if (!objective) {
      objective.emplace(w.model, batch, sum(square(w.y - 0.5)) / static_cast<double>(entries * outputs),
                        options);
    }
    result = {};
    result = differentiates ? objective->evaluate(parameters) : objective->value(parameters);
  });
  if (!result.ok()) throw std::runtime_error(result.failure());
  if (settings.count("gradient") == 2) {
    const auto multiply = [&] {
      const cs::Gradient product = objective->hessian_product(parameters, result.by_parameters());
      if (!product.ok()) throw std::runtime_error(product.failure());
    };
    const bench::Timing product = bench::measure(multiply);
    return bench::report(argument, "costate, a product with the Hessian", product,
                         {{"gradients", product.seconds / timing.seconds}});
  }

  double squares = 0;
  for (const double entry : differentiates ? result.by_parameters().values() : Values{})
    squares += entry * entry;
  const cs::Choices& choices = result.choices();
  bench::report(
      argument,
      "costate, " + std::string(name(choices.method)) +
          (choices.backend == cs::Backend::kernel ? ", kernel" : ", states on " + choices.states.name()),
      timing,
      {{"loss", result.loss()},
       {"gradient_norm", std::sqrt(squares)},
       {"steps", result.stats().steps / members},
       {"rejected_steps", result.stats().rejected_steps / members}});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: costate-families FAMILY,KEY=VALUE,... ...");
  for (int i = 1; i < argc; ++i) run(argv[i]);
} catch (const std::exception& error) {
  std::cerr << "costate-families: " << error.what() << '\n';
  return 1;
}
