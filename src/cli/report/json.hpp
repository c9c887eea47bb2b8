// What --json prints. A number that is not finite is null.
#pragma once

#include <costate/compare.hpp>

#include "src/cli/fit/folder.hpp"
#include "src/cli/problem.hpp"

namespace costate::cli {

struct Findings;

std::string solution_json(const Study& study, const Rows& rows, const Result& result,
                          const std::vector<std::string>& warnings);
std::string gradient_json(const Problem& problem, const Evaluation& evaluation, const FittedValues& gradient,
                          const ParameterMatrix& hessian);
std::string comparison_json(const Study& study, const SensitivityComparison& comparison);
std::string devices_json();
/// `others` are the results that are written beside it.
std::string fit_json(const Findings& findings, const Files& others);

}  // namespace costate::cli
