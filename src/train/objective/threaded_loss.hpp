// A batch that is solved stage by stage on several threads. Each has neighbouring members, and on a GPU its
// own stream and its part of the processors. The host's work between two stages is then divided, while a
// stage on the GPU takes as long as before.
#pragma once

#include "src/device/thread_pool.hpp"
#include "src/train/objective/prepared_loss.hpp"

namespace costate::detail {

class ThreadedLoss {
 public:
  /// `whole` is prepared from this model and loss, and must outlive it.
  ThreadedLoss(PreparedLoss& whole, Model model, Loss loss, int threads);

  int threads() const { return static_cast<int>(parts_.size()); }
  /// What `whole.by_stages` gives, but for rounding. The batch needs a member for each thread.
  std::shared_ptr<ResultData> run(KernelJob job, const Parameters& parameters, const Batch& batch);

 private:
  struct Part {
    std::optional<Batch> batch;
    std::unique_ptr<PreparedLoss> engine;
  };
  using Records = std::vector<std::shared_ptr<ResultData>>;

  void divide(const Batch& batch);
  std::shared_ptr<ResultData> join(const Records& records) const;

  PreparedLoss& whole_;
  Model model_;
  Loss loss_;                                 // Without the penalty.
  std::shared_ptr<const BatchData> divided_;  // The batch of which the parts are.
  std::vector<Part> parts_;
  ThreadPool pool_;
};

}  // namespace costate::detail
