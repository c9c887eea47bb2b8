// Seeded pulses of many shapes, at drawn places and down to a millionth of the span, are integrated rightly
// at the default options. Each drives x' = -k x + pulse, and is held against Gauss quadrature of the
// convolution.
#include <fmt/format.h>

#include <boost/math/quadrature/gauss.hpp>
#include <cmath>

#include "src/base/random.hpp"
#include "tests/support/seeds.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

constexpr int shapes = 14;

double pick(bool condition, double a, double b) { return condition ? a : b; }
Expr pick(const Expr& condition, const Expr& a, const Expr& b) { return select(condition, a, b); }

/// Of width about 1, at z = 0. Its kinks and jumps lie at whole numbers.
template <class T>
T shape(int kind, const T& z) {
  using std::abs, std::atan, std::cos, std::cosh, std::erf, std::exp, std::max, std::pow, std::tanh;
  const T after = max(z, T(0));
  switch (kind) {
    case 0: return exp(-z * z);
    case 1: return 1 / (1 + z * z);
    case 2: return 1 / cosh(z);
    case 3: return tanh(z + 1) - tanh(z - 1);
    case 4: return 1 / (1 + exp(-z - 2)) / (1 + exp(z - 2));
    case 5: return exp(-abs(z));
    case 6: return max(T(0), 1 - abs(z));
    case 7: return max(T(0), 1 - z * z);
    case 8: return pick(abs(z) < 1, T(1), T(0));
    case 9: return pow(after, 3) * exp(-after);
    case 10: return exp(-after / 2) - exp(-2 * after);
    case 11: return exp(-z * z / 4) * (1 + cos(3 * z));
    case 12: return erf(z + 1) - erf(z - 1);
    default: return 1 / (1 + pow(z, 8));
  }
}

struct Forcing {
  explicit Forcing(std::uint64_t seed) : random(seed, "forcing") {}

  double decades(double low, double high) { return std::pow(10, low + (high - low) * random.uniform()); }
  int one_of(int count) { return static_cast<int>(random.next() % count); }

  /// It goes in panels that widen away from the centre.
  double exact() const {
    const auto integrand = [&](double z) {
      return shape(kind, z) * std::exp(-decay * (span - centre - width * z));
    };
    double sum = 0;
    for (const double end : {-centre / width, (span - centre) / width}) {
      double to = 0;
      while (to < std::abs(end)) {
        const double from = to;
        to = std::min(std::abs(end), from < 16 ? from + 0.5 : 1.25 * from);
        sum += boost::math::quadrature::gauss<double, 20>::integrate(integrand, end < 0 ? -to : from,
                                                                     end < 0 ? -from : to);
      }
    }
    const double w = 7 / span, left = std::exp(-decay * span);
    const double wave =
        (decay * std::cos(w * span) + w * std::sin(w * span) - decay * left) / (decay * decay + w * w);
    return area * (sum + start * left + background * wave / span);
  }

  Model model() const {
    Model result;
    const Expr x = result.state("x", area * start), t = result.time();
    Expr clock = t;
    if (in_a_state) result.derivative(clock = result.state("clock", 0.0), 1);
    const Expr z = (clock - result.constant("centre", centre)) / result.constant("width", width);
    result.derivative(x, result.constant("height", area / width) * shape(kind, z) -
                             result.constant("decay", decay) * x +
                             background * area / span * cos(7 / span * t));
    return result;
  }

  detail::Random random;
  int kind = one_of(shapes);
  double span = decades(-3, 5), width = span * decades(-6, -1.5),
         centre = span * (0.05 + 0.9 * random.uniform());
  double area = decades(-9, 9), decay = one_of(2) * random.uniform() / span;
  double start = one_of(2), background = one_of(3) == 0 ? 1 : 0;
  bool in_a_state = one_of(4) == 0;
};

void expect_quadrature(std::uint64_t seed, const Options& options) {
  const Forcing forcing(seed);
  const Model model = forcing.model();
  const Solution solution = Solver(model, options).solve(model.parameters(), {forcing.span});
  EXPECT_TRUE(agree(solution.states()[0], forcing.exact(), 1e-5)) << fmt::format(
      "seed {}: shape {}, {:.1e} of the span, from {}, background {}, in a state {}\n{}", seed, forcing.kind,
      forcing.width / forcing.span, forcing.start, forcing.background, forcing.in_a_state, solution.report());
}

TEST(Forcings, EqualQuadratureAtTheDefaults) {
  for (const std::uint64_t seed : seeds(1000)) expect_quadrature(seed, {.compile = false});
}

using ForcingsByMethod = EachSetting;
INSTANTIATE_TEST_SUITE_P(Each, ForcingsByMethod,
                         Settings().adaptive().only(Target::cpu).only(Sensitivity::forward).all(),
                         EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, ForcingsByMethod,
                         kernels().without(Target::simulated).only(Sensitivity::forward).all(),
                         EachSetting::label);

TEST_P(ForcingsByMethod, EqualQuadrature) {
  options.rtol = is_multistep() ? 1e-8 : 1e-7;
  options.atol = {};
  for (const std::uint64_t seed : seeds(options.compile ? 60 : 100)) {
    if (!options.compile || seed % 10 == 0) expect_quadrature(seed, options);
  }
}

}  // namespace
}  // namespace costate::test
