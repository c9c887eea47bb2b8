#pragma once

#include <functional>
#include <memory>

namespace costate::detail {

/// Threads that each keep their own part of a job from call to call, and with it their caches and their state
/// in CUDA. They sleep in between. A forked child starts threads of its own.
class ThreadPool {
 public:
  using Job = std::function<void(int part)>;

  explicit ThreadPool(int parts);
  ~ThreadPool();

  /// Waits for all parts, and then throws what the lowest of them threw. The caller does the first part, and
  /// any for which no thread could be started. The others' transfers and memory count as the caller's.
  void run(const Job& job);

 private:
  class Threads;
  void abandon_if_forked();

  int parts_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace costate::detail
