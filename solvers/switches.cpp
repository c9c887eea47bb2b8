#include "solvers/switches.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "src/device/fail.hpp"
#include "src/graph/declarations.hpp"

namespace costate::detail {
namespace {

constexpr int samples = 257;

const char* written_as(Op op) {
  return op == Op::floor ? "floor or mod" : op == Op::sign ? "sign" : "a comparison or select";
}

/// The nodes that the right-hand side's value passes through. The condition of `piecewise` is not one.
std::vector<Id> on_value_path(const Graph& graph, const std::vector<Expr>& rhs) {
  std::vector<bool> used(graph.size());
  for (const Expr& value : rhs) used[id_of(value)] = true;
  std::vector<Id> result;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (!used[id]) continue;
    result.push_back(id);
    const Node& node = graph[id];
    for (std::size_t i = node.op == Op::piecewise ? 1 : 0; i < node.operands.size(); ++i)
      used[node.operands[i]] = true;
  }
  return result;
}

/// A value that is zero where the jump is.
Expr margin_of(const Expr& jump) {
  const Node& node = node_of(jump);
  if (node.op == Op::floor) return (operand(jump, 0) - jump) * (operand(jump, 0) - jump - 1);
  return node.op == Op::sign ? operand(jump, 0) : operand(jump, 0) - operand(jump, 1);
}

/// The shortest text for a time in the bracket that, given as a breakpoint, keeps stages off the jump.
std::string as_breakpoint(Span bracket) {
  if (bracket.start <= 0 && bracket.end >= 0) return "0";
  const double slack = 4 * std::numeric_limits<double>::epsilon() * std::abs(bracket.end);
  for (int digits = 6;; ++digits) {
    std::string text = fmt::format("{:.{}g}", bracket.end, digits);
    double read = 0;
    std::from_chars(text.data(), text.data() + text.size(), read);
    if (std::abs(read - bracket.end) <= slack) return text;
  }
}

}  // namespace

Switches::Switches(const System& system, Workspace& workspace) : system_(system), stepping_(system.stepping) {
  stepping_.one_sided = true;
  Graph& graph = *system.graph;
  std::vector<Id> states, parameters;
  for (const System::Trainable& parameter : system.trainable) parameters.push_back(id_of(parameter.leaf));
  for (int i = 0, row = 0; i < std::ssize(system.state); row += system.state[i++].size()) {
    (row < system.symbols->states ? states : parameters).push_back(id_of(system.state[i]));
  }
  const std::vector<bool> on_state = graph.dependents(states), on_parameter = graph.dependents(parameters),
                          on_time = graph.dependents(std::vector{id_of(system.time)});
  std::vector<Expr> sides, margins;
  for (const Id id : on_value_path(graph, system.rhs)) {
    const Node& node = graph[id];
    if (!is_elementwise(node.op) || !(on_state[id] || on_time[id])) continue;
    const Smoothness smoothness = info(node.op).smoothness;
    many_kinks_ = many_kinks_ || (smoothness == Smoothness::kink && node.size() > 1);
    if (smoothness != Smoothness::jump) continue;
    if (on_state[id] || on_parameter[id]) {
      refusal_ = fmt::format(
          "no gradient can be given: the right-hand side jumps ({}) at a time that depends on {}. If it is "
          "in fact continuous there, write piecewise, min, max or abs; otherwise smooth the jump, with "
          "sigmoid or tanh",
          written_as(node.op), on_state[id] ? "a state" : "a parameter that is not frozen");
    } else {
      timed_.push_back(graph.expr(id));
      sides.push_back(on_host(timed_.back()));
      margins.push_back(on_host(margin_of(timed_.back())));
    }
  }
  if (timed_.empty()) return;
  program_.emplace(graph, Signature{.inputs = {{system.time}, system.context}, .outputs = {sides, margins}},
                   workspace);
  t_.resize(samples);
  context_.resize(t_.size() * system.context_rows);
  sides_.resize(t_.size() * rows_of(sides));
  margins_.resize(sides_.size());
}

void Switches::check(const Members& batch, const double* context) {
  if (!refusal_.empty()) throw Error(refusal_);
  if (timed_.empty()) return;
  Span previous;
  for (std::size_t member = 0; member < batch.count; ++member) {
    const Span span = batch.timeline(member).span;
    if (context_.empty() && span.start == previous.start && span.end == previous.end) continue;
    previous = span;
    for (std::size_t i = 0; i < context_.size(); ++i)
      context_[i] = context[i / samples * batch.count + member];
    for (double t = span.start; t != span.end;) {
      const double stop = stepping_.next_breakpoint(t, span.end);
      const Span interior = stepping_.interior(t, stop);
      if (interior.start < interior.end) search(interior, 4);
      t = stop;
    }
  }
}

void Switches::sample(Span span) {
  for (int i = 0; i + 1 < samples; ++i) {  // Uneven, so that no period can hide between the samples.
    t_[i] = span.start + (span.end - span.start) * (i + 0.3 * std::sin(i * i)) / (samples - 1);
  }
  t_.back() = span.end;
  program_->run(samples, {t_.data(), context_.data()}, {sides_.data(), margins_.data()});
}

void Switches::search(Span span, int zooms) {
  sample(span);
  std::vector<Span> dips;  // Two jumps between neighbouring samples leave only a dip in the margin.
  for (int row = 0; row < std::ssize(sides_) / samples; ++row) {
    const double *side = &sides_[static_cast<std::size_t>(row) * samples],
                 *margin = &margins_[static_cast<std::size_t>(row) * samples];
    int deepest = 0;
    for (int i = 1; i < samples; ++i) {
      if (std::abs(side[i] - side[i - 1]) > 0) refuse({t_[i - 1], t_[i]}, row);
      const double size = std::abs(margin[i]);
      const bool dips_here =
          i + 1 < samples && size < std::abs(margin[i - 1]) && size <= std::abs(margin[i + 1]);
      if (dips_here && (deepest == 0 || size < std::abs(margin[deepest]))) deepest = i;
    }
    if (deepest > 0 && zooms > 0) dips.push_back({t_[deepest - 1], t_[deepest + 1]});
  }
  for (const Span dip : dips) search(dip, zooms - 1);
}

void Switches::refuse(Span bracket, int row) {
  for (int refinement = 0; refinement < 8; ++refinement) {
    sample(bracket);
    const double* side = &sides_[static_cast<std::size_t>(row) * samples];
    const auto i = std::min<std::ptrdiff_t>(
        std::adjacent_find(side, side + samples, std::not_equal_to()) - side, samples - 2);
    bracket = {t_[i], t_[i + 1]};
  }
  auto jump = timed_.begin();
  while ((row -= jump->size()) >= 0) ++jump;
  fail(
      "no gradient can be given: the right-hand side jumps ({}) at t = {}; add that time to "
      "Options::breakpoints",
      written_as(node_of(*jump).op), as_breakpoint(bracket));
}

}  // namespace costate::detail
