// A solve that records more than its budget is cut into segments. Only one segment's record is held at a
// time; to get an earlier one's, its steps are taken again from a checkpoint.
#pragma once

#include <map>

#include "solvers/drivers/host/forward_pass.hpp"

namespace costate::detail {

class Checkpoints {
 public:
  Checkpoints(ForwardPass& pass, const PreparedModel& prepared);

  void solve(ForwardPass::Task task);
  /// Calls `reverse` for each segment from the last to the first, with its record in the forward pass.
  void backward(const std::function<void()>& reverse);

 private:
  void seek(std::size_t segment);
  /// Begins the segment after the one that has been recorded.
  void go_on();
  void thin();

  ForwardPass& pass_;
  std::size_t budget_, rows_;
  bool is_cheap_;
  std::size_t recorded_ = 0;
  std::vector<std::size_t> signatures_;               // Of where each segment ended.
  std::map<std::size_t, ForwardPass::State> starts_;  // By segment. The first needs none.
};

}  // namespace costate::detail
