// Learns a closure for Burgers' equations in two dimensions, w' + (w . grad) w = 0.004 laplace w, on a
// periodic square. A grid of 96 x 96 cells resolves their fronts. One of 24 x 24 does not, and a
// convolutional network learns what it lacks from the fine solution, averaged over its cells.
#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

#include "options.hpp"
#include "picture.hpp"

namespace cs = costate;

constexpr int fine = 96, coarse = 24;
constexpr double viscosity = 0.004;
const std::vector<double> times = cs::linspace(0.1, 0.4, 4);

/// The state has the velocity along x in each cell, and then that along y.
struct Flow {
  explicit Flow(int side)
      : side(side), w(model.state("w", std::vector<double>(std::size_t{2} * side * side))) {}

  /// Each entry's neighbour, so many cells on.
  cs::Expr neighbours(const cs::Expr& field, int right, int up) const {
    std::vector<int> indices(field.size());
    for (int i = 0; i < field.size(); ++i)
      indices[i] =
          (i / side / side * side + (i / side + up + side) % side) * side + (i + right + side) % side;
    return gather(field, indices);
  }

  /// By central differences.
  cs::Expr physics() const {
    const int cells = side * side;
    const cs::Expr u = slice(w, 0, cells), v = slice(w, cells, cells);
    const auto advection = [&](const cs::Expr& speed, int right, int up) {
      return cs::concat({speed, speed}) * (neighbours(w, right, up) - neighbours(w, -right, -up)) *
             (side / 2.0);
    };
    const cs::Expr laplace =
        (neighbours(w, 1, 0) + neighbours(w, -1, 0) + neighbours(w, 0, 1) + neighbours(w, 0, -1) - 4 * w) *
        cells;
    return viscosity * laplace - advection(u, 1, 0) - advection(v, 0, 1);
  }

  int side;
  cs::Model model;
  cs::Expr w;
};

/// Sums of the longest waves, on the fine grid.
std::vector<double> random_flows(std::size_t count, std::mt19937_64& engine) {
  constexpr double turn = 2 * std::numbers::pi;
  std::uniform_real_distribution<double> phase(0, turn);
  std::vector<double> fields(2 * count * fine * fine);
  for (std::size_t first = 0; first < fields.size(); first += std::size_t{fine} * fine) {
    for (const auto& [along_x, along_y] : {std::pair{1, 0}, {0, 1}, {1, 1}, {1, -1}}) {
      const double shift = phase(engine);
      for (int cell = 0; cell < fine * fine; ++cell) {
        const int steps = along_x * (cell % fine) + along_y * (cell / fine);
        fields[first + cell] += 0.2 * std::sin(turn * steps / fine + shift);
      }
    }
  }
  return fields;
}

std::vector<double> averaged(std::span<const double> fields) {
  constexpr std::size_t ratio = fine / coarse;
  std::vector<double> means(fields.size() / (ratio * ratio));
  for (std::size_t i = 0; i < fields.size(); ++i)
    means[i / fine / ratio * coarse + i % fine / ratio] += fields[i] / (ratio * ratio);
  return means;
}

/// What the coarse grid should show.
struct Truth {
  Truth(std::size_t count, std::mt19937_64& engine, cs::Device device) : count(count) {
    Flow flow(fine);
    flow.model.derivative(flow.w, flow.physics());
    const std::vector<double> fields = random_flows(count, engine);
    const cs::Solution solution = cs::solve(flow.model, cs::Batch(count, times).set(flow.w, fields),
                                            {.rtol = 1e-5, .atol = 1e-5, .states = device});
    starts = averaged(fields);
    later = averaged(solution.states());
  }

  std::size_t count;
  std::vector<double> starts, later;
};

bool learn(const example::Options& options) {
  std::mt19937_64 engine(options.seed);
  const Truth taught(options.brief ? 2 : 16, engine, options.device),
      unseen(options.brief ? 1 : 4, engine, options.device);

  Flow plain(coarse), closed(coarse);
  const auto convolution = [](int outputs) {
    return cs::Conv{.channels = outputs, .size = 3, .padding = 1, .border = cs::Border::periodic};
  };
  const cs::Network closure =
      closed.model.network("closure",
                           {{2, coarse, coarse},
                            {convolution(options.width), cs::Activation::swish, convolution(2)},
                            {.precision = cs::Precision::f32, .seed = options.seed, .last_layer_scale = 0.1}},
                           options.device);
  plain.model.derivative(plain.w, plain.physics());
  closed.model.derivative(closed.w, closed.physics() + closure(4 * closed.w));

  const cs::Expr seen = closed.model.data("seen", closed.w.shape());
  const cs::Options solving{.sensitivity = options.sensitivity, .rtol = 1e-3, .atol = 1e-3};
  cs::Objective objective(closed.model,
                          cs::Batch(taught.count, times).set(closed.w, taught.starts).set(seen, taught.later),
                          square(closed.w - seen) / static_cast<double>(taught.later.size()), solving);
  const cs::Fit fit = cs::train(objective, cs::Adam{.rate = 0.01},
                                {.iterations = options.brief ? 10 : 300, .progress = &std::cerr});

  // The picture has the velocity along x of the first new flow, at the last time.
  example::Picture picture("A flow that was not trained on, on the coarse grid", coarse, 0.6, 3);
  const std::size_t last = (times.size() - 1) * plain.w.size();
  picture.add("the fine grid, averaged", std::span(unseen.later).subspan(last));
  const auto error_of = [&](const std::string& caption, const Flow& flow, const cs::Parameters& parameters) {
    const cs::Solution solution =
        cs::solve(flow.model, parameters, cs::Batch(unseen.count, times).set(flow.w, unseen.starts), solving);
    picture.add(caption, solution.states().subspan(last));
    double squares = 0;
    for (std::size_t i = 0; i < unseen.later.size(); ++i)
      squares += std::pow(solution.states()[i] - unseen.later[i], 2);
    return std::sqrt(squares / static_cast<double>(unseen.later.size()));
  };
  const double without = error_of("without a closure", plain, plain.model.parameters()),
               with = error_of("with the closure", closed, fit.parameters);
  picture.save(options.plot);
  std::cout << "Wrote " << options.plot << "\nRoot mean square error on new flows: " << without
            << " without a closure, " << with << " with it\n";
  return options.brief ? fit.loss < fit.history[0] : with < without / 2;
}

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      {.name = "burgers_closure",
                       .summary = "Learns a closure for a flow on a coarse grid.",
                       .prefers_gpu = true,
                       .has_width = true,
                       .has_short = true},
                      learn);
}
