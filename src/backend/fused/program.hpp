// A function that runs wholly on one GPU, as a few fused kernels. Its calls only queue work, so they can be
// recorded into a CUDA graph.
#pragma once

#include <bit>

#include "src/backend/fused/kernel_text.hpp"
#include "src/backend/workspace.hpp"

namespace costate::detail::fused {

/// The addresses of a call. That of an array in the frame is its offset there.
struct Arguments {
  std::vector<const void*> matrices;
  const void* kept = nullptr;
  const void* frame = nullptr;  ///< Launch::frame.
};

inline const void* offset_in_frame(std::uintptr_t bytes) { return std::bit_cast<const void*>(bytes); }

class Program {
 public:
  /// It takes up to `lanes` lanes. The workspace has the parameters, which must lie on the kernels' GPU.
  Program(const Graph& graph, Function function, std::size_t lanes, Workspace& workspace, KernelSet& kernels);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// What it keeps for Function::later, in `kept_bytes` for each lane.
  const std::vector<Binding>& kept() const { return places_.kept; }
  std::size_t kept_bytes() const { return places_.kept_bytes; }
  /// What it allocates when it is first prepared.
  std::size_t bytes() const;

  /// Brings what all lanes share up to date with the workspace. This cannot be recorded.
  void prepare();
  /// After that.
  void enqueue(std::size_t lanes, const Arguments& arguments);
  void run(std::size_t lanes, const Arguments& arguments) { prepare(), enqueue(lanes, arguments); }
  /// Computes what all lanes share, which a function needs before each call if such a value is given.
  void enqueue_shared(const Arguments& arguments);

  /// Begins a pass, and drops what an abandoned one has left behind.
  void begin_gradient();
  /// Queues the addition of the pass's sums to the workspace's gradient.
  void finish_gradient();

 private:
  Function with_parameters(Function function);
  void allocate();
  void launch(const std::vector<std::vector<Task>>& pass, std::size_t first, std::size_t lanes,
              const Arguments& arguments);
  void transform(Id id, std::size_t lanes);

  const Graph& graph_;
  Workspace& workspace_;
  KernelSet& kernels_;
  const Place place_;
  const std::size_t lanes_;
  Launch launch_{};
  const Function function_;
  const Plan plan_;
  Places places_;
  std::vector<std::size_t> shared_memory_;
  std::size_t first_kernel_ = 0, adding_kernel_ = 0;
  Buffer scratch_, shared_, partials_;
  std::map<FourierBatch, std::function<void(void*, int)>> fourier_plans_;
  std::size_t version_ = 0;
  bool has_partial_sums_ = false;
};

}  // namespace costate::detail::fused
