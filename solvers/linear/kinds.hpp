// The kinds of LinearSystem, among which linear_system chooses.
#pragma once

#include "solvers/linear/entries.hpp"
#include "src/linear/sparse_factors.hpp"

namespace costate::detail {

using Preconditioner = decltype(Options::preconditioner);

std::unique_ptr<LinearSystem> dense_matrix(const StageEquations& equations, Structure structure);
std::unique_ptr<LinearSystem> sparse_matrix(const StageEquations& equations, Structure structure,
                                            Ordering ordering);
/// The user's preconditioner comes before the rough matrix. There may be neither.
std::unique_ptr<LinearSystem> gmres_matrix(const StageEquations& equations, Preconditioner preconditioner,
                                           LinearSystem* rough);

}  // namespace costate::detail
