#include "src/base/guest.hpp"

#include "src/base/fail.hpp"

namespace costate::detail {

void SoleUse::refuse(const char* object) const {
  if ((before_ & ~lent) == this_thread())
    fail("this {0} is called from within one of its own calls; let the callback use a {0} of its own",
         object);
  fail("this {0} is in use by another thread; give each thread a {0} of its own", object);
}

unsigned forks() {
  static unsigned count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

}  // namespace costate::detail
