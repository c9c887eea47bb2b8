#include "src/graph/routine.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "src/base/fail.hpp"
#include "src/graph/analysis/sparsity.hpp"
#include "src/graph/build.hpp"
#include "src/graph/fourier.hpp"
#include "src/graph/routine_samples.hpp"

namespace costate {
namespace detail {
namespace {

constexpr std::int64_t most_dense_entries = 1 << 24;

thread_local RoutineSamples* samples = nullptr;

void sample(const Routine& routine, External::In x) {
  const auto calls = std::ranges::find(samples->routines, &routine, &RoutineSamples::Calls::routine);
  if (calls != samples->routines.end() && std::has_single_bit(++calls->count))
    calls->inputs.emplace_back(x.begin(), x.end());
}

void check_pattern(const External& user) {
  std::vector<std::pair<int, int>> sorted;
  for (const auto [output, input] : user.pattern) {
    if (output < 0 || output >= user.outputs || input < 0 || input >= user.inputs) {
      fail(
          "external call '{}': the pattern has (output {}, input {}), but there are {} outputs and {} "
          "inputs, "
          "counted from 0",
          user.name, output, input, user.outputs, user.inputs);
    }
    sorted.emplace_back(output, input);
  }
  std::ranges::sort(sorted);
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
    fail("external call '{}': the pattern has (output {}, input {}) twice", user.name, twice->first,
         twice->second);
}

void check_scale(const External& user) {
  if (user.scale.size() > 1 && std::ssize(user.scale) != user.inputs)
    fail("external call '{}': scale has {} entries, but there are {} inputs", user.name, user.scale.size(),
         user.inputs);
  for (const double scale : user.scale) {
    if (!(scale > 0 && std::isfinite(scale)))
      fail("external call '{}': a scale is {}; it must be positive and finite", user.name, scale);
  }
}

/// The derivative of the call y by its operand number `index`, or the transpose of that, applied to d.
Expr derivative(const Expr& y, int index, const Expr& d, bool transposed) {
  const Node& node = node_of(y);
  const External& user = node.routine->user;
  if (const std::optional<Fourier>& fourier = node.routine->fourier)
    return call_fftw(transposed ? fourier->transposed() : *fourier, d);
  if (node.op != Op::external && index == 0)
    fail("external call '{}' has no second derivatives; write it as expressions instead", user.name);
  if (user.pattern.empty() && (user.jacobian || !user.vjp) &&
      std::int64_t{user.inputs} * user.outputs > most_dense_entries) {
    fail("external call '{}': a dense Jacobian of {} x {} is too large; give a pattern, or a vjp alone",
         user.name, user.outputs, user.inputs);
  }
  // A derivative is linear in its direction, so by that it has derivatives of its own.
  const Op op = (node.op == Op::external_vjp) != transposed ? Op::external_vjp : Op::external_jvp;
  return call_routine(op, node.routine, {operand(y, 0), d},
                      transposed ? operand(y, index).shape() : y.shape());
}

}  // namespace

Routine::Routine(External given) : user(std::move(given)) {
  if (user.name.empty()) fail("an external call needs a name");
  if (user.inputs < 1 || user.outputs < 1) {
    fail("external call '{}' has {} inputs and {} outputs; it needs at least one of each", user.name,
         user.inputs, user.outputs);
  }
  if (!user.value) fail("external call '{}' has no value function", user.name);
  check_pattern(user);
  check_scale(user);
}

bool has_users_calls(const Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_users_call(graph[id])) return true;
  }
  return false;
}

std::vector<std::vector<int>> group_rows(const SparseMatrix& matrix) {
  const SparseMatrix by_columns = matrix.transposed();
  const Pattern colours =
      colour_columns(Pattern{matrix.rows(), by_columns.starts, by_columns.indices}.transposed());
  std::vector<std::vector<int>> groups(colours.columns());
  for (int colour = 0; colour < colours.columns(); ++colour)
    groups[colour].assign(colours.column(colour).begin(), colours.column(colour).end());
  return groups;
}

bool all_finite(std::span<const double> values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

bool Routine::value(External::In x, External::Out y) const {
  std::ranges::fill(y, NAN);
  if (!all_finite(x)) return false;
  if (samples != nullptr) sample(*this, x);
  return user.value(x, y);
}

RoutineSamples::RoutineSamples(const Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::external && is_users_call(graph[id]))
      routines.push_back({graph[id].routine.get(), 0, {}});
  }
  outer_ = std::exchange(samples, this);
}

RoutineSamples::~RoutineSamples() { samples = outer_; }

SparseMatrix Routine::dependencies() const {
  if (user.pattern.empty()) {
    SparseMatrix all{user.inputs, {0}, {}, {}};
    for (int output = 0; output < user.outputs; ++output) {
      for (int input = 0; input < user.inputs; ++input) all.indices.push_back(input);
      all.starts.push_back(static_cast<int>(all.indices.size()));
    }
    return all;
  }
  std::vector<SparseEntry> entries;
  entries.reserve(user.pattern.size());
  for (const auto [output, input] : user.pattern) entries.push_back({output, input, 1});
  return SparseMatrix::from_entries(user.outputs, user.inputs, entries);
}

double Routine::size_of(int input, double value) const {
  return std::max(std::abs(value), user.scale.empty() ? 1 : user.scale[input % user.scale.size()]);
}

Expr call_routine(Op op, std::shared_ptr<const Routine> routine, const std::vector<Expr>& operands,
                  Shape shape) {
  Graph& graph = *graph_of(operands[0]);
  if (op != Op::external && is_zero(operands[1])) return graph.constant(0, {shape});
  return graph.add({.op = op, .type = {shape}, .operands = ids_of(operands), .routine = std::move(routine)});
}

Expr call_tangent(const Expr& y, int index, const Expr& d) { return derivative(y, index, d, false); }
Expr call_cotangent(const Expr& y, int index, const Expr& d) { return derivative(y, index, d, true); }

}  // namespace detail

Expr External::operator()(const Expr& input) const {
  auto routine = std::make_shared<const detail::Routine>(*this);
  if (detail::graph_of(input) == nullptr)
    detail::fail("external call '{}': the input is a plain number; use Model::constant or Model::array",
                 name);
  const Shape given = input.shape();
  if (given != Shape{inputs, 1} && given.columns != inputs)
    detail::fail("external call '{}' takes {} inputs, but was given {}", name, inputs,
                 detail::describe(given));
  const Shape shape = given == Shape{inputs, 1} ? Shape{outputs, 1} : Shape{given.rows, outputs};
  detail::check_shape(fmt::format("external call '{}'", name), shape);

  const detail::Type outside = detail::type_of(input);
  const Expr result =
      detail::call_routine(detail::Op::external, std::move(routine), {detail::on_host(input)}, shape);
  return detail::move_to(cast(result, outside.precision), outside.place, Memory::mapped);
}

}  // namespace costate
