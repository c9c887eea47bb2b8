#pragma once

#include "src/runtime/gpu_compiler.hpp"

namespace costate::detail {

/// Runs one GPU segment of a program and waits for it. Latency decides here, so several launches go as
/// one CUDA graph, and the host watches a flag in mapped memory instead of asking the driver.
class GpuSegment {
 public:
  GpuSegment(const Schedule& schedule, const Segment& segment, Workspace& workspace, Storage& storage,
             Deferred& deferred);

  /// Forgets what was compiled, because the memory it refers to is about to move.
  void invalidate() { variants_.clear(); }
  void run(const Call& call);

 private:
  /// What the host and the kernels tell each other.
  struct Mailbox {
    alignas(64) gpu::Control control;
    alignas(64) int done;
  };

  struct Variant {
    gpu::Compiled compiled;
    std::vector<std::pair<Channel*, std::size_t>> sent;  ///< With the entries of one lane.
    bool direct = true;
    bool has_run = false;
    std::function<void()> replay;
  };

  Mailbox& mailbox() { return *static_cast<Mailbox*>(mailbox_.data()); }
  Variant& variant(int lanes);
  void enqueue(const Variant& variant);
  void await();

  const Schedule& schedule_;
  const Segment& segment_;
  Queue& queue_;
  Storage& storage_;
  Deferred& deferred_;
  Buffer mailbox_, arrivals_;
  std::map<int, Variant> variants_;  // By padded lanes.
};

}  // namespace costate::detail
