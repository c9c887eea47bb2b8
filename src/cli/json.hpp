// What --json prints, and the file that --from reads. A number that is not finite is null.
#pragma once

#include <costate/compare.hpp>

#include "src/cli/problem.hpp"

namespace costate::cli {

struct Findings;

inline constexpr const char* fit_file = "fit.json";

std::string solution_json(const Study& study, const Rows& rows, const Result& result);
std::string gradient_json(const Evaluation& evaluation, const FittedValues& gradient);
std::string comparison_json(const SensitivityComparison& comparison);
std::string devices_json();
std::string fit_json(const Findings& findings);

/// `path` is the folder of a fit, or a file with what `fit_json` gave.
FittedValues read_fit(const std::string& path);

}  // namespace costate::cli
