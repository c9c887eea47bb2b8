#include "sensitivity/common/checkpoints.hpp"

namespace costate::detail {
namespace {

// Shares of the budget. A record's chunks and the pool's rounding take up to twice what is used of them.
constexpr double record_share = 0.35, checkpoint_share = 0.25;

// A step of a small solve takes a kilobyte to record and a microsecond to take again. Recording millions
// would fill the memory to gain little, so such a solve records little at a time.
constexpr std::size_t small_solve_numbers = 64, small_record_bytes = std::size_t{2} << 20;

std::size_t share(std::size_t budget, double part) {
  return static_cast<std::size_t>(part * static_cast<double>(budget));
}

}  // namespace

TapeBudget::TapeBudget(std::size_t bytes)
    : segment_bytes(std::max<std::size_t>(share(bytes, record_share), 1)),
      checkpoint_bytes(share(bytes, checkpoint_share)) {}

TapeBudget::TapeBudget(const PreparedModel& prepared)
    : TapeBudget(prepared.options.dense_output ? ~std::size_t{0} : prepared.options.tape_bytes) {
  if (!prepared.options.dense_output && prepared.run.initial.size() <= small_solve_numbers &&
      prepared.is_cheap_to_repeat)
    segment_bytes = std::min(segment_bytes, small_record_bytes);
}

}  // namespace costate::detail
