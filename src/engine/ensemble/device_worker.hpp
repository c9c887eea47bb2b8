// One GPU's part in an ensemble: it takes a chunk of members at a time, sends their inputs, and launches the
// kernel.
#pragma once

#include "src/engine/ensemble/runner.hpp"

namespace costate::detail {

/// What all chunks of one run share.
struct EnsembleRunner::Call {
  std::shared_ptr<const BatchData> batch;
  std::shared_ptr<const EventSchedule> schedule;
  std::vector<std::shared_ptr<const Buffer>> columns;
  std::span<const double> parameters;
  bool skip_failed;
  EnsembleOutput* output = nullptr;
  double* group_sums = nullptr;  ///< A row for each group of members.
};

class EnsembleRunner::DeviceWorker {
 public:
  DeviceWorker(const KernelPlan& plan, const Ensemble& options, Device device, const Stepping& stepping,
               Workspace& workspace);

  Device device() const { return device_; }
  std::size_t memory() const { return memory_; }
  /// The most members in one launch.
  std::size_t most_members() const { return most_members_; }

  /// Starts members `first` to `last`. The GPU goes on by itself.
  void start(const Call& call, std::size_t first, std::size_t last);
  /// Waits for them, and puts their results in their place.
  void finish(const Call& call);
  /// Gives back the memory that is kept from call to call.
  void release();

 private:
  /// Part of an input, on this device. It is sent again only if it has changed.
  struct Upload {
    std::shared_ptr<const void> owner;
    Numbers source;
    Buffer copy;
  };

  /// A compiled kernel.
  struct Loaded {
    Kernel kernel;
    std::size_t shared_bytes = 0;
    int tape_steps = 0;
  };

  void load(const KernelPlan& plan, Loaded& loaded);
  ensemble::Task& task() { return *reinterpret_cast<ensemble::Task*>(argument_.data()); }
  const void* here(std::size_t slot, std::shared_ptr<const void> owner, Numbers source, Precision precision);
  void* room(Buffer& buffer, std::size_t size, Precision precision);
  void* target(Buffer& whole, Buffer& own, std::size_t first, std::size_t size);
  void bind_inputs(const Call& call);
  void bind_outputs(const Call& call);
  void launch(const Loaded& loaded);
  /// The chunk's rows of Call::group_sums.
  std::span<const double> sums(const Call& call) const;
  /// Waits, and brings those.
  void collect(const Call& call);
  bool has_any(const Call& call, ensemble::Total column) const;

  const KernelPlan& plan_;
  const Ensemble& options_;
  Device device_;
  std::size_t memory_ = 0, most_members_ = SIZE_MAX;
  Queue* queue_;
  Loaded members_, takeover_;
  Kernel groups_;

  std::vector<std::byte> argument_;
  std::size_t parameters_at_ = 0;
  std::size_t first_ = 0, count_ = 0, first_observation_ = 0, observations_ = 0;
  std::vector<Upload> uploads_;
  Buffer breakpoints_, parameters_, tape_, row_sums_, group_sums_, states_, tangents_, by_given_, outcomes_;
};

}  // namespace costate::detail
