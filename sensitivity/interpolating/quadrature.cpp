#include "sensitivity/interpolating/quadrature.hpp"

#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "src/backend/interpreter/loops.hpp"

namespace costate::detail {
namespace {

/// Gauss-Legendre on [0, 1]: Newton's iteration on the recurrence of the polynomials.
std::vector<GaussNode> gauss_nodes(int count) {
  std::vector<GaussNode> nodes;
  for (int i = 0; i < count; ++i) {
    double x = -std::cos(std::numbers::pi * (i + 0.75) / (count + 0.5)), slope = 1;
    for (int round = 0; round < 8; ++round) {
      double value = 1, lower = 0;
      for (int n = 1; n <= count; ++n)
        lower = std::exchange(value, ((2 * n - 1) * x * value - (n - 1) * lower) / n);
      slope = count * (x * value - lower) / (x * x - 1);
      x -= value / slope;
    }
    nodes.push_back({(1 + x) / 2, 1 / ((1 - x * x) * slope * slope)});
  }
  return nodes;
}

}  // namespace

const std::vector<GaussNode>& gauss_rule(int terms) {
  static const auto rules = [] {
    std::array<std::vector<GaussNode>, 14> all;
    for (int count = 3; count < std::ssize(all); ++count) all.at(count) = gauss_nodes(count);
    return all;
  }();
  return rules.at(std::clamp<int>((terms + 3) / 2, 3, rules.size() - 1));
}

Quadrature::Quadrature(PreparedModel& prepared, Signature program)
    : run_(prepared.run),
      rows_(prepared.system.rows),
      context_rows_(prepared.system.context_rows),
      most_nodes_(std::clamp<std::size_t>((std::size_t{1} << 16) / rows_, 1,
                                          prepared.system.devices.size() > 1 ? 4096 : 128)),
      program_(*prepared.system.graph, hot(std::move(program)), prepared.workspace) {}

void Quadrature::begin() {
  nodes_.clear();
  program_.discard_gradient();
}

void Quadrature::add(const Round& round, int lane, double scale,
                     const std::function<void(double, double*)>& state_at) {
  const double h = round.t_next[lane] - round.t[lane];
  for (const auto [at, weight] : gauss_rule(round.term_count)) {
    nodes_.resize(nodes_.size() + node_size());
    double* node = &nodes_[nodes_.size() - node_size()];
    *node = round.t[lane] + at * h;
    state_at(*node, node + 1);
    node += 1 + rows_;
    for (std::size_t row = 0; row < context_rows_; ++row)
      *node++ = run_.context[row * run_.members() + round.jobs[lane]];
    const double factor = -h * weight * scale;
    with_basis(round.term_count, at, [&](const auto& basis) {
      for (int i = lane; i < static_cast<int>(rows_) * round.lanes; i += round.lanes)
        *node++ = factor * basis.value(round.y[i], round.terms, i);
    });
    if (nodes_.size() == most_nodes_ * node_size()) flush();
  }
}

void Quadrature::finish() {
  flush();
  program_.finish_gradient();
}

void Quadrature::flush() {
  const std::size_t lanes = nodes_.size() / node_size();
  if (lanes == 0) return;
  columns_.resize(nodes_.size());
  transpose(Precision::f64, lanes, node_size(), nodes_.data(), columns_.data());
  const double *state = &columns_[lanes], *context = state + rows_ * lanes;
  program_.run(static_cast<int>(lanes), {columns_.data(), state, context, context + context_rows_ * lanes},
               {});
  nodes_.clear();
}

}  // namespace costate::detail
