#include "tests/support/graph_bench.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/backend/program.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/model/declarations.hpp"

namespace costate::test {

using detail::id_of;
using detail::Vectors;

namespace {

/// The transpose of the first `rows` rows.
std::vector<double> transposed(const std::vector<double>& matrix, int rows, int columns) {
  std::vector<double> result(static_cast<std::size_t>(rows) * columns);
  for (int i = 0; i < rows * columns; ++i) result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

double dot(const std::vector<double>& a, const std::vector<double>& at_least_as_long) {
  return std::inner_product(a.begin(), a.end(), at_least_as_long.begin(), 0.0);
}

void append(std::vector<double>& to, const std::vector<double>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

}  // namespace

double scaled_distance(std::span<const double> actual, std::span<const double> expected) {
  if (actual.size() != expected.size()) return HUGE_VAL;
  double distance = 0, largest = 1e-300;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i] - expected[i])) return HUGE_VAL;
    distance = std::max(distance, std::abs(actual[i] - expected[i]));
    largest = std::max(largest, std::abs(expected[i]));
  }
  return distance / largest;
}

std::vector<double> GraphBench::draw(int count) {
  std::vector<double> values(count);
  for (double& value : values) value = 2 * random_.uniform() - 1;
  return values;
}

Expr GraphBench::define(const Expr& leaf, std::vector<double> values) {
  numbers_[id_of(leaf)] = std::move(values);
  return leaf;
}

Expr GraphBench::input(std::vector<double> values, Shape shape) {
  inputs_.push_back({define(graph_->input(shape), std::move(values)),
                     define(graph_->input(shape), draw(lanes_ * shape.size()))});
  return inputs_.back().value;
}

Expr GraphBench::parameter(Shape shape, Device device, Precision precision) {
  const std::size_t offset = blocks_.empty() ? 0 : blocks_.back().offset + blocks_.back().size;
  blocks_.push_back(
      {std::to_string(blocks_.size()), offset, static_cast<std::size_t>(shape.size()), precision, device});
  const auto leaf = [&](detail::ParameterSet set) {
    const detail::Type type{shape, precision, detail::place_of(device)};
    return define(graph_->add({.op = detail::Op::parameter, .type = type, .symbol = set, .offset = offset}),
                  draw(shape.size()));
  };
  parameters_.push_back({leaf(detail::parameter_values), leaf(detail::parameter_direction)});
  return parameters_.back().value;
}

std::vector<double> GraphBench::flat(Expr Leaf::*which) const {
  std::vector<double> all;
  for (const Leaf& leaf : parameters_) append(all, given(leaf.*which));
  return all;
}

std::vector<GraphBench::Outputs> GraphBench::run(const std::vector<Expr>& outputs,
                                                 const std::vector<detail::ParameterCotangent>& gradients,
                                                 const std::vector<int>& counts, double shift) {
  detail::Workspace workspace(std::make_shared<detail::Layout>(blocks_));
  Parameters point = workspace.values(), direction = point;
  Vectors::combine(shift, direction.set(flat(&Leaf::tangent)), 1, point.set(flat(&Leaf::value)));
  workspace.load("bench", point);
  workspace.load_direction("bench", direction, 1);

  auto numbers = numbers_;
  for (const auto& [value, tangent] : inputs_) {
    std::ranges::transform(given(value), given(tangent), numbers[id_of(value)].begin(),
                           [&](double x, double v) { return shift == 0 ? x : x + shift * v; });
  }
  std::vector<Expr> inputs;
  for (const auto& [id, values] : numbers) {
    if ((*graph_)[id].per_lane) inputs.push_back(graph_->expr(id));
  }
  std::vector<Expr> results(outputs.size());
  std::ranges::transform(outputs, results.begin(), detail::on_host);
  detail::Program program(*graph_, {{inputs}, {results}, gradients}, workspace);

  std::vector<Outputs> runs;
  for (const int lanes : counts) {
    std::vector<double> in, out(static_cast<std::size_t>(detail::rows_of(results)) * lanes);
    for (const Expr& input : inputs) append(in, transposed(numbers[id_of(input)], lanes, input.size()));
    const std::vector<double> other(in.size(), 0.25);
    for (unsigned call = 1; call < calls; ++call) program.run(lanes, {other.data()}, {out.data()});
    program.discard_gradient();
    workspace.wait();
    Vectors::zero(workspace.gradient());
    program.run(lanes, {in.data()}, {out.data()});
    program.finish_gradient();
    workspace.wait();

    Outputs& run = runs.emplace_back();
    auto first = out.begin();
    for (const Expr& result : results) {
      const auto last = first + std::ptrdiff_t{result.size()} * lanes;
      run.push_back(transposed({first, last}, result.size(), lanes));
      first = last;
    }
    run.push_back(workspace.gradient().values());
  }
  return runs;
}

std::vector<double> GraphBench::differences(const Expr& y) {
  constexpr double h = 1e-6;
  std::vector<double> slopes = run({y}, {}, {lanes_}, h)[0][0];
  std::ranges::transform(slopes, run({y}, {}, {lanes_}, -h)[0][0], slopes.begin(),
                         [](double above, double below) { return (above - below) / (2 * h); });
  return slopes;
}

std::vector<GraphBench::Linearisation> GraphBench::linearise(const Expr& y, const std::vector<int>& counts) {
  std::vector<Expr> leaves, tangents;
  for (const auto* group : {&inputs_, &parameters_}) {
    for (const Leaf& leaf : *group) {
      leaves.push_back(leaf.value);
      tangents.push_back(leaf.tangent);
    }
  }
  const std::vector<Expr> function{detail::on_host(y)};
  const std::vector<Expr> w{define(graph_->input(y.shape()), draw(lanes_ * y.size()))};
  std::vector<Expr> outputs{y, detail::jvp(function, leaves, tangents)[0]};
  std::vector<detail::ParameterCotangent> gradients;
  const std::vector<Expr> cotangents = detail::vjp(function, leaves, w);
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    i < inputs_.size() ? outputs.push_back(cotangents[i]) : gradients.push_back({leaves[i], cotangents[i]});
  }

  std::vector<Linearisation> results;
  for (const Outputs& numbers : run(outputs, gradients, counts, 0)) {
    Linearisation result{numbers[0], numbers[1], {}, numbers.back()};
    double reverse = dot(result.gradient, flat(&Leaf::tangent)), size = 1e-300;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      reverse += dot(numbers[2 + i], given(inputs_[i].tangent));
      append(result.cotangents, numbers[2 + i]);
    }
    const std::vector<double>& weights = given(w[0]);
    for (std::size_t i = 0; i < result.tangents.size(); ++i)
      size += std::abs(result.tangents[i] * weights[i]);
    result.adjoint_defect = std::abs(dot(result.tangents, weights) - reverse) / size;
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace costate::test
