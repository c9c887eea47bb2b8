// The back end whose states lie on a GPU. It divides a batch into as few chunks as its budget of memory
// allows, has a worker solve each, and joins the results.
#pragma once

#include "src/engine/device/worker.hpp"

namespace costate::detail {

class GpuRunner {
 public:
  /// The prepared model must have its GPU.
  explicit GpuRunner(PreparedModel& prepared);

  /// Without the penalty. Null if the job was abandoned; the GpuHome then says what must follow.
  std::shared_ptr<ResultData> run(const Request& request);
  bool is_one_chunk(Job job, const BatchData& batch) const { return chunk_size(job, batch) == batch.count; }
  /// The two halves of a pullback, for a batch that is one chunk. Either may be abandoned too.
  std::shared_ptr<ResultData> record(const Request& request);
  std::shared_ptr<ResultData> pull(const Buffer& cotangents);
  /// After the request's plain solve, makes the prepared model's run what it would be after one on the host.
  void bring_run_to_host(const Request& request);

 private:
  std::size_t chunk_size(Job job, const BatchData& batch) const;
  LoadedBatch load(const Request& request);
  GpuWorker& worker_for(std::size_t members);
  std::shared_ptr<ResultData> described(std::shared_ptr<ResultData> record, std::size_t chunks = 1) const;

  PreparedModel& prepared_;
  const Device device_;
  const std::size_t budget_, activation_bytes_;
  std::list<GpuWorker> workers_;  // The latest first.
};

}  // namespace costate::detail
