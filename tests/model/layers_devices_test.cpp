// Recurrent cells and a convolutional network on a GPU, against the CPU.
#include <cmath>

#include "src/base/random.hpp"
#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Vector = std::vector<double>;

/// With fixed steps, two devices differ by rounding alone.
const Options fixed_steps{.method = Method::rk4,
                          .sensitivity = Sensitivity::discrete,
                          .fixed_step = 0.5,
                          .by_initial = true,
                          .compile = false};

Vector draw(std::size_t count, double size, std::uint64_t seed) {
  detail::Random random(seed);
  Vector values(count);
  for (double& value : values) value = size * (2 * random.uniform() - 1);
  return values;
}

/// The cell is both the rate, which all members go through together, and an update, which each takes alone.
class RecurrentLoss {
 public:
  static constexpr int inputs = 3, hidden = 8;

  RecurrentLoss(Recurrent::Kind kind, Device device)
      : kind_(kind),
        state_(model_.state("state", Vector(kind == Recurrent::Kind::lstm ? 2 * hidden : hidden))),
        drive_(model_.feature("drive", {inputs, 1})),
        objective_(prepare(device)),
        weights_(model_.parameters().set(draw(model_.parameters().size(), 0.7, 1))) {}

  /// The gradients by the two weights, by the two biases, and by each member's initial state.
  std::vector<Vector> gradients(int members) {
    objective_.set_batch(batch(members));
    const Evaluation result = objective_.evaluate(weights_);
    const Vector block = result.by_parameters().values();
    const int gates = hidden * (kind_ == Recurrent::Kind::rnn ? 1 : kind_ == Recurrent::Kind::gru ? 3 : 4);
    std::vector<Vector> parts;
    auto next = block.begin();
    for (const int columns : {inputs, hidden, 1, 1}) {
      parts.emplace_back(next, next + gates * columns);
      next += gates * columns;
    }
    for (int member = 0; member < members; ++member) parts.push_back(result.of(state_, member));
    return parts;
  }

 private:
  Batch batch(int members) const {
    return Batch(members, {1.0})
        .set(state_, draw(members * state_.size(), 1, members))
        .set(drive_, draw(members * inputs, 1, 10 + members));
  }

  Objective prepare(Device device) {
    const Expr next = model_.network("cell", recurrent(kind_, inputs, hidden), device)({drive_, state_});
    model_.derivative(state_, next - state_);
    model_.at({0.5}, {{state_, next}});
    return {model_, batch(1), square(state_ - 0.3), fixed_steps};
  }

  Recurrent::Kind kind_;
  Model model_;
  Expr state_, drive_;
  Objective objective_;
  Parameters weights_;
};

/// Takes all of a GPU's memory but `spare` bytes, to within a sixteenth of them.
std::vector<Buffer> crowd(Device device, std::size_t spare) {
  std::vector<Buffer> taken;
  {
    const Buffer kept_free = detail::uninitialised(spare / 8, Precision::f64, device);
    for (std::size_t bytes = std::size_t{1} << 36; bytes >= spare / 16;) {
      try {
        taken.push_back(detail::uninitialised(bytes / 8, Precision::f64, device));
      } catch (const OutOfMemory&) {
        bytes /= 2;
      }
    }
  }
  release_cached_memory();
  return taken;
}

class RecurrentCells : public EachTarget {
 protected:
  void TearDown() override { release_cached_memory(); }
};
INSTANTIATE_TEST_SUITE_P(On, RecurrentCells, testing::Values(Target::simulated, Target::cuda),
                         EachTarget::label);

TEST_P(RecurrentCells, HaveTheCpusGradientsAgainAndAgainWithLittleMemoryFree) {
  if (simulated) simulated->limit_memory(std::size_t{24} << 20);
  // On a real GPU each objective's cuBLAS takes 32 MB, and its code has yet to be loaded.
  const std::size_t spare = std::size_t{simulated ? 8U : 512U} << 20;
  const std::vector<Buffer> others = crowd(device(), spare);
  EXPECT_THROW(detail::uninitialised(2 * spare / 8, Precision::f64, device()), OutOfMemory);

  std::vector<RecurrentLoss> on_gpu;
  std::vector<std::vector<Vector>> expected;
  for (const Recurrent::Kind kind : {Recurrent::Kind::rnn, Recurrent::Kind::gru, Recurrent::Kind::lstm}) {
    on_gpu.emplace_back(kind, device());
    for (const int members : {1, 5})
      expected.push_back(RecurrentLoss(kind, Device::cpu()).gradients(members));
  }
  std::vector<int> order{0, 1, 2, 3, 4, 5};
  detail::Random random(1);
  for (int round = 0; round < 200; ++round) {
    for (int i = 5; i > 0; --i) std::swap(order[i], order[static_cast<int>(random.uniform() * (i + 1))]);
    for (const int which : order) {
      const std::vector<Vector> actual = on_gpu[which / 2].gradients(which % 2 == 0 ? 1 : 5);
      for (std::size_t part = 0; part < actual.size(); ++part) {
        ASSERT_TRUE(agree(actual[part], expected[which][part], 1e-12))
            << "round " << round << ", case " << which << ", part " << part;
      }
    }
  }
}

/// A convolutional network on `device` gives the rate of a decay that only the CPU can compute.
Evaluation mixed_model(Device device, Memory memory) {
  using enum Activation;
  const Sequence layers{{1, 51, 51},
                        {Conv{6, 5}, relu, MaxPool{2}, Conv{16, 5}, relu, MaxPool{2}, Flatten{}, Dense{120},
                         relu, Dense{84}, relu, Dense{1}}};
  const External decay{.name = "decay",
                       .inputs = 2,
                       .value =
                           [](External::In x, External::Out y) {
                             y[0] = -std::exp(x[1]) * x[0];
                             return true;
                           },
                       .jacobian =
                           [](External::In x, External::Out dydx) {
                             dydx[0] = -std::exp(x[1]);
                             dydx[1] = dydx[0] * x[0];
                             return true;
                           }};
  Model model;
  const Expr image = model.feature("image", {51, 51}), u = model.state("u", 1);
  const Expr rate = model.state("rate", model.network("net", layers, device, memory)(image));
  model.derivative(rate, 0);
  model.derivative(u, decay({u, rate}));
  Objective objective(model, Batch(3, {0.5, 1.0}).set(image, draw(3 * 51 * 51, 1, 1)), square(u - 0.1),
                      fixed_steps);
  const Parameters weights = model.parameters();
  objective.evaluate(weights);  // A second call replays what the first launched.
  return objective.evaluate(weights);
}

class MixedModel : public EachTarget {};
INSTANTIATE_TEST_SUITE_P(On, MixedModel, testing::Values(Target::simulated, Target::cuda), EachTarget::label);

TEST_P(MixedModel, HasTheAllCpuGradientWithExplicitTransfersAndUnifiedMemory) {
  const Evaluation expected = mixed_model(Device::cpu(), Memory::mapped);
  const Vector reference = expected.by_parameters().values();
  for (const Memory memory : {Memory::plain, Memory::pinned, Memory::mapped, Memory::unified}) {
    SCOPED_TRACE(testing::Message() << "memory " << static_cast<int>(memory));
    const Evaluation actual = mixed_model(device(), memory);
    EXPECT_TRUE(agree(actual.loss(), expected.loss(), 1e-12));
    EXPECT_EQ(actual.by_parameters().blocks()[0].device, device());
    const Vector gradient = actual.by_parameters().values();
    std::size_t first = 0;
    for (const std::size_t size : {6 * 25, 6, 16 * 150, 16, 120 * 1296, 120, 84 * 120, 84, 84, 1}) {
      const auto part = [&](const Vector& all) { return std::span(all).subspan(first, size); };
      EXPECT_FALSE(agree(part(reference), Vector(size))) << "from " << first;
      EXPECT_TRUE(agree(part(gradient), part(reference), 1e-11)) << "from " << first;
      first += size;
    }
    EXPECT_EQ(first, gradient.size());
  }
}

}  // namespace
}  // namespace costate::test
