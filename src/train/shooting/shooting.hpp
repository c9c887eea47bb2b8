// Multiple shooting as an ordinary objective. Each segment is a member with two parameters of its own:
// `start`, its initial state, and `next`, that of its successor, against which Loss::final measures the gap.
// Ties make one unknown of a segment's `next` and its successor's `start`.
#pragma once

#include <costate/train.hpp>

#include "src/train/objective/excerpt.hpp"
#include "src/train/objective/objective_copy.hpp"
#include "src/train/unknowns.hpp"

namespace costate::detail {

/// Throws, with advice, unless the settings are sound and a segment's state is all that its successor needs.
void check_shooting(const Objective& objective, const Shooting& shooting);

/// The passages of all members, one after another. An output that two share belongs to the earlier.
std::vector<Passage> segments_of(const BatchData& batch, int points);

class Segments {
 public:
  /// Rewrites the model, loss and batch of the objective's copy.
  Segments(ObjectiveCopy& draft, const Shooting& shooting, double gap_weight);

  /// The entries of all initial states that are fitted.
  std::size_t unknowns() const { return (passages_.size() - draft_.batch.count) * start_.size(); }
  /// Appends the segments of a member that begin within the horizon, and their numbers.
  void add_passages(std::size_t member, double horizon, std::vector<Passage>& passages,
                    std::vector<int>& numbers) const;
  /// Tells an excerpt of those segments which begin and which end a member, and returns their ties.
  std::vector<Tie> connect(Batch& excerpt, const std::vector<int>& numbers, std::size_t block) const;

  /// Initial states for all segments. Each is moved to fit the data at its time, from the end of the segment
  /// before if it `follows` and else from its member's initial state: that is what unmeasured states keep.
  /// `own` is that copy's batch with the members' present parameters.
  std::vector<double> guess(const Parameters& parameters, const BatchData& own, Options options,
                            bool follows) const;

 private:
  /// Where a segment's initial state lies among the unknowns, if it is a segment and continues another.
  int item(std::size_t number) const;

  const ObjectiveCopy& draft_;
  double gap_weight_;
  std::vector<Passage> passages_;
  std::vector<int> firsts_;  // The number of each member's first segment.
  Expr observed_, start_, next_, continues_, weight_, ends_;
};

}  // namespace costate::detail
