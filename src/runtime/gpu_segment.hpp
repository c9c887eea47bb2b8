#pragma once

#include "src/runtime/gpu_compiler.hpp"

namespace costate::detail {

/// Runs one GPU segment of a program and waits for it. Latency decides here, so several launches go as one
/// CUDA graph, and the host does not ask the driver whether they are done: it marks the outputs in mapped
/// memory, and watches the marks disappear.
class GpuSegment {
 public:
  GpuSegment(const Schedule& schedule, const Segment& segment, Workspace& workspace, Storage& storage,
             Deferred& deferred);

  /// Forgets what was compiled, because the memory it refers to is about to move.
  void invalidate() { variants_.clear(); }
  void start(const Call& call);
  void finish(const Call& call);

 private:
  struct KernelCall {
    Kernel kernel;
    Grid grid;
    std::vector<std::byte> argument;  ///< A gpu::Launch, then addresses.
  };

  struct Output {
    Channel* channel;
    std::size_t size;  ///< For one lane.
    Precision precision;
  };

  struct Variant {
    std::vector<std::variant<KernelCall, Gemm>> work;
    std::vector<gpu::Argument> arguments;
    std::vector<Output> outputs;
    bool watched = true;
    bool has_run = false;
    std::function<void()> replay;
  };

  Variant& variant(int lanes);
  KernelCall link(gpu::KernelCode code);
  void enqueue(const Variant& variant);
  void await(const Output& output, int lanes);

  const Schedule& schedule_;
  const Segment& segment_;
  Queue& queue_;
  Storage& storage_;
  Deferred& deferred_;
  Buffer control_, relay_, arrivals_;
  std::map<int, Variant> variants_;  // By padded lanes.
  const Variant* started_ = nullptr;
};

}  // namespace costate::detail
