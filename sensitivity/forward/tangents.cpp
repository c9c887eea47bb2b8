#include "sensitivity/forward/tangents.hpp"

#include <numeric>

#include "sensitivity/common/mode.hpp"
#include "src/base/random.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"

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
  return make_seeds(system, dynamics_of(system), leaves, [&](const System::Trainable& parameter, Type type) {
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
}

Variational::Variational(const PreparedModel& prepared, const Seeds& seeds, int tangents)
    : equations{{}, {}, prepared.stepping(prepared.system.stepping.atol), tangents} {
  const System& system = prepared.system;
  const std::vector<Expr> tangent = system.like_state(), changes = joined(tangent, seeds.tangents);
  std::vector<Expr> leaves = system.state;
  for (const System::Trainable& parameter : seeds.parameters) leaves.push_back(parameter.leaf);
  const auto with_tangent = [&](const std::vector<Expr>& values) {
    return Signature{
        .inputs = {{system.time}, joined(system.state, tangent), joined(system.context, seeds.context)},
        .outputs = {joined(values, jvp(values, leaves, changes))}};
  };
  initial = with_tangent(system.initial);
  equations.rhs = with_tangent(system.rhs);
  equations.jump = with_tangent(system.events.jump);
  equations.jump.inputs.push_back(system.events.jump_inputs());
  for (const double atol : system.stepping.atol)
    equations.stepping.atol.insert(equations.stepping.atol.end(), tangents, atol);
}

TangentPass::TangentPass(PreparedModel& prepared, Variational variational)
    : run_(prepared.run),
      rows_(prepared.system.rows),
      context_rows_(prepared.system.context_rows),
      directions_(variational.equations.tangents),
      initial_(*prepared.system.graph, std::move(variational.initial), prepared.workspace),
      pass_(prepared, std::move(variational.equations)) {}

void TangentPass::reset(std::span<const int> members) {
  const std::size_t jobs = members.size(), all = run_.members();
  members_.assign(members.begin(), members.end());
  given_.assign((1 + directions_) * rows_ * jobs, 0);
  context_.assign(pass_.bundle().job_context_rows() * jobs, 0);
  timelines_.clear();
  starts_.clear();
  std::size_t observations = 0;
  for (std::size_t job = 0; job < jobs; ++job) {
    for (std::size_t row = 0; row < rows_; ++row)
      given_[row * jobs + job] = run_.given[row * all + members[job]];
    for (std::size_t row = 0; row < context_rows_; ++row)
      context_[row * jobs + job] = run_.context[row * all + members[job]];
    starts_.push_back(run_.starts[members[job]]);
    timelines_.push_back(run_.timelines[members[job]]);
    timelines_.back().first = observations;
    observations += timelines_.back().count;
  }
  start_.resize(given_.size());
  outputs_.resize(observations * rows_ * directions_);
  outcomes_.resize(jobs);
}

void TangentPass::run(std::vector<Outcome>& outcomes) {
  if (members_.empty()) return;
  const int rows = static_cast<int>(rows_);
  pass_.bundle().run(initial_, static_cast<int>(members_.size()), starts_.data(), given_.data(),
                     context_.data(), start_.data());
  pass_.run({.outputs = {timelines_, rows, rows * directions(), outputs_.data()},
             .initial = start_.data(),
             .context = context_.data(),
             .outcomes = outcomes_.data(),
             .schedule = run_.schedule.get(),
             .members = members_,
             .sizes = run_.sizes.data(),
             .member_count = run_.timelines.size()});
  for (std::size_t job = 0; job < members_.size(); ++job)
    merge(outcomes[members_[job]], outcomes_[job], Pass::tangent);
}

}  // namespace costate::detail
