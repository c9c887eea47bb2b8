#include "src/engine/directions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "src/backend/external/evaluator.hpp"
#include "src/graph/routine.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

/// A derivative of a routine, for one row.
std::vector<double> derivative(const Routine& routine, Op op, External::In x, External::In direction) {
  const Workspace workspace(std::make_shared<Layout>(std::vector<Block>()));
  std::vector<double> result(op == Op::external_jvp ? routine.user.outputs : routine.user.inputs);
  ExternalEvaluator(routine, workspace).run(op, result.size(), 1, x.data(), direction.data(), result.data());
  return result;
}

/// The routine from a point x and a direction v to the tangent J v. Second derivatives are symmetric, so the
/// gradient of w' J v by x is the change of J' w along v, which a central difference gives.
External tangent_by_differences(const std::shared_ptr<const Routine>& routine) {
  const External& user = routine->user;
  const std::size_t inputs = user.inputs;
  External result{user.name, 2 * user.inputs, user.outputs, [=](External::In both, External::Out tangent) {
                    std::ranges::copy(
                        derivative(*routine, Op::external_jvp, both.first(inputs), both.last(inputs)),
                        tangent.begin());
                    return all_finite(tangent);
                  }};
  // A derivative that is itself a difference has lost digits already.
  const double step = user.jacobian || user.vjp ? relative_step : 32 * relative_step;
  result.vjp = [=](External::In both, External::In weights, External::Out by_both) {
    double reach = 0;
    for (std::size_t i = 0; i < inputs; ++i)
      reach = std::max(reach, std::abs(both[inputs + i]) / routine->size_of(static_cast<int>(i), both[i]));
    const auto pulled_back = [&](double move) {
      std::vector<double> x(inputs);
      for (std::size_t i = 0; i < inputs; ++i) x[i] = both[i] + move * both[inputs + i];
      return derivative(*routine, Op::external_vjp, x, weights);
    };
    const std::vector<double> here = pulled_back(0);
    std::ranges::copy(here, by_both.last(inputs).begin());
    if (reach == 0) return all_finite(here);
    const double move = step / reach;
    const std::vector<double> ahead = pulled_back(move), behind = pulled_back(-move);
    // At the edge of the routine's domain, one side must do.
    const bool has_ahead = all_finite(ahead), has_behind = all_finite(behind);
    for (std::size_t i = 0; i < inputs; ++i) {
      by_both[i] = ((has_ahead ? ahead : here)[i] - (has_behind ? behind : here)[i]) /
                   (has_ahead && has_behind ? 2 * move : move);
    }
    return (has_ahead || has_behind) && all_finite(by_both);
  };
  for (const auto [output, input] : user.pattern)
    result.pattern.insert(result.pattern.end(), {{output, input}, {output, user.inputs + input}});
  for (std::size_t i = 0; !user.scale.empty() && std::ssize(result.scale) < result.inputs; ++i)
    result.scale.push_back(user.scale[i % user.scale.size()]);
  return result;
}

}  // namespace

void add_direction(Model& model) {
  Declarations& declared = Declarations::edit(model);
  Graph& graph = *declared.graph;
  std::map<int, int> twins;  // By the parameter's symbol.
  for (Declarations::Parameter twin : std::vector(declared.parameters)) {
    if (twin.frozen) continue;
    twin.name = fmt::format("(direction of {})", twin.name);
    twin.frozen = true;
    twins[twin.symbol] = declared.add_parameter(twin);
  }

  Declarations::Direction& direction = declared.direction.emplace();
  for (Id id = 0, end = graph.size(); id < end; ++id) {
    if (graph[id].op == Op::parameter && twins.contains(graph[id].symbol))
      direction.leaves.push_back(graph.expr(id));
    const std::shared_ptr<const Routine>& routine = graph[id].routine;
    if (is_users_call(graph[id]) && !direction.calls.contains(routine.get())) {
      direction.calls[routine.get()] =
          std::make_shared<Routine>(routine->tangent ? routine->tangent() : tangent_by_differences(routine));
    }
  }
  for (const Expr& leaf : direction.leaves) {
    Node twin = node_of(leaf);
    twin.symbol = twins[twin.symbol];
    direction.tangents.push_back(graph.add(std::move(twin)));
  }
}

}  // namespace costate::detail
