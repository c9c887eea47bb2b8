// The back end on the host: it divides a batch into parts, has workers solve them, and joins the results.
//
// A compiled model's parts are small, so that they stay in the cache, and they are the same for any number of
// threads. Any other model takes as many members at once as it can, so each thread has one part. A network on
// a GPU then has a stream for each. Parts are added in their order, so that sums repeat bit for bit.
#pragma once

#include "src/device/thread_pool.hpp"
#include "src/engine/host/worker.hpp"

namespace costate::detail {

class HostRunner {
 public:
  /// `first` is made from this model and loss. It plans each call, and does the work unless there are
  /// threads.
  HostRunner(Worker& first, Model model, Loss loss);

  /// Without the penalty.
  std::shared_ptr<ResultData> run(const Request& request);
  /// Whether `first` would take all members at once.
  bool is_one_part(Job job, std::size_t members) const { return divide(job, members).parts == 1; }

 private:
  struct Division {
    std::size_t members, parts = 1;
    std::size_t size = 0;  ///< Of each part but the last; or zero, if there is one for each thread.
    int threads = 1;

    MemberRange range(std::size_t part) const;
  };
  using Records = std::vector<std::shared_ptr<ResultData>>;

  Division divide(Job job, std::size_t members) const;
  void hire(int threads, const BatchData& batch);
  /// Fills `records` with those of the parts from `first` on.
  void run_on_threads(const Request& request, const LoadedBatch& loaded, const Division& division,
                      std::size_t first, Records& records);

  Worker& first_;
  Model model_;
  Loss loss_;
  std::vector<std::unique_ptr<Worker>> helpers_;
  std::optional<ThreadPool> pool_;
};

}  // namespace costate::detail
