// Both forms of the Fourier transform, against its definition.
#include <gtest/gtest.h>

#include <complex>
#include <numbers>

#include "tests/support/agree.hpp"
#include "tests/support/graph_bench.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

Vector by_definition(const Vector& real, const Vector& imaginary, int length, int after) {
  Vector parts(2 * real.size());
  for (int i = 0; i < std::ssize(real); ++i) {
    std::complex<double> sum;
    const int k = i / after % length;
    for (int j = 0, at = i - k * after; j < length; ++j, at += after)
      sum += std::complex(real[at], imaginary[at]) *
             std::polar(1.0, -2 * std::numbers::pi * (j * k % length) / length);
    parts[i] = sum.real();
    parts[real.size() + i] = sum.imag();
  }
  return parts;
}

class Transforms : public EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, Transforms, testing::Values(Target::cpu, Target::simulated, Target::cuda),
                         EachTarget::label);

// Powers of two, mixed factors, a prime that is one product, and one that is a convolution.
TEST_P(Transforms, HaveTheDefinitionsValuesAndTheirTransposesAtAnyLength) {
  for (const int length : {1, 6, 64, 105, 74, 514}) {
    SCOPED_TRACE(length);
    GraphBench bench;
    const Expr real = bench.input({2 * length * 3, 1}), imaginary = bench.input(real.shape());
    const auto placed = [&](const Expr& part) { return Tensor(transfer(part, device()), {2, length, 3}); };
    const auto joined = [](const Complex& z) {
      return transfer(concat({z.real.entries(), z.imaginary.entries()}), Device::cpu());
    };
    const Complex spectrum = fft({placed(real), placed(imaginary)}, 1);
    const GraphBench::Linearisation linear = bench.linearise(joined(spectrum));
    EXPECT_TRUE(
        agree(linear.values, by_definition(bench.given(real), bench.given(imaginary), length, 3), 1e-13));
    EXPECT_LT(linear.adjoint_defect, 1e-14);
    EXPECT_TRUE(
        agree(bench.values(joined(ifft(spectrum, -2))), bench.values(concat({real, imaginary})), 1e-13));
  }
}

class Spectral : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(On, Spectral, Settings().only(Method::tsit5).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Spectral, kernels().only(Sensitivity::discrete).all(), EachSetting::label);

TEST_P(Spectral, AdvectionMovesAWaveExactly) {
  const int cells = GetParam().backend == Backend::kernel ? 7 : 9;  // A kernel cannot call FFTW.
  Vector wave, numbers;
  for (int i = 0; i < cells; ++i) {
    wave.push_back(std::sin(2 * 2 * std::numbers::pi * i / cells));
    numbers.push_back(2 * i < cells ? i : i - cells);
  }
  const Expr speed = model.parameter("speed", 0.3), u = model.state("u", wave);
  model.derivative(u, transfer(-transfer(speed, device()), Device::cpu()) *
                          ifft(Complex(0, model.array(numbers, {cells, 1})) * fft({u})).real.entries());
  Objective objective(model, {1.0}, u[0], options);
  const Evaluation result = checked(objective.evaluate(model.parameters()));
  EXPECT_TRUE(agree(result.loss(), -std::sin(0.6)));
  EXPECT_TRUE(agree(result.by_parameters()["speed"], -2 * std::cos(0.6)));
  if (GetParam().backend == Backend::interpreter) {
    EXPECT_TRUE(agree(objective.hessian(model.parameters()).values, 4 * std::sin(0.6)));
  }
}

class LargeSpectral : public EachSetting {};
INSTANTIATE_TEST_SUITE_P(On, LargeSpectral, Settings().only(Method::tsit5).all(), EachSetting::label);

// Each member has a plane wave of its own height on a torus, which moves along both axes. The filter is the
// transform of a pulse, so it is 1, and is shared by all members.
TEST_P(LargeSpectral, AdvectionMovesWavesAlongBothAxes) {
  constexpr int rows = 10, columns = 15, cells = rows * columns;
  Vector waves, numbers, pulse(cells);
  for (int i = 0; i < 3 * cells; ++i) {
    const int member = i / cells, row = i % cells / columns, column = i % columns;
    waves.push_back((1 + member) *
                    std::sin(2 * std::numbers::pi * (1.0 * row / rows + 2.0 * column / columns)));
    if (member == 0)
      numbers.push_back((2 * row < rows ? row : row - rows) +
                        (2 * column < columns ? column : column - columns));
  }
  pulse[0] = 0.1;
  const Expr u = model.state("u", Vector(cells)), kernel = model.parameter("kernel", pulse, {cells, 1});
  const auto spectrum = [](const Expr& field) { return fft(fft(Tensor(field, {rows, columns})), 0); };
  const Complex slope(0, Tensor(model.array(numbers, {cells, 1}), {rows, columns}));
  rate(u, -ifft(ifft(slope * spectrum(kernel) * spectrum(u), 0)).real.entries());
  const Evaluation result = evaluate(Batch(3, {1.0}).set(u, waves), u[0]);
  EXPECT_TRUE(agree(result.loss(), -6 * std::sin(0.3)));
  EXPECT_TRUE(agree(result.by_parameters().values()[0], -6 * 3 * std::cos(0.3)));
}

TEST(Transform, RefusesAnAxisThatIsNotThere) {
  Model model;
  EXPECT_TRUE(refuses([&] { fft({model.state("u", {1, 2})}, 1); }, {"fft", "rank 1", "no axis 1"}));
}

}  // namespace
}  // namespace costate::test
