// What a library owes to the program that it runs in: the program's floating-point settings, its threads and
// its forks must not change a result, and must not be changed by a call.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cfenv>
#include <cstdint>
#include <mutex>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace costate::detail {

/// IEEE arithmetic with no traps while it lives, and afterwards the caller's settings and flags. A trial step
/// may well overflow or give NaN, and is then rejected. Each public call that computes makes one.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
#if defined(__x86_64__)
    // Reading the whole environment costs as much as a small model's right-hand side.
    constexpr unsigned flags = 0x3F, usual = 0x1F80;
    status_ = _mm_getcsr();
    if ((status_ & ~flags) == usual) return;
#endif
    is_saved_ = true;
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;

  ~DefaultArithmetic() {
    if (is_saved_) std::fesetenv(&saved_);
#if defined(__x86_64__)
    if (_mm_getcsr() != status_) _mm_setcsr(status_);
#endif
  }

 private:
  std::fenv_t saved_;
  [[maybe_unused]] unsigned status_ = 0;
  bool is_saved_ = false;
};

/// The calling thread's sole use of an object. `user` is a field of that object, which starts as zero.
class SoleUse {
 public:
  /// Throws if the object is in a call already. With `lends`, this thread may make further calls meanwhile.
  SoleUse(std::uintptr_t& user, const char* object, bool lends = false) : user_(user) {
    const std::uintptr_t own = this_thread() | (lends ? lent : 0);
    if (user_.compare_exchange_strong(before_, own, std::memory_order_acquire)) return;
    if (before_ != (this_thread() | lent)) refuse(object);
    user_.store(own, std::memory_order_relaxed);
  }
  SoleUse(const SoleUse&) = delete;
  SoleUse& operator=(const SoleUse&) = delete;
  ~SoleUse() { user_.store(before_, std::memory_order_release); }

 private:
  static constexpr std::uintptr_t lent = 1;
  /// An address, so its last bit is free.
  static std::uintptr_t this_thread() { return static_cast<std::uintptr_t>(pthread_self()); }
  [[noreturn]] void refuse(const char* object) const;

  std::atomic_ref<std::uintptr_t> user_;
  std::uintptr_t before_ = 0;
};

/// A public call on an object that has scratch memory.
struct ObjectCall {
  ObjectCall(std::uintptr_t& user, const char* object, bool lends = false) : use(user, object, lends) {}

  SoleUse use;
  DefaultArithmetic arithmetic;
};

/// How many forks lie between the first call and this process. A child has none of its parent's other
/// threads.
unsigned forks();

/// A mutex for the whole process, one for each `Owner`. A fork waits for it, so that no child finds it locked
/// by a thread that the child does not have.
template <class Owner>
std::mutex& process_mutex() {
  static std::mutex mutex;
  constexpr auto unlock = [] { mutex.unlock(); };
  [[maybe_unused]] static const int registered = pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  return mutex;
}

}  // namespace costate::detail
