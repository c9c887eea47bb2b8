#include "tests/support/population.hpp"

#include "src/base/random.hpp"

namespace costate::test {

Population::Population()
    : x(model.state("x", 1.0)),
      v(model.state("v", model.parameter("speed", 0.5))),
      stiffness(model.parameter("stiffness", 1)),
      forcing(model.constant("forcing", 0)),
      measured(model.data("measured")),
      loss{.observed = square(x - measured), .integral = 0.1 * square(v)} {
  const Expr damping = model.parameter("damping", 0.1);
  model.derivative(x, v + 0.1 * model.network("net", mlp({2, 3, 1}))({x, v}));
  model.derivative(v, forcing * sin(t) - stiffness * x - damping * v);
}

std::vector<Population::Member> Population::draw(std::size_t count, double length) {
  detail::Random random(1);
  const auto between = [&](double low, double high) { return low + (high - low) * random.uniform(); };
  std::vector<Member> members(count);
  for (Member& member : members) {
    member = {between(0.5, 1.5), between(2, 4), between(-1, 1), between(-1, 1), {}, {}};
    const double span = length * between(0.5, 1) * (random.uniform() < 0.25 ? -1 : 1);
    member.times.resize(static_cast<std::size_t>(between(1, 6)));
    for (double& time : member.times) {
      time = member.start + span * between(0.1, 1);
      member.measured.push_back(between(3, 4));
    }
    if (random.uniform() < 0.2) member.times.back() = member.times.front();
  }
  return members;
}

Batch Population::batch_of(std::span<const Member> members) const {
  const auto each = [&](auto Member::*field) {
    std::vector<std::remove_cvref_t<decltype(members[0].*field)>> values;
    for (const Member& member : members) values.push_back(member.*field);
    return values;
  };
  std::vector<double> data;
  for (const Member& member : members)
    data.insert(data.end(), member.measured.begin(), member.measured.end());
  return Batch::ragged(each(&Member::times))
      .starts(each(&Member::start))
      .set(x, each(&Member::position))
      .set(stiffness, each(&Member::stiffness))
      .set(forcing, each(&Member::forcing))
      .set(measured, data);
}

Options Population::interpreted() const {
  Options result = options;
  result.compile = false;
  result.ensemble = {};
  return result;
}

void Population::use_float() {
  options.ensemble.precision = Precision::f32;
  options.rtol = 1e-6;
  options.atol = 1e-6;
}

std::vector<double> Population::own_gradient(const Gradient& gradient, std::size_t member) const {
  return {gradient.of(stiffness, member)[0], gradient.of(x, member)[0], gradient.of(v, member)[0],
          gradient.by_start(member), gradient.by_end(member)};
}

std::vector<double> Population::numbers(const Evaluation& result) const {
  std::vector<double> all = result.by_parameters().values();
  all.push_back(result.loss());
  for (std::size_t member = 0; member < result.members(); ++member) {
    const std::vector<double> own = own_gradient(result, member);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

}  // namespace costate::test
