#include "sensitivity/common/checkpoints.hpp"

#include "sensitivity/common/checkpoint_policy.hpp"
#include "solvers/drivers/prepared_model.hpp"
#include "src/backend/cuda/function_text.hpp"
#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

// Shares of the budget. A record's chunks and the pool's rounding take up to twice what is used of them.
constexpr double record_share = 0.35, checkpoint_share = 0.25;

// A step of a small solve takes a kilobyte to record and a microsecond to take again. Recording millions
// would fill the memory to gain little, so such a solve records little at a time.
constexpr std::size_t small_solve_numbers = 64, small_record_bytes = std::size_t{2} << 20;

/// It has no network and no code of the user's, which might not repeat itself; and its method can go on from
/// a checkpoint as if there were none.
bool is_cheap_to_repeat(const PreparedModel& prepared) {
  const System& system = prepared.system;
  return system.weights.empty() && obstacle_to_text(*system.graph).empty() &&
         !prepared.options.preconditioner && system.stepping.is_runge_kutta();
}

std::size_t share(std::size_t budget, double part) {
  return static_cast<std::size_t>(part * static_cast<double>(budget));
}

}  // namespace

Checkpoints::Checkpoints(ForwardPass& pass, const PreparedModel& prepared)
    : pass_(pass),
      budget_(prepared.options.dense_output ? ~std::size_t{0} : prepared.options.tape_bytes),
      rows_(prepared.system.rows),
      is_cheap_(!prepared.options.dense_output && is_cheap_to_repeat(prepared)) {}

void Checkpoints::solve(ForwardPass::Task task) {
  task.segment_bytes = std::max<std::size_t>(share(budget_, record_share), 1);
  if (is_cheap_ && rows_ * task.member_count <= small_solve_numbers)
    task.segment_bytes = std::min(task.segment_bytes, small_record_bytes);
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

void Checkpoints::backward(const std::function<void()>& reverse) {
  for (std::size_t segment = signatures_.size() + 1; segment-- > 0;) {
    if (segment != recorded_) seek(segment);
    reverse();
  }
}

void Checkpoints::seek(std::size_t segment) {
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

void Checkpoints::go_on() {
  starts_[++recorded_] = pass_.state();
  thin();
  pass_.forget();
}

void Checkpoints::thin() {
  const std::size_t most =
      std::max<std::size_t>(share(budget_, checkpoint_share) / starts_.begin()->second.bytes(), 2);
  if (starts_.size() <= most) return;
  std::vector<std::size_t> segments;
  segments.reserve(starts_.size());
  for (const auto& [segment, state] : starts_) segments.push_back(segment);
  starts_.erase(
      segments[checkpoint_to_drop(static_cast<int>(segments.size()), [&](int i) { return segments[i]; })]);
}

}  // namespace costate::detail
