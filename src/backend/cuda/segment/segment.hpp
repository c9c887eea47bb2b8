// Runs one GPU segment of a program and waits for it. Latency matters most here, so several launches go as
// one CUDA graph, and the host does not ask the driver whether they are done: it marks the outputs in mapped
// memory, and polls until the marks have been overwritten.
#pragma once

#include <optional>

#include "src/backend/cuda/segment/compiler.hpp"
#include "src/backend/fused/program.hpp"

namespace costate::detail {

class GpuSegment {
 public:
  GpuSegment(const Schedule& schedule, const Segment& segment, Workspace& workspace, Storage& storage,
             WeightGradientBuffer& deferred);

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

  struct FusedCall {
    std::unique_ptr<fused::Program> program;
    fused::Arguments arguments;
    int lanes;
  };

  struct Output {
    Channel* channel;
    std::size_t size;  ///< For one lane.
    Precision precision;
  };

  struct Variant {
    std::vector<std::variant<KernelCall, Gemm, FusedCall>> work;
    std::vector<gpu::Argument> arguments;
    std::vector<Output> outputs;
    bool watched = true;
    int request_words = 0;  ///< If its kernel stays resident.
    bool has_run = false;
    std::function<void()> replay;

    /// Null unless it is a single launch.
    gpu::Launch* single();
  };

  Variant& variant(int lanes);
  KernelCall link(gpu::KernelCode code, int lanes);
  void launch(Variant& variant);
  void await(const Output& output, int lanes);

  const Schedule& schedule_;
  const Segment& segment_;
  Workspace& workspace_;
  GpuStream& stream_;
  KernelSet fused_kernels_;
  gpu::Tenancy tenancy_;
  Storage& storage_;
  WeightGradientBuffer& deferred_;
  Buffer control_, relay_, arrivals_;
  std::map<int, Variant> variants_;  // By padded lanes.
  Variant* started_ = nullptr;
  std::optional<unsigned> posted_;  // The number of the request, if it was posted rather than launched.
};

}  // namespace costate::detail
