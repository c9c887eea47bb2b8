// A rank's part of a batch, and the joining of the ranks' evaluations into one.
#pragma once

#include <costate/objective.hpp>
#include <optional>

#include "solvers/output/result_data.hpp"

namespace costate::detail {

/// Neighbouring members. The shares differ by at most one member, and the lowest ranks have the larger.
struct Share {
  Share(const Ranks& ranks, std::size_t members);

  /// There must be a member in it.
  Batch of(const Model& model, const Batch& whole) const;

  std::size_t first, count;
};

/// What one rank adds to an evaluation, as numbers that can be summed over the ranks.
class Contribution {
 public:
  /// `whole` gets the result. It comes with its batch, its symbols and what it is to hold.
  Contribution(const Ranks& ranks, ResultData& whole, const Parameters& parameters);

  void add_members(const Evaluation& own);
  void add_penalty(const ResultData& penalty);
  /// All ranks call it together.
  void join();

 private:
  void add_terms(const ResultData& record);
  void add_own_derivatives(const Evaluation& own);
  void take_own_derivatives();

  const Ranks& ranks_;
  ResultData& whole_;
  const Parameters& parameters_;
  Share share_;
  std::vector<const Symbols::Entry*> by_member_;  // The symbols by which each member has a derivative.
  std::string fault_, first_failure_;
  /// The loss, the counts, the shared gradient, and rows with a column for each member.
  std::vector<double> sums_;
  std::size_t gradient_at_ = 0, rows_at_ = 0;
};

}  // namespace costate::detail
