// Continues noisy waves. An encoder turns the beginning of a wave into a distribution of initial states, a
// neural ODE moves a sample of it, and a decoder reads the wave off. The loss is the negative evidence lower
// bound. After Chen, Rubanova, Bettencourt and Duvenaud, arXiv 1806.07366.
#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

#include "../options.hpp"

namespace cs = costate;

constexpr int shown = 12, observations = 24, latent = 4;
constexpr double sigma = 0.1;
const std::vector<double> times = cs::linspace(0, 6, observations);

struct LatentOde {
  explicit LatentOde(const example::Options& options) {
    const auto network = [&](const std::string& name, const std::vector<int>& widths) {
      return model.network(name, cs::mlp(widths, cs::Activation::tanh, {.seed = options.seed}),
                           options.device);
    };
    const cs::Expr code = network("encoder", {shown, 32, 2 * latent})(beginning);
    const cs::Expr middle = slice(code, 0, latent), width = exp(slice(code, latent, latent) - 2);
    const cs::Expr z = model.state("z", middle + width * noise);
    model.derivative(z, network("rate", {latent, 32, latent})(z));
    wave = network("decoder", {latent, 1})(z);
    loss = {.observed = gaussian_nll(wave, seen, sigma),
            .final = (square(middle) + square(width) - 1) / 2 - log(width)};
  }

  cs::Model model;
  cs::Expr beginning = model.feature("beginning", {shown, 1}), noise = model.noise("noise", {latent, 1});
  cs::Expr seen = model.data("seen"), wave;
  cs::Loss loss;
};

struct Waves {
  Waves(std::size_t count, std::mt19937_64& engine) : count(count) {
    std::uniform_real_distribution<double> unit;
    std::normal_distribution<double> noise(0, sigma);
    for (std::size_t wave = 0; wave < count; ++wave) {
      const double amplitude = 0.5 + unit(engine), frequency = 1.5 + unit(engine) / 2,
                   phase = 2 * std::numbers::pi * unit(engine);
      for (int i = 0; i < observations; ++i) {
        truth.push_back(amplitude * std::sin(frequency * times[i] + phase));
        values.push_back(truth.back() + noise(engine));
        if (i < shown) beginnings.push_back(values.back());
      }
    }
  }

  std::size_t count;
  std::vector<double> truth, values, beginnings;
};

bool learn(const example::Options& options) {
  std::mt19937_64 engine(options.seed);
  const Waves training(1024, engine), test(200, engine);
  const LatentOde ode(options);
  cs::Objective objective(
      ode.model,
      cs::Batch(training.count, times).set(ode.beginning, training.beginnings).set(ode.seen, training.values),
      ode.loss, {.sensitivity = options.sensitivity, .rtol = 1e-3, .atol = 1e-3});
  const cs::Fit fit =
      cs::train(objective, cs::Adam{.rate = 0.02, .clip = 1e4, .schedule = cs::cosine_decay()},
                {.iterations = 1500, .batch_size = 32, .seed = options.seed});

  // With no noise, the initial state is the most likely one.
  const cs::Batch batch = cs::Batch(test.count, times)
                              .set(ode.beginning, test.beginnings)
                              .set(ode.noise, std::vector<double>(latent));
  const std::vector<double> predicted = cs::predict(ode.model, fit.parameters, batch, ode.wave).values();
  double squares = 0;
  for (std::size_t i = 0; i < predicted.size(); ++i)
    squares += i % observations < shown ? 0 : std::pow(predicted[i] - test.truth[i], 2);
  const double error = std::sqrt(squares / static_cast<double>(test.count * (observations - shown)));
  const auto first_of = [](const std::vector<double>& all, int count) {
    return std::vector(all.begin(), all.begin() + count);
  };
  cs::Plot("A new wave, continued from its first half", "t", "value")
      .points("shown", first_of(times, shown), first_of(test.values, shown))
      .line("true", times, first_of(test.truth, observations))
      .line("predicted", times, first_of(predicted, observations))
      .save(options.plot);
  std::cout << "Wrote " << options.plot << "\nRoot mean square error in the second half: " << error << '\n';
  return error < 0.25;
}

int main(int argc, char** argv) {
  return example::run(argc, argv, {.name = "latent_ode", .summary = "Trains a latent ODE."}, learn);
}
