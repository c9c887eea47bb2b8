#include "sensitivity/checkpoints.hpp"

#include "src/device/fail.hpp"
#include "src/runtime/function_text.hpp"

namespace costate::detail {
namespace {

// Shares of the budget. A record's chunks and the pool's rounding take up to twice what is used of them.
constexpr double record_share = 0.35, checkpoint_share = 0.25;

// A step of a small solve takes a kilobyte to record and a microsecond to take again. Recording millions
// would fill the memory to gain little, so such a solve records little at a time.
constexpr std::size_t small_solve_numbers = 64, small_record_bytes = std::size_t{2} << 20;

/// It has no network and no code of the user's, which might not repeat itself; and its method can go on from
/// a checkpoint as if there were none.
bool is_cheap_to_repeat(const Setup& setup) {
  const System& system = setup.system;
  return system.weights.empty() && obstacle_to_text(*system.graph).empty() && !setup.options.preconditioner &&
         system.stepping.method != nullptr;
}

std::size_t share(std::size_t budget, double part) {
  return static_cast<std::size_t>(part * static_cast<double>(budget));
}

}  // namespace

Checkpoints::Checkpoints(Flow& flow, const Setup& setup)
    : flow_(flow),
      budget_(setup.options.dense_output ? ~std::size_t{0} : setup.options.tape_bytes),
      rows_(setup.system.rows),
      is_cheap_(!setup.options.dense_output && is_cheap_to_repeat(setup)) {}

void Checkpoints::solve(Flow::Task task) {
  task.segment_bytes = std::max<std::size_t>(share(budget_, record_share), 1);
  if (is_cheap_ && rows_ * task.member_count <= small_solve_numbers)
    task.segment_bytes = std::min(task.segment_bytes, small_record_bytes);
  flow_.start(task);
  do {
    starts_.clear();
    signatures_.clear();
    recorded_ = 0;
    while (!flow_.advance()) {
      signatures_.push_back(flow_.signature());
      go_on();
    }
  } while (flow_.revise());
  flow_.finish();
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
  starts_.empty() ? flow_.start_again() : flow_.restore(starts_.rbegin()->second);
  for (;; ++at) {
    recorded_ = ~std::size_t{0};  // Should an exception come from the user's routine, nothing is held.
    const bool ended = flow_.advance();
    if (ended != (at == signatures_.size()) || (!ended && flow_.signature() != signatures_[at])) {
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
  starts_[++recorded_] = flow_.state();
  thin();
  flow_.forget();
}

/// Drops the checkpoint that leaves the smallest gap for its distance from here. So they lie closest where
/// they are needed first, and going back through n segments takes about n log n of them again.
void Checkpoints::thin() {
  const std::size_t most =
      std::max<std::size_t>(share(budget_, checkpoint_share) / starts_.begin()->second.bytes(), 2);
  if (starts_.size() <= most) return;
  std::size_t previous = 0, dropped = 0;
  double least = HUGE_VAL;
  for (auto at = starts_.begin(); std::next(at) != starts_.end(); previous = at++->first) {
    const double loss =
        static_cast<double>(std::next(at)->first - previous) / static_cast<double>(recorded_ - at->first);
    if (loss < least) least = loss, dropped = at->first;
  }
  starts_.erase(dropped);
}

}  // namespace costate::detail
