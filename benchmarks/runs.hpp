// Times costate on a problem. Results stay where they were computed until the clock has stopped.
#pragma once

#include "problems.hpp"

namespace bench {

template <class Result>
struct Run {
  Timing timing;
  Result result;  ///< Of the last call.
};

/// These throw if a member fails.
Run<cs::Solution> time_solve(const Problem& problem, const cs::Options& options);
Run<cs::Evaluation> time_gradient(const GradientProblem& problem, const cs::Options& options);
/// A single call, with the construction of its objective.
Run<cs::Evaluation> time_preparation(const GradientProblem& problem, const cs::Options& options);

/// The name of a line: what was asked for, and whether a kernel failed to run.
std::string describe(const Problem& problem, const cs::Options& options, const cs::Result& result);

/// The mean number of trial steps of a member.
Figure steps(const cs::Result& result);

}  // namespace bench
