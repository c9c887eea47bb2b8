#include "src/device/thread_pool.hpp"

#include <condition_variable>
#include <exception>
#include <system_error>
#include <thread>
#include <tuple>
#include <vector>

#include "src/base/guest.hpp"
#include "src/device/pool.hpp"
#include "src/device/transfer.hpp"

namespace costate::detail {

class ThreadPool::Threads {
 public:
  explicit Threads(int parts);
  void run(const Job& job);

  const unsigned forks_before = forks();

 private:
  void serve(const std::stop_token& stop, int part);
  void attempt(int part) noexcept;

  std::mutex mutex_;
  std::condition_variable_any begun_, ended_;
  const Job* job_ = nullptr;
  PoolWatch* watch_ = nullptr;
  std::size_t round_ = 0, working_ = 0;
  std::vector<std::exception_ptr> errors_;  // By part.
  std::vector<TransferCounts> moved_;       // By part.
  std::vector<std::jthread> helpers_;       // They use all the above, so they go first.
};

ThreadPool::Threads::Threads(int parts) : errors_(parts), moved_(parts) {
  try {
    for (int part = 1; part < parts; ++part)
      helpers_.emplace_back([this, part](const std::stop_token& stop) { serve(stop, part); });
  } catch (const std::system_error&) {  // The caller does the rest.
  }
}

void ThreadPool::Threads::attempt(int part) noexcept {
  try {
    errors_[part] = nullptr;
    (*job_)(part);
  } catch (...) {
    errors_[part] = std::current_exception();
  }
}

void ThreadPool::Threads::serve(const std::stop_token& stop, int part) {
  std::unique_lock lock(mutex_);
  for (std::size_t done = 0; begun_.wait(lock, stop, [&] { return round_ > done; }); ++done) {
    lock.unlock();
    const TransferCounts before = transfer_counts();
    PoolWatch::latest() = watch_;
    attempt(part);
    PoolWatch::latest() = nullptr;
    moved_[part] = transfer_counts() - before;
    lock.lock();
    if (--working_ == 0) ended_.notify_one();
  }
}

void ThreadPool::Threads::run(const Job& job) {
  std::unique_lock lock(mutex_);
  job_ = &job;
  watch_ = PoolWatch::latest();
  working_ = helpers_.size();
  ++round_;
  lock.unlock();
  begun_.notify_all();

  attempt(0);
  for (auto part = std::ssize(helpers_) + 1; part < std::ssize(errors_); ++part)
    attempt(static_cast<int>(part));

  lock.lock();
  ended_.wait(lock, [&] { return working_ == 0; });
  for (const TransferCounts& moved : moved_) count_as_own(moved);
  for (const std::exception_ptr& error : errors_) {
    if (error) std::rethrow_exception(error);
  }
}

ThreadPool::ThreadPool(int parts) : parts_(parts), threads_(std::make_unique<Threads>(parts)) {}
ThreadPool::~ThreadPool() { abandon_if_forked(); }

// The threads are the parent's. Waiting for them, or destroying what they wait on, would never end.
void ThreadPool::abandon_if_forked() {
  if (threads_ && threads_->forks_before != forks()) std::ignore = threads_.release();
}

void ThreadPool::run(const Job& job) {
  abandon_if_forked();
  if (!threads_) threads_ = std::make_unique<Threads>(parts_);
  threads_->run(job);
}

}  // namespace costate::detail
