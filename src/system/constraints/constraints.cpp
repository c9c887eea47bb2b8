#include "src/system/constraints/constraints.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "src/base/fail.hpp"
#include "src/base/random.hpp"
#include "src/graph/analysis/structure.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "src/graph/root.hpp"
#include "src/graph/subgraph.hpp"
#include "src/system/constraints/mass_matrix.hpp"

namespace costate::detail {
namespace {

using Exprs = Constraints::Exprs;
using Use = Lowering::Use;

[[noreturn]] void lacks_derivative(const Declarations::State& state) {
  fail("state '{}' has no derivative; give one with Model::derivative", state.name);
}

std::string name_of_entry(const Declarations& model, int entry) {
  auto equation = model.equations.begin();
  for (; entry >= equation->residual.size(); ++equation) entry -= equation->residual.size();
  return equation->residual.size() == 1 ? equation->name
                                        : fmt::format("entry {} of {}", entry, equation->name);
}

/// Constants have their declared values. All else is drawn, so that nothing cancels by chance.
std::vector<double> typical_values(const Lowering& lowering, const Node& leaf, Random& random) {
  std::vector<double> values(leaf.size());
  for (double& value : values) value = 0.5 + random.uniform();
  if (const double* declared = lowering.constant_values(leaf))
    std::copy_n(declared, values.size(), values.begin());
  return values;
}

/// The model's equations, with `rates` for the derivatives of the states.
Expr residual_of(Lowering& lowering, const Exprs& rates, const Expr& leaf) {
  const Declarations& model = lowering.model;
  for (std::size_t i = 0; i < rates.size(); ++i) {
    if (model.states[i].rate) lowering.replace(*model.states[i].rate, rates[i]);
  }
  Exprs residuals;
  for (const Declarations::Equation& equation : model.equations) residuals.push_back(equation.residual);
  residuals = lowering.copy(residuals, Use::running);
  for (const Declarations::State& state : model.states) {
    if (state.rate) lowering.restore(*state.rate);
  }
  const std::vector<Degree> degree = degrees(*graph_of(leaf), {&leaf, 1});
  for (std::size_t i = 0; i < residuals.size(); ++i) {
    if (degree[id_of(residuals[i])] == Degree::nonlinear)
      fail("{} is not linear in its derivatives; let an algebraic state stand for a derivative in it",
           model.equations[i].name);
  }
  return concat(residuals);
}

}  // namespace

Constraints::Constraints(Lowering& lowering) : system_(&lowering.system) {
  const Declarations& model = lowering.model;
  std::vector<std::size_t> open;
  for (const Declarations::State& state : model.states) {
    if (!state.derivative && !state.is_algebraic && !state.rate) lacks_derivative(state);
    if (!state.derivative) open.push_back(system_->rhs.size());
    system_->rhs.push_back(state.derivative.value_or(state.symbol));
  }
  system_->rhs = lowering.copy(system_->rhs, Use::running);
  for (const std::size_t i : open) system_->rhs[i] *= 0;
  int unknowns = 0, equations = 0;
  for (const std::size_t i : open) unknowns += model.states[i].symbol.size();
  for (const Declarations::Equation& equation : model.equations) equations += equation.residual.size();
  if (unknowns != equations) {
    std::vector<std::string> names;
    names.reserve(open.size());
    for (const std::size_t i : open) names.push_back("'" + model.states[i].name + "'");
    fail(
        "constraints and other equations must be as many as the unknowns that have no derivative of their "
        "own, but they "
        "are {} for {}{}{:.200}",
        equations, unknowns, open.empty() ? "" : ": ", fmt::format("{}", fmt::join(names, ", ")));
  }
  if (!open.empty()) add_equations(lowering, open);
  system_->coupled_rows = system_->rows;
  system_->stepping.algebraic_rows = algebraic_;
}

void Constraints::add_equations(Lowering& lowering, const std::vector<std::size_t>& open) {
  const Declarations& model = lowering.model;
  Exprs unknowns;
  for (const std::size_t i : open) unknowns.push_back(system_->state[i]);
  const Expr leaf = system_->graph->input({rows_of(unknowns), 1});
  const auto put = [&](const Expr& rates) {
    const Exprs parts = split_like(rates, unknowns);
    for (std::size_t j = 0; j < open.size(); ++j) system_->rhs[open[j]] = parts[j];
  };
  put(leaf);
  std::vector<int> equation_of;
  for (int i = 0; i < std::ssize(model.equations); ++i)
    equation_of.insert(equation_of.end(), model.equations[i].residual.size(), i);
  Random random(1, "mass matrix");
  const SemiExplicitForm form(
      {.unknowns = concat(unknowns),
       .rates = leaf,
       .residual = residual_of(lowering, system_->rhs, leaf),
       .equation_of = std::move(equation_of),
       .name_of = [&](int entry) { return name_of_entry(model, entry); },
       .moving = joined({system_->time}, system_->state),
       .typical = [&](const Node& node) { return typical_values(lowering, node, random); }});
  put(form.rates);
  for (std::size_t j = 0, first = 0; j < open.size(); first += unknowns[j++].size()) {
    const int size = unknowns[j].size(), row = system_->symbols->entries[open[j]].row;
    const auto has_rate = form.has_rate.begin() + static_cast<std::ptrdiff_t>(first);
    if (!model.states[open[j]].is_algebraic && std::count(has_rate, has_rate + size, true) == 0)
      lacks_derivative(model.states[open[j]]);
    const std::size_t earlier = algebraic_.size();
    for (int i = 0; i < size; ++i) {
      if (form.is_algebraic[first + i]) algebraic_.push_back(row + i);
    }
    if (algebraic_.size() > earlier) system_->symbols->constrained.push_back(model.states[open[j]].name);
  }
  if (graph_of(form.charges) != nullptr) {
    system_->state.push_back(form.charges);
    system_->rhs.push_back(form.charge_rates);
    system_->rows += form.charges.size();
  }
  states_ = system_->state;
  charges_ = form.charge_values;
  guard_ = form.guard;
  if (any())
    place(concat(form.constraints), [&](int entry) { return name_of_entry(model, form.sources[entry]); });
}

void Constraints::place(const Expr& constraints, const std::function<std::string(int)>& name_of) {
  const Expr z = system_->graph->input(constraints.shape());
  const Matching matching(
      whole_pattern(substitute({&constraints, 1}, states_, with_algebraic_part(states_, z))[0], z));
  if (!matching.overdetermined.empty()) {
    constexpr std::size_t most_named = 6;
    std::vector<std::string> names;
    for (const int entry : matching.overdetermined) {
      if (names.size() < most_named && std::ranges::count(names, name_of(entry)) == 0)
        names.push_back(name_of(entry));
    }
    fail(
        "the model's index is higher than 1, since {} {} too few algebraic states to determine; replace the "
        "constraint "
        "by its derivative in time until it has one of its own",
        fmt::join(names, " and "), names.size() == 1 ? "has" : "have");
  }
  system_->rhs = with_algebraic_part(system_->rhs, gather(constraints, matching.row_of_column));
}

void Constraints::add_tangents(const Exprs& leaves) {
  for (const int row : std::vector(algebraic_)) algebraic_.push_back(rows_of(states_) + row);
  states_ = joined(states_, leaves);
  system_->stepping.algebraic_rows = algebraic_;
}

Expr Constraints::algebraic_part(const Exprs& values) const {
  return gather(concat({values.begin(), values.begin() + std::ssize(states_)}), algebraic_);
}

Exprs Constraints::with_algebraic_part(Exprs values, const Expr& part) const {
  auto next = algebraic_.begin();
  for (int i = 0, first = 0; i < std::ssize(states_); first += states_[i++].size()) {
    const int size = states_[i].size();
    if (next == algebraic_.end() || *next >= first + size) continue;
    std::vector<int> picks(size);
    std::iota(picks.begin(), picks.end(), 0);
    for (; next != algebraic_.end() && *next < first + size; ++next)
      picks[*next - first] = size + static_cast<int>(next - algebraic_.begin());
    values[i] = reshape(gather(concat({typed_like(values[i], states_[i]), part}), picks), states_[i].shape());
  }
  return values;
}

Expr Constraints::divided(const Exprs& residual, const Expr& vector) const {
  const Expr z = system_->graph->input({vector.shape().rows, 1}), actual = algebraic_part(states_);
  const Expr g = substitute(Exprs{algebraic_part(residual)}, states_, with_algebraic_part(states_, z))[0];
  ExprMatrix matrix = ExprMatrix::jacobian(g, z, whole_pattern(g, z).with_diagonal());
  matrix.entries = substitute({&matrix.entries, 1}, {&z, 1}, {&actual, 1})[0];
  return solve_with(matrix, vector);
}

Exprs Constraints::rates_of(Exprs residual) const {
  if (!any()) return residual;
  const Expr g = algebraic_part(residual);
  const Expr drift = jvp({&g, 1}, joined({system_->time}, states_),
                         joined({1}, with_algebraic_part(residual, typed_like(0, g))))[0];
  const Expr rates = -divided(residual, drift);
  return with_algebraic_part(std::move(residual), rates);
}

Exprs Constraints::consistent(const Exprs& residual, const Exprs& leaves, Exprs values) const {
  if (!any()) return values;
  const auto at = [&](const Expr& expr, const Exprs& point) {
    return substitute(Exprs{typed_like(expr, system_->time)}, leaves, point)[0];
  };
  if (graph_of(charges_) != nullptr) values[states_.size() - 1] = at(charges_, values);
  const Expr guess = algebraic_part(values), z = system_->graph->input(guess.shape());
  const Expr found = root_of(at(algebraic_part(residual), with_algebraic_part(values, z)), z, guess);
  values = with_algebraic_part(std::move(values), found);
  // A guess may satisfy constraints that are singular, and so leave the states undetermined.
  const Expr response = detach(divided(residual, typed_like(1, z)));
  return with_algebraic_part(values, found + at(response - response + guard_, values));
}

Exprs Constraints::rounding(const Exprs& residual, const std::function<Exprs(const Exprs&)>& bounds) const {
  if (!any()) return bounds({});
  // The errors of several constraints may cancel for one choice of their signs, but hardly for three.
  const Expr of_g = algebraic_part(bounds({}));
  Random random(1, "signs");
  std::vector<double> signs(3 * algebraic_.size());
  for (double& sign : signs) sign = random.near_one();
  const Expr errors = abs(divided(residual, of_g * system_->graph->table(signs, {{of_g.size(), 3}})));
  const Expr of_z = matmul(errors, system_->graph->constant(0.5, {{3, 1}}));
  return with_algebraic_part(bounds(with_algebraic_part(Exprs(states_.size(), 0), of_z)), of_z);
}

}  // namespace costate::detail
