// A solve that records more than its budget is cut into segments. Only one segment's record is held at a
// time; to get an earlier one's, its steps are taken again from a checkpoint.
#pragma once

#include <map>

#include "sensitivity/common/checkpoint_policy.hpp"
#include "solvers/drivers/prepared_model.hpp"
#include "src/base/fail.hpp"

namespace costate::detail {

struct TapeBudget {
  /// Divides so many bytes.
  explicit TapeBudget(std::size_t bytes);
  /// For the model's current run on the host.
  explicit TapeBudget(const PreparedModel& prepared);

  std::size_t segment_bytes, checkpoint_bytes;
};

/// The pass is a ForwardPass, or has the same calls.
template <class Pass>
class Checkpoints {
 public:
  explicit Checkpoints(Pass& pass) : pass_(pass) {}

  void solve(typename Pass::Task task, TapeBudget budget) {
    task.segment_bytes = budget.segment_bytes;
    checkpoint_bytes_ = budget.checkpoint_bytes;
    starts_.clear();
    pass_.start(task);
    do {
      starts_.clear();
      signatures_.clear();
      recorded_ = 0;
      while (!pass_.advance()) {
        signatures_.push_back(pass_.signature());
        go_on();
      }
    } while (pass_.revise());
    pass_.finish();
  }

  /// Calls `reverse` for each segment from the last to the first, with its record in the forward pass.
  template <class Reverse>
  void backward(const Reverse& reverse) {
    for (std::size_t segment = signatures_.size() + 1; segment-- > 0;) {
      if (segment != recorded_) seek(segment);
      reverse();
    }
  }

 private:
  void seek(std::size_t segment) {
    starts_.erase(starts_.upper_bound(segment), starts_.end());
    std::size_t at = starts_.empty() ? 0 : starts_.rbegin()->first;
    if (starts_.empty()) {
      pass_.start_again();
    } else {
      pass_.restore(starts_.rbegin()->second);
    }
    for (;; ++at) {
      recorded_ = ~std::size_t{0};  // Should an exception come from the user's routine, nothing is held.
      const bool ended = pass_.advance();
      if (ended != (at == signatures_.size()) || (!ended && pass_.signature() != signatures_[at])) {
        fail(
            "steps that were taken again from a checkpoint came out differently. An external routine or a "
            "preconditioner must give the same result for the same arguments; or raise Options::tape_bytes");
      }
      recorded_ = at;
      if (at == segment) return;
      go_on();
    }
  }

  /// Begins the segment after the one that has been recorded.
  void go_on() {
    starts_[++recorded_] = pass_.state();
    thin();
    pass_.forget();
  }

  void thin() {
    if (starts_.size() <= std::max<std::size_t>(checkpoint_bytes_ / starts_.begin()->second.bytes(), 2))
      return;
    std::vector<std::size_t> segments;
    segments.reserve(starts_.size());
    for (const auto& [segment, state] : starts_) segments.push_back(segment);
    starts_.erase(
        segments[checkpoint_to_drop(static_cast<int>(segments.size()), [&](int i) { return segments[i]; })]);
  }

  Pass& pass_;
  std::size_t checkpoint_bytes_ = 0, recorded_ = 0;
  std::vector<std::size_t> signatures_;                 // Of where each segment ended.
  std::map<std::size_t, typename Pass::State> starts_;  // By segment. The first needs none.
};

}  // namespace costate::detail
