// A pool in which each thread takes the same part of the job in every call, and so keeps its caches and its
// state in CUDA. The threads sleep between calls. A forked child starts threads of its own.
#pragma once

#include <functional>
#include <memory>

namespace costate::detail {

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
