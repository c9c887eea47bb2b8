// Lets training stop in good order, and write its checkpoint, when the process is asked to end.
#pragma once

namespace costate::detail {

/// While one exists, the first SIGINT or SIGTERM is noted instead of ending the program. The handlers that
/// were there before get any later signal. Trainings in several threads may each have one.
class InterruptWatch {
 public:
  InterruptWatch();
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch();

  static bool interrupted();
};

}  // namespace costate::detail
