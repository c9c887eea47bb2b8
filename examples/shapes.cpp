// A neural ODE that classifies images, after Chen et al., arXiv 1806.07366. The state is the image, with
// three more channels that start at zero. A convolutional network moves it for one unit of time, and a linear
// layer reads the class from the channels' largest values. The images are noisy rings, crosses and squares.
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <random>

#include "options.hpp"
#include "picture.hpp"

namespace cs = costate;

constexpr int side = 16, pixels = side * side, channels = 4, classes = 3;
constexpr std::array<const char*, classes> names{"ring", "cross", "square"};

struct Images {
  /// Image i is of class i % classes.
  Images(std::size_t count, std::mt19937_64& engine)
      : count(count), states(count * channels * pixels), labels(count * classes) {
    std::uniform_real_distribution<double> centre(6, side - 7), size(3.5, 5.5);
    std::normal_distribution<double> noise(0, 0.15);
    for (std::size_t image = 0; image < count; ++image) {
      const double middle_x = centre(engine), middle_y = centre(engine), radius = size(engine);
      for (int pixel = 0; pixel < pixels; ++pixel) {
        const int row = pixel / side;
        const double x = std::abs(pixel % side - middle_x), y = std::abs(row - middle_y),
                     outer = std::max(x, y);
        const std::array from_line{std::hypot(x, y) - radius, std::max(std::min(x, y), outer - radius),
                                   outer - radius};
        states[image * channels * pixels + pixel] =
            std::exp(-2 * std::pow(from_line.at(image % classes), 2)) + noise(engine);
      }
      labels[image * classes + image % classes] = 1;
    }
  }

  std::size_t count;
  std::vector<double> states, labels;
};

bool learn(const example::Options& options) {
  const cs::NetworkOptions in_float{.precision = cs::Precision::f32, .seed = options.seed};
  const auto convolution = [](int outputs) { return cs::Conv{.channels = outputs, .size = 3, .padding = 1}; };
  cs::Model model;
  const cs::Expr y = model.state("y", std::vector<double>(std::size_t{channels} * pixels)),
                 label = model.data("label", {classes, 1});
  const cs::Network flow =
      model.network("flow",
                    {{channels, side, side},
                     {convolution(options.width), cs::Activation::tanh, convolution(channels)},
                     in_float},
                    options.device);
  const cs::Network reader = model.network(
      "reader",
      {{channels, side, side}, {cs::MaxPool{.size = side / 2}, cs::Flatten{}, cs::Dense{classes}}, in_float},
      options.device);
  model.derivative(y, flow(y));
  const cs::Expr scores = reader(y), cross_entropy = log(sum(exp(scores))) - sum(label * scores);

  std::mt19937_64 engine(options.seed);
  const Images taught(options.brief ? 48 : 1536, engine), unseen(options.brief ? 12 : 300, engine);
  const auto batch_of = [&](const Images& images) {
    return cs::Batch(images.count, {1.0}).set(y, images.states);
  };
  const cs::Options solving{.sensitivity = options.sensitivity, .rtol = 1e-3, .atol = 1e-3};
  cs::Objective objective(model, batch_of(taught).set(label, taught.labels),
                          cross_entropy / static_cast<double>(taught.count), solving);
  const cs::Fit fit = cs::train(objective, cs::Adam{.rate = 0.005},
                                {.iterations = options.brief ? 5 : 400,
                                 .batch_size = 48,
                                 .seed = options.seed,
                                 .progress = &std::cerr});

  const std::vector<double> found =
      cs::predict(model, fit.parameters, batch_of(unseen), scores, solving).values();
  const cs::Solution moved = cs::solve(model, fit.parameters, batch_of(unseen), solving);
  constexpr std::size_t shown = 6;
  example::Picture picture("Images that were not trained on, and what the flow makes of them", side, 2,
                           shown);
  std::size_t right = 0;
  for (std::size_t image = 0; image < unseen.count; ++image) {
    const std::span<const double> own = std::span(found).subspan(image * classes, classes);
    const std::size_t chosen = std::ranges::max_element(own) - own.begin();
    right += chosen == image % classes ? 1 : 0;
    if (image < shown)
      picture.add(std::string("taken for a ") + names.at(chosen),
                  std::span(unseen.states).subspan(image * channels * pixels));
  }
  for (std::size_t image = 0; image < shown; ++image)
    picture.add("channel 2 at the end", moved.states(image).subspan(pixels));
  picture.save(options.plot);
  std::cout << "Wrote " << options.plot << "\nRight: " << right << " of " << unseen.count << " new images\n";
  return options.brief ? fit.loss < fit.history[0] : 100 * right >= 95 * unseen.count;
}

int main(int argc, char** argv) {
  return example::run(argc, argv,
                      {.name = "shapes",
                       .summary = "Classifies images with a neural ODE.",
                       .prefers_gpu = true,
                       .has_width = true,
                       .has_short = true},
                      learn);
}
