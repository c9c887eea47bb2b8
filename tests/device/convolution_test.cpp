#include "src/device/cpu/convolution.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "src/base/random.hpp"

namespace costate::test {
namespace {

using detail::Axis;
using detail::Convolution;

int drawn(detail::Random& random, int least, int most) {
  return least + static_cast<int>((most - least + 1) * random.uniform());
}

/// The padding may be wider than the image, and the stride longer than the window.
Convolution draw_convolution(detail::Random& random) {
  Convolution c{.count = drawn(random, 1, 2), .groups = drawn(random, 1, 2)};
  c.inputs = c.groups * drawn(random, 1, 9), c.outputs = c.groups * drawn(random, 1, 11);
  c.windows.periodic = random.uniform() < 0.5;
  const int axes = drawn(random, 1, 3);
  for (Axis& axis : std::span(c.windows.axes).last(axes)) {
    do {
      axis = {drawn(random, 1, std::array{200, 20, 5}[axes - 1]), drawn(random, 1, 3), drawn(random, 1, 3),
              drawn(random, 1, 3), drawn(random, 0, 3)};
    } while (axis.span() > axis.extent + 2 * axis.padding);
  }
  return c;
}

/// The cell under a tap, or -1, worked out apart from the library's own indexing.
int cell_under(const Convolution& c, int position, int tap) {
  int cell = 0, positions = c.windows.positions(), taps = c.windows.taps();
  for (const Axis& axis : c.windows.axes) {
    positions /= axis.positions(), taps /= axis.size;
    int at = position / positions * axis.stride + tap / taps * axis.dilation - axis.padding;
    position %= positions, tap %= taps;
    if (c.windows.periodic) at = (at + 4 * axis.extent) % axis.extent;
    if (at < 0 || at >= axis.extent) return -1;
    cell = cell * axis.extent + at;
  }
  return cell;
}

/// The arrays hold small whole numbers, so that every order of summing is exact.
template <class T>
void check_convolution(Convolution c, int lanes, detail::Random& random, detail::AlignedDoubles& room) {
  const int cells = c.windows.cells(), positions = c.windows.positions(), taps = c.windows.taps();
  std::array<std::vector<T>, 3> given, expected;
  for (int i = 0; const int size : {c.count * c.inputs * cells * lanes, c.outputs * c.depth(),
                                    c.count * c.outputs * positions * lanes}) {
    for (int entry = 0; entry < size; ++entry) given[i].push_back(static_cast<T>(drawn(random, -4, 4)));
    expected[i++].resize(size);
  }
  expected[Convolution::kernel] = given[Convolution::kernel];
  const auto& [images, kernel, results] = given;
  for (int result = 0; result < c.count * c.outputs * positions; ++result) {
    const int output = result / positions % c.outputs, image = result / positions / c.outputs;
    const int first_input = output / (c.outputs / c.groups) * (c.inputs / c.groups);
    for (int k = 0; k < c.depth(); ++k) {
      const int cell = cell_under(c, result % positions, k % taps), w = output * c.depth() + k;
      for (int lane = 0; cell >= 0 && lane < lanes; ++lane) {
        const int x = ((image * c.inputs + first_input + k / taps) * cells + cell) * lanes + lane;
        const int y = result * lanes + lane;
        expected[Convolution::images][x] += kernel[w] * results[y];
        expected[Convolution::kernel][w] += images[x] * results[y];
        expected[Convolution::results][y] += images[x] * kernel[w];
      }
    }
  }
  for (const Convolution::Array gives : {Convolution::images, Convolution::kernel, Convolution::results}) {
    c.gives = gives;
    std::vector<T> out = given[gives];
    detail::HostConvolution(c, sizeof(T) == 4 ? Precision::f32 : Precision::f64)
        .run(lanes, given[c.operand(0)].data(), given[c.operand(1)].data(), out.data(), room);
    EXPECT_TRUE(out == expected[gives])
        << "array " << static_cast<int>(gives) << " with " << lanes << " lanes";
  }
}

template <class T>
class HostConvolutions : public testing::Test {};
using FloatAndDouble = testing::Types<float, double>;
TYPED_TEST_SUITE(HostConvolutions, FloatAndDouble);

TYPED_TEST(HostConvolutions, MatchTheirDefinitionAtAwkwardSizes) {
  detail::Random random(1);
  detail::AlignedDoubles room;
  for (int draw = 0; draw < 150; ++draw) {
    SCOPED_TRACE(draw);
    std::ranges::fill(room, std::bit_cast<double>(~std::uint64_t{0}));  // NaN in either precision.
    check_convolution<TypeParam>(draw_convolution(random), std::array{1, 1, 2, 5, 17}[draw % 5], random,
                                 room);
  }
}

}  // namespace
}  // namespace costate::test
