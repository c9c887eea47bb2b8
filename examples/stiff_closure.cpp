// Learns the missing terms of a heated plate, u' = laplace u + source + closure(u), on a periodic grid of 48
// x 48 cells. Diffusion makes it stiff. The implicit method factorises only the Laplacian, and leaves the
// network out of its matrix.
#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

#include "options.hpp"
#include "picture.hpp"

namespace cs = costate;

constexpr int side = 48, cells = side * side;
constexpr double spacing = 2 * std::numbers::pi / side;
const std::vector<double> times{0.5, 1, 2, 8};

struct Plate {
  Plate() { model.freeze("source"); }

  /// Each cell's neighbour, so many cells on.
  cs::Expr neighbours(int right, int up) const {
    std::vector<int> indices(cells);
    for (int i = 0; i < cells; ++i)
      indices[i] = (i / side + up + side) % side * side + (i + right + side) % side;
    return gather(u, indices);
  }

  void complete(const cs::Expr& closure) {
    const cs::Expr around = neighbours(1, 0) + neighbours(-1, 0) + neighbours(0, 1) + neighbours(0, -1);
    model.derivative(u, (around - 4 * u) / (spacing * spacing) + source + closure);
  }

  cs::Batch heated_by(const std::vector<double>& sources) const {
    return cs::Batch(sources.size() / cells, times).set(source, sources);
  }

  cs::Model model;
  cs::Expr u = model.state("u", std::vector<double>(cells));
  cs::Expr source = model.parameter("source", std::vector<double>(cells), u.shape());
};

/// Sums of the longest waves.
std::vector<double> random_sources(std::size_t count, std::mt19937_64& engine) {
  std::uniform_real_distribution<double> phase(0, 2 * std::numbers::pi);
  std::vector<double> fields(count * cells);
  for (std::size_t first = 0; first < fields.size(); first += cells) {
    for (const auto& [along_x, along_y] : {std::pair{1, 0}, {0, 1}, {1, 2}, {2, -1}}) {
      const double shift = phase(engine);
      for (int cell = 0; cell < cells; ++cell) {
        const int steps = along_x * (cell % side) + along_y * (cell / side);
        fields[first + cell] += std::sin(spacing * steps + shift);
      }
    }
  }
  return fields;
}

bool learn(const example::Options& options) {
  // The true plate drifts along x, and loses heat as the cube of its temperature.
  Plate real, plain, closed;
  real.complete((real.neighbours(-1, 0) - real.neighbours(1, 0)) / (2 * spacing) - pow(real.u, 3));
  plain.complete(0);
  const cs::Network closure = closed.model.network(
      "closure",
      {{1, side, side},
       {cs::Conv{.channels = options.width, .size = 3, .padding = 1, .border = cs::Border::periodic},
        cs::Activation::swish,
        cs::Conv{.channels = 1, .size = 3, .padding = 1, .border = cs::Border::periodic}},
       {.seed = options.seed, .last_layer_scale = 0.01}},
      options.device);
  closed.complete(closure(closed.u));

  std::mt19937_64 engine(options.seed);
  const std::vector<double> taught = random_sources(options.brief ? 1 : 2, engine),
                            unseen = random_sources(1, engine);
  const cs::Options solving{
      .method = cs::Method::esdirk, .sensitivity = options.sensitivity, .rtol = 1e-3, .atol = 1e-3};
  const cs::Solution heated = cs::solve(real.model, real.heated_by(taught), solving);
  const std::vector<double> measured(heated.states().begin(), heated.states().end());
  const cs::Expr seen = closed.model.data("seen", closed.u.shape());
  cs::Objective objective(closed.model, closed.heated_by(taught).set(seen, measured),
                          square(closed.u - seen) / static_cast<double>(measured.size()), solving);
  const cs::Fit fit =
      cs::train(objective, cs::Lbfgs{}, {.iterations = options.brief ? 3 : 60, .progress = &std::cerr});

  example::Picture picture("A source that was not trained on, at the last time", side, 2, 3);
  const auto draw = [&](const std::string& caption, const Plate& plate, const cs::Parameters& parameters) {
    const std::vector<double> fields =
        cs::solve(plate.model, parameters, plate.heated_by(unseen), solving).of(plate.u);
    picture.add(caption, std::span(fields).last(cells));
    return fields;
  };
  const std::vector<double> truth = draw("true", real, real.model.parameters());
  const auto error_of = [&](const std::vector<double>& fields) {
    double squares = 0;
    for (std::size_t i = 0; i < truth.size(); ++i) squares += std::pow(fields[i] - truth[i], 2);
    return std::sqrt(squares / static_cast<double>(truth.size()));
  };
  const double without = error_of(draw("without a closure", plain, plain.model.parameters())),
               with = error_of(draw("with the closure", closed, fit.parameters));
  picture.save(options.plot);
  std::cout << "Wrote " << options.plot << "\nRoot mean square error with a new source: " << without
            << " without a closure, " << with << " with it\n";
  return options.brief ? fit.loss < fit.history[0] : with < without / 5;
}

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      {.name = "stiff_closure",
                       .summary = "Learns a closure beside stiff diffusion in two dimensions.",
                       .has_width = true,
                       .has_short = true},
                      learn);
}
