#include "src/system/tangents.hpp"

#include <algorithm>
#include <numeric>

#include "src/base/random.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {

namespace {

std::vector<Expr> dynamics_of(const System& system) {
  return joined(joined(system.rhs, system.initial), system.events.jump);
}

template <class Tangent>
Seeds make_seeds(const System& system, std::span<const Expr> exprs, std::vector<Expr> context,
                 Tangent tangent) {
  Seeds seeds{system.trainable_in(exprs), {}, std::move(context)};
  for (const System::Trainable& parameter : seeds.parameters)
    seeds.tangents.push_back(tangent(parameter, type_of(parameter.leaf)));
  return seeds;
}

bool is_matrix(Shape shape) { return shape.rows > 1 && shape.columns > 1; }

/// Factors that differ from 1 by little more than rounding. A dense layer leaves no symmetry in what it
/// reads.
std::vector<Expr> jitter_of(const System& system, Random random) {
  if (system.has_constraints()) return {};  // They would break those, and the method is implicit anyway.
  Graph& graph = *system.graph;
  const std::vector<bool> in_network = graph.dependents(ids_of(system.weights));
  std::vector<Id> layers = graph.reachable(ids_of(system.rhs));
  std::erase_if(layers, [&](Id id) {  // A network that is applied to each cell has matrices for its values.
    const Node& node = graph[id];
    return node.op != Op::matmul || !in_network[id] || is_matrix(node.type.shape) ||
           std::ranges::any_of(node.operands, [&](Id from) {
             return graph[from].per_lane && is_matrix(graph[from].type.shape);
           });
  });
  const std::vector<Id> mixed = graph.reachable(layers);
  const double share = system.stepping.in_float ? 1e-5 : 1e-7;
  std::vector<Expr> factors;
  for (int rows = 0; rows < system.coupled_rows && system.coupled_rows > 1; rows += factors.back().size()) {
    const Expr& leaf = system.state[factors.size()];
    std::vector<double> values(leaf.size(), 1);
    for (double& value : std::ranges::binary_search(mixed, id_of(leaf)) ? std::span<double>() : values)
      value += share * random.uniform();
    factors.push_back(graph.table(std::move(values), type_of(leaf)));
  }
  return factors;
}

}  // namespace

Seeds unit_seeds(const System& system) { return unit_seeds(system, dynamics_of(system)); }

Seeds unit_seeds(const System& system, std::span<const Expr> exprs) {
  Graph& graph = *system.graph;
  const Expr index = graph.input(), size = graph.input();
  return make_seeds(system, exprs, {index, size}, [&](const System::Trainable& parameter, Type type) {
    const auto there = [&](const Expr& value) {
      return move_to(cast(value, type.precision), type.place, Memory::mapped);
    };
    const auto one_hot = [&](const Expr& at, Shape shape) {
      std::vector<double> counting(shape.size());
      std::iota(counting.begin(), counting.end(), 0);
      return graph.table(std::move(counting), type.with(shape)) == there(at);
    };
    const Expr at = index - static_cast<double>(node_of(parameter.leaf).offset);
    const Expr factor = parameter.in_network ? 1 : there(size);
    if (!is_matrix(type.shape)) return factor * one_hot(at, type.shape);
    const auto [rows, columns] = type.shape;
    const Expr row = floor((at + 0.5) / columns);
    return matmul(factor * one_hot(row, {rows, 1}), one_hot(at - row * columns, {1, columns}));
  });
}

Seeds direction_seeds(const System& system) {
  return make_seeds(system, dynamics_of(system), {}, [&](const System::Trainable& parameter, Type /*type*/) {
    Node leaf = node_of(parameter.leaf);
    leaf.symbol = parameter_direction;
    return system.graph->add(std::move(leaf));
  });
}

Seeds probe_seeds(const System& system, std::uint64_t seed, std::vector<double>* factors) {
  Random random(seed, "probe");
  const std::vector<Expr>& leaves = system.sizes.leaves;
  if (factors != nullptr) factors->assign(rows_of(leaves), 1);
  const auto draw = [&](Type type) {
    std::vector<double> values(type.shape.size());
    for (double& value : values) value = random.near_one();
    return system.graph->table(std::move(values), type);
  };
  Seeds seeds =
      make_seeds(system, dynamics_of(system), leaves, [&](const System::Trainable& parameter, Type type) {
        if (parameter.in_network) {
          if (!is_matrix(type.shape)) return draw(type);
          const Expr column = draw(type.with({type.shape.rows, 1}));
          return matmul(column, draw(type.with({1, type.shape.columns})));
        }
        const Expr size = system.sizes.of(parameter.leaf);
        const auto own = std::ranges::find(leaves, id_of(size), id_of);
        if (factors == nullptr || own == leaves.end()) return draw(type) * size;
        std::generate_n(factors->begin() + rows_of({leaves.begin(), own}), size.size(),
                        [&] { return random.near_one(); });
        return typed_like(size, parameter.leaf);
      });
  seeds.jitter = jitter_of(system, Random(seed, "jitter"));
  return seeds;
}

Seeds entry_seeds(const System::Trainable& parameter, int entry) {
  std::vector<double> values(parameter.leaf.size());
  values[entry] = 1;
  return {{parameter}, {graph_of(parameter.leaf)->table(std::move(values), type_of(parameter.leaf))}, {}};
}

std::vector<double> probe_start(const System& system, std::uint64_t seed, bool by_initial) {
  Random random(seed, "initial");
  std::vector<double> start(system.rows);
  for (const int row : system.differentiated_rows(by_initial)) start[row] = random.near_one();
  return start;
}

Tangent::Tangent(const System& system, const Seeds& seeds, std::vector<Expr> state)
    : state_(std::move(state)), leaves_(system.state), changes_(joined(state_, seeds.tangents)) {
  for (const System::Trainable& parameter : seeds.parameters) leaves_.push_back(parameter.leaf);
  for (std::size_t i = 0; i < seeds.jitter.size(); ++i) changes_[i] *= seeds.jitter[i];
}

}  // namespace costate::detail
