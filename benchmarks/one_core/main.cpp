// costate-one-core NAME RTOL [once] times the gradient of one workload at default options, and prints a JSON
// line. race.py runs it beside the peers, and workloads.py has the same equations.
#include <cmath>
#include <costate/costate.hpp>
#include <iostream>
#include <map>
#include <numbers>
#include <optional>

#include "benchmarks/measure.hpp"

namespace {

namespace cs = costate;
using Exprs = std::vector<cs::Expr>;
using Values = std::vector<double>;

struct Workload {
  /// Declares scalar states and parameters.
  Workload(const Values& start, const Values& parameters, double end, std::size_t outputs,
           std::size_t members = 1)
      : batch(members, cs::linspace(end / static_cast<double>(outputs), end, outputs)) {
    for (const double value : start) y.push_back(model.state("y" + std::to_string(y.size()), value));
    for (const double value : parameters) p.push_back(model.parameter("p" + std::to_string(p.size()), value));
  }

  void set_rates(const Exprs& rates) {
    for (std::size_t i = 0; i < y.size(); ++i) model.derivative(y[i], rates[i]);
  }

  cs::Model model;
  cs::Batch batch;
  Exprs y, p;
  Values weights;  ///< Of its network, if it has one.
  bool has_own_parameters = false;
};

Values drawn(std::size_t count, int stream, double low, double high) {
  Values values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = low + (high - low) * bench::uniform(i, stream);
  return values;
}

Workload fitzhugh_nagumo(std::size_t members) {
  const Values usual{0.2, 0.2, 3};
  Workload w({-1, 1}, usual, 20, 20, members);
  const cs::Expr v = w.y[0], r = w.y[1], a = w.p[0], b = w.p[1], c = w.p[2];
  w.set_rates({c * (v - v * v * v / 3 + r), -(v - a + b * r) / c});
  w.has_own_parameters = members > 1;
  for (int i = 0; w.has_own_parameters && i < 3; ++i)
    w.batch.set(w.p[i], drawn(members, i + 1, 0.9 * usual[i], 1.1 * usual[i]));
  return w;
}

Workload pleiades() {
  constexpr int bodies = 7;
  Workload w(
      {3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4, 0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0},
      {1, 2, 3, 4, 5, 6, 7}, 3, 20);
  Exprs rates(w.y.begin() + 14, w.y.end());
  rates.resize(w.y.size(), 0);
  for (int i = 0; i < bodies; ++i) {
    for (int j = 0; j < i; ++j) {
      const cs::Expr dx = w.y[j] - w.y[i], dy = w.y[bodies + j] - w.y[bodies + i],
                     squared = dx * dx + dy * dy;
      const cs::Expr pull = 1 / (squared * sqrt(squared));
      rates[14 + i] += w.p[j] * dx * pull;
      rates[14 + j] -= w.p[i] * dx * pull;
      rates[21 + i] += w.p[j] * dy * pull;
      rates[21 + j] -= w.p[i] * dy * pull;
    }
  }
  w.set_rates(rates);
  return w;
}

Workload hires() {
  Workload w({1, 0, 0, 0, 0, 0, 0, 0.0057}, {1.71, 0.43, 8.32, 0.69, 0.035, 8.32, 280, 0.69, 0.69, 0.0007},
             321.8122, 20);
  const Exprs &y = w.y, &k = w.p;
  const cs::Expr binding = k[6] * y[5] * y[7], freed = (k[1] + k[7] + k[8]) * y[6];
  w.set_rates({-k[0] * y[0] + k[1] * y[1] + k[5] * y[2] + k[9], k[0] * y[0] - (k[1] + k[2]) * y[1],
               -(k[5] + k[0]) * y[2] + k[1] * y[3] + k[4] * y[4],
               k[2] * y[1] + k[0] * y[2] - (k[3] + k[1]) * y[3], -(k[4] + k[0]) * y[4] + k[1] * (y[5] + y[6]),
               -binding + k[3] * y[3] + k[0] * y[4] - k[1] * y[5] + k[7] * y[6], binding - freed,
               freed - binding});
  return w;
}

/// The Akzo Nobel problem of the Test Set for IVP Solvers, by Mazzia and Magherini.
Workload akzo_nobel() {
  Workload w({0.444, 0.00123, 0, 0.007, 0}, {18.7, 0.58, 0.09, 0.42, 34.4, 3.3, 115.83}, 180, 20);
  const cs::Expr z = w.model.algebraic("z", 115.83 * 0.444 * 0.007);
  const Exprs &y = w.y, &k = w.p;
  const cs::Expr r1 = k[0] * square(square(y[0])) * sqrt(y[1]), r2 = k[1] * y[2] * y[3],
                 r3 = k[1] / k[4] * y[0] * y[4], r4 = k[2] * y[0] * square(y[3]),
                 r5 = k[3] * square(z) * sqrt(y[1]), inflow = k[5] * (0.9 / 737 - y[1]);
  w.set_rates(
      {-2 * r1 + r2 - r3 - r4, inflow - r1 / 2 - r4 - r5 / 2, r1 - r2 + r3, r3 - r2 - 2 * r4, r2 - r3 + r5});
  w.model.equation(z, k[6] * y[0] * y[3]);
  w.y.push_back(z);
  return w;
}

/// Each reaction turns two species into two others, all of them near each other on a ring.
Workload species() {
  constexpr int count = 300, reactions = 1000, reach = 8;
  Values constants = drawn(reactions, 2, -2, 3);
  for (double& constant : constants) constant = std::pow(10, constant);
  Workload w(drawn(count, 1, 0.5, 1.5), constants, 10, 50);
  Exprs rates(count, 0);
  for (int r = 0; r < reactions; ++r) {
    const auto partner = [&](int stream) {
      return (r + count - reach + static_cast<int>((2 * reach + 1) * bench::uniform(r, stream))) % count;
    };
    const cs::Expr flux = w.p[r] * w.y[r % count] * w.y[partner(3)];
    for (const int used : {r % count, partner(3)}) rates[used] -= flux;
    for (const int made : {partner(4), partner(5)}) rates[made] += flux;
  }
  w.set_rates(rates);
  return w;
}

/// The five-point Laplacian on a periodic grid of the unit square.
cs::Expr laplacian(const cs::Expr& field, int side) {
  const int cells = side * side;
  cs::Expr total = -4 * field;
  for (const auto& [down, right] : {std::pair(1, 0), {side - 1, 0}, {0, 1}, {0, side - 1}}) {
    std::vector<int> neighbours(cells);
    for (int i = 0; i < cells; ++i) neighbours[i] = (i / side + down) % side * side + (i + right) % side;
    total += gather(field, neighbours);
  }
  return cells * total;
}

Workload brusselator() {
  constexpr int side = 32, cells = side * side;
  const auto hump = [](int i) { return std::pow(i * (side - i) / double{cells}, 1.5); };
  Values u0(cells), v0(cells);
  for (int i = 0; i < cells; ++i) u0[i] = 22 * hump(i % side), v0[i] = 27 * hump(i / side);
  Workload w({}, {3.4, 1, 10}, 11.5, 10);
  const cs::Expr u = w.model.state("u", u0), v = w.model.state("v", v0), reaction = u * u * v;
  w.y = {u, v};
  w.set_rates({w.p[2] * laplacian(u, side) + w.p[1] + reaction - (w.p[0] + 1) * u,
               w.p[2] * laplacian(v, side) + w.p[0] * u - reaction});
  return w;
}

/// Glorot's uniform weights, from the streams that the peers use. Biases are zero.
Values glorot(const std::vector<int>& widths, std::size_t window = 1) {
  Values weights;
  for (int layer = 1; layer < std::ssize(widths); ++layer) {
    const std::size_t in = widths[layer - 1], out = widths[layer];
    const double bound = std::sqrt(6.0 / static_cast<double>(window * (in + out)));
    for (const double weight : drawn(window * in * out, layer, -bound, bound)) weights.push_back(weight);
    weights.resize(weights.size() + out);
  }
  return weights;
}

/// Members of one state, whose rates `equations` makes of it and of a tanh network in float.
Workload with_network(const std::vector<int>& widths, std::size_t states, double end, std::size_t outputs,
                      cs::Expr (*equations)(const cs::Network&, const cs::Expr&)) {
  constexpr std::size_t members = 128;
  Workload w({}, {}, end, outputs, members);
  w.y = {w.model.state("y", Values(states))};
  w.set_rates({equations(w.model.network("net", cs::mlp(widths, cs::Activation::tanh, {cs::Precision::f32})),
                         w.y[0])});
  w.batch.set(w.y[0], drawn(members * states, 9, -1, 1));
  w.weights = glorot(widths);
  return w;
}

Workload network() {
  return with_network({64, 256, 256, 64}, 64, 10, 10,
                      [](const cs::Network& net, const cs::Expr& y) { return net(y); });
}

Workload hamiltonian() {
  return with_network({2, 64, 64, 1}, 2, 100, 20, [](const cs::Network& energy, const cs::Expr& y) {
    const cs::Expr slope = grad(energy(y), y);
    return cs::concat({slope[1], -slope[0]});
  });
}

Workload flow() {
  return with_network({2, 64, 64, 2}, 3, 10, 1, [](const cs::Network& net, const cs::Expr& y) {
    const cs::Expr place = slice(y, 0, 2), velocity = net(place);
    return cs::concat({velocity, -divergence(velocity, place)});
  });
}

/// Periodic 3 x 3 convolutions of the workload's state, with tanh between them.
cs::Expr convolve(Workload& w, const std::vector<int>& channels, int side, cs::Precision precision) {
  cs::Sequence sequence{.input = {channels[0], side, side}, .layers = {}, .options = {precision}};
  for (std::size_t layer = 1; layer < channels.size(); ++layer) {
    if (layer > 1) sequence.layers.emplace_back(cs::Activation::tanh);
    sequence.layers.emplace_back(
        cs::Conv{.channels = channels[layer], .size = 3, .padding = 1, .border = cs::Border::periodic});
  }
  w.weights = glorot(channels, 9);
  return w.model.network("net", sequence)(w.y[0]);
}

Workload convolutions() {
  constexpr std::size_t members = 8, side = 32, states = 8 * side * side;
  Workload w({}, {}, 1, 4, members);
  w.y = {w.model.state("y", Values(states))};
  w.set_rates({convolve(w, {8, 16, 8}, side, cs::Precision::f32) - w.y[0] / 2});
  w.batch.set(w.y[0], drawn(members * states, 9, -1, 1));
  return w;
}

/// A heat equation with a source and a learned term. The source has the shape of the initial state.
Workload closure() {
  constexpr int side = 64;
  const auto angle = [](int i) { return 2 * std::numbers::pi * i / side; };
  Values shape(side * side);
  for (int i = 0; i < side * side; ++i) shape[i] = std::sin(angle(i / side)) * std::cos(angle(i % side));
  Workload w({}, {}, 1, 4);
  w.y = {w.model.state("u", shape)};
  w.set_rates({laplacian(w.y[0], side) + convolve(w, {1, 16, 16, 1}, side, cs::Precision::f64) +
               50 * w.model.array(shape, w.y[0].shape())});
  return w;
}

Values gradient_of(const Workload& workload, const cs::Evaluation& result) {
  if (!workload.has_own_parameters) return result.by_parameters().values();
  Values gradient;
  for (const cs::Expr& parameter : workload.p) {
    for (const double entry : result.buffer(parameter).values()) gradient.push_back(entry);
  }
  return gradient;
}

/// Preparing any model loads LLVM's module. The peers' libraries are loaded before their clocks start, too.
void load_libraries() {
  cs::Model model;
  model.derivative(model.state("x", 0.0), 0);
  const cs::Solver solver(model);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, std::function<Workload()>> workloads{
      {"fitzhugh-nagumo", [] { return fitzhugh_nagumo(1); }},
      {"fitzhugh-nagumo-1024", [] { return fitzhugh_nagumo(1024); }},
      {"pleiades", pleiades},
      {"hires", hires},
      {"akzo-nobel", akzo_nobel},
      {"species", species},
      {"brusselator", brusselator},
      {"network", network},
      {"hamiltonian", hamiltonian},
      {"flow", flow},
      {"convolutions", convolutions},
      {"closure", closure}};
  if (argc < 3 || !workloads.contains(argv[1]))
    throw std::invalid_argument("usage: costate-one-core NAME RTOL [once]");
  load_libraries();

  std::optional<Workload> workload;
  std::optional<cs::Objective> objective;
  cs::Parameters parameters;
  cs::Evaluation result;
  const auto call = [&] {
    if (!objective) {
      workload = workloads.at(argv[1])();
      cs::Expr loss = 0;
      for (const cs::Expr& state : workload->y) loss += sum(square(state));
      objective.emplace(workload->model, workload->batch, loss / 2, cs::Options{.rtol = std::stod(argv[2])});
      parameters = workload->model.parameters();
      if (!workload->weights.empty()) parameters.set(workload->weights);
    }
    result = objective->evaluate(parameters);
  };
  const bench::Timing timing = argc > 3 ? bench::Timing{0, bench::seconds_of(call)} : bench::measure(call);
  const cs::Choices& choices = result.choices();
  bench::report(
      argv[1],
      "costate, " + std::string(name(choices.method)) + ", " + std::string(name(choices.sensitivity.value())),
      timing,
      {{"gradient", gradient_of(*workload, result)},
       {"steps", result.stats().steps + result.stats().rejected_steps}});
} catch (const std::exception& error) {
  std::cerr << "costate-one-core: " << error.what() << '\n';
  return 1;
}
