// Turns a moving mass round with the least effort, before it reaches a wall. With the wall at l, Bryson and
// Denham's exact solution has the effort 4 / (9 l).
#include <cmath>
#include <iostream>
#include <random>

#include "../options.hpp"

namespace cs = costate;

constexpr int knots = 31;
constexpr double wall = 1.0 / 9;

struct Turn {
  explicit Turn(const std::vector<double>& guess) {
    const cs::Expr values = model.parameter("forces", guess, {knots, 1});
    const cs::Expr force = model.input("force", cs::linspace(0, 1, knots), values, cs::Interpolation::linear);
    model.derivative(x, v);
    model.derivative(v, force);
    effort.integral = square(force) / 2;
  }

  cs::Model model;
  cs::Expr x = model.state("x", 0.0), v = model.state("v", 1.0);
  cs::Loss effort;
  std::vector<cs::Constraint> constraints{
      {x, 0, 0}, {v, -1, -1}, {.value = x, .upper = wall, .where = cs::Constraint::path}};
};

bool steer(const example::Options& options) {
  std::mt19937_64 engine(options.seed);
  const Turn turn(example::sample(knots, std::normal_distribution<double>(), engine));
  cs::Objective objective(turn.model, {1.0}, turn.effort, {.sensitivity = options.sensitivity});
  const cs::Fit fit = cs::train(objective, cs::Lbfgs{}, {.constraints = turn.constraints});
  const cs::Fit free =
      cs::train(objective, cs::Lbfgs{}, {.constraints = {turn.constraints[0], turn.constraints[1]}});

  const std::vector<double> times = cs::linspace(0, 1, 201);
  cs::Plot("The cheapest way to turn round", "t", "x")
      .line("with the wall", times, cs::solve(turn.model, fit.parameters, times).of(turn.x))
      .line("without it", times, cs::solve(turn.model, free.parameters, times).of(turn.x))
      .save(options.plot);
  const double error = std::abs(fit.loss * 9 * wall / 4 - 1);
  std::cout << "Wrote " << options.plot << "\nRelative error of the effort: " << error << '\n';
  return fit.ok() && error < 1e-4;
}

int main(int argc, char** argv) {
  return example::run(
      argc, argv,
      {.name = "constrained_control", .summary = "Solves an optimal control problem with constraints."},
      steer);
}
