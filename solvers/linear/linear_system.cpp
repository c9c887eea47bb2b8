#include "solvers/linear/linear_system.hpp"

#include <algorithm>

#include "solvers/linear/kinds.hpp"
#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

// Beyond these, the automatic choice is GMRES.
constexpr int most_colours = 1000;
constexpr double most_flops = 5e10;
/// The same for the colours, where a rough matrix preconditions it.
constexpr int most_colours_beside_rough = 30;

/// For one lane of a matrix that was asked for.
constexpr double most_bytes = 2e9;

/// An entry of J takes a value and an index, and so does an entry of sparse factors.
constexpr double sparse_entry_bytes = sizeof(double) + sizeof(int);

void require_room(LinearSolver kind, int n, double bytes, std::string_view advice) {
  if (bytes <= most_bytes) return;
  fail("LinearSolver::{} would take {:.1f} GB for the {} states of this model; use {}", name(kind),
       bytes / 1e9, n, advice);
}

/// Dense elimination vectorises and needs no indices, so it does more in the same time.
bool dense_is_faster(double n, const Ordering& ordering) { return n * n * n <= 15 * ordering.flops; }

}  // namespace

StageEquations StageEquations::of_rates(const System& system, Workspace& workspace) {
  StageEquations equations{system, workspace, {}, {}, std::vector<double>(system.coupled_rows, 1)};
  for (int i = 0, rows = 0; rows < system.coupled_rows; rows += system.state[i++].size()) {
    equations.states.push_back(system.state[i]);
    equations.rates.push_back(system.rhs[i]);
  }
  return equations;
}

StageEquations StageEquations::of_residual(const System& system, Workspace& workspace) {
  StageEquations equations = of_rates(system, workspace);
  std::copy_n(system.residual.begin(), equations.rates.size(), equations.rates.begin());
  for (const int row : system.stepping.algebraic_rows) equations.mass[row] = 0;
  return equations;
}

std::unique_ptr<LinearSystem> linear_system(const StageEquations& equations, const Options& options,
                                            LinearSystem* rough) {
  const LinearSolver asked = options.linear_solver;
  const bool automatic = asked == LinearSolver::automatic;
  const auto gmres = [&] { return gmres_matrix(equations, options.preconditioner, rough); };
  if (asked == LinearSolver::gmres || (automatic && options.preconditioner)) return gmres();
  if (options.preconditioner) {
    fail(
        "Options::preconditioner is for LinearSolver::gmres, but the linear solver is {}; leave one of them "
        "out",
        name(asked));
  }

  const int n = equations.size(), colours = rough != nullptr ? most_colours_beside_rough : most_colours;
  const double square = static_cast<double>(n) * n;
  if (asked == LinearSolver::dense)
    require_room(asked, n, square * (sparse_entry_bytes + sizeof(double)), "LinearSolver::sparse or gmres");
  const std::optional<Pattern> pattern = jacobian_pattern(equations.rates, equations.states);
  if (!pattern) {
    if (automatic && n > colours) return gmres();
    if (asked == LinearSolver::sparse)
      require_room(asked, n, square * 2 * sparse_entry_bytes,
                   "LinearSolver::gmres, as its Jacobian is dense");
  }

  Structure structure(pattern ? pattern->with_diagonal() : Pattern::full(n, n));
  const auto dense = [&] { return dense_matrix(equations, std::move(structure)); };
  if (asked == LinearSolver::dense || (automatic && !pattern)) return dense();
  if (automatic && structure.colours.columns() > colours) return gmres();

  Ordering ordering(structure.pattern);
  const double bytes = (ordering.entries + structure.pattern.indices.size()) * sparse_entry_bytes;
  if (automatic && (ordering.flops > most_flops || bytes > most_bytes)) return gmres();
  if (automatic && dense_is_faster(n, ordering)) return dense();
  require_room(asked, n, bytes, "LinearSolver::gmres");
  return sparse_matrix(equations, std::move(structure), std::move(ordering));
}

}  // namespace costate::detail
