// What sets one output of a member apart from the others. Freestanding.
#pragma once

namespace costate::detail {

/// In the order of a member's outputs, marks one that comes before the events at its time.
constexpr int before_events = 1 << 30;

/// What the loss is told about an output, each as 1 or 0.
enum Mark : int {
  mark_counts,   ///< Loss::observed is added.
  mark_last,     ///< Loss::final and the integral are added.
  mark_stopped,  ///< Its time is that of a stop.
  marks,
};

}  // namespace costate::detail
