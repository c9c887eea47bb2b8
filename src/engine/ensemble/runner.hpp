// Runs an ensemble kernel over a batch: in chunks that are spread over GPUs.
#pragma once

#include "solvers/drivers/kernel/task.hpp"
#include "solvers/events/event_schedule.hpp"
#include "solvers/output/result_data.hpp"

namespace costate::detail {

/// A generated kernel, and what it reads and writes. Counts are of numbers in its precision.
struct KernelPlan {
  enum class Per : unsigned char { member, datum, output };
  struct ColumnUse {
    std::size_t size;
    Per per;

    /// The number of a member's first item.
    std::size_t first(const BatchData& batch, std::size_t member) const {
      return per == Per::member  ? member
             : per == Per::datum ? batch.first_datum(member)
                                 : batch.first_observation(member);
    }
  };

  std::string source;
  Method method = Method::tsit5, stiff_method = Method::esdirk;  ///< The second is that of `takeover`.
  Precision precision = Precision::f64;
  std::vector<ColumnUse> columns;
  std::size_t rows = 0;  ///< Of the state that it steps, tangents left out.
  std::size_t parameters = 0, parameters_in_argument = 0;
  std::vector<int> packed;               ///< See PackedWeights::sources.
  std::size_t states = 0, tangents = 0;  ///< For each observation.
  std::size_t given_rows = 0;            ///< For each member.
  std::size_t sum_columns = 0;
  std::size_t tape_bytes = 0;  ///< For each member.
  int tape_steps = 0;
  std::size_t shared_bytes = 0;
  double memory_share = 0.8;  ///< Of the GPU, or of Ensemble::max_bytes.
  bool probes = false, skips_beyond_stop = false;
  /// Plans the kernel that takes over stiff members. It reads and writes the same, and has a tape of this
  /// size.
  std::function<KernelPlan()> takeover;
};

struct EnsembleOutput {
  Buffer states, tangents;
  Resident members;
  std::vector<double> sums;
  std::size_t chunks = 0;
};

class EnsembleRunner {
 public:
  /// Compiles or loads the kernel, and throws if that fails.
  EnsembleRunner(KernelPlan plan, Ensemble options, const Stepping& stepping, Workspace& workspace);
  ~EnsembleRunner();

  /// `extra` is a further column, after the batch's.
  EnsembleOutput run(const std::shared_ptr<const BatchData>& batch,
                     const std::shared_ptr<const Buffer>& extra,
                     const std::shared_ptr<const EventSchedule>& schedule, std::span<const double> parameters,
                     bool skip_failed);

 private:
  class DeviceWorker;
  struct Call;

  std::size_t result_bytes(const BatchData& batch, std::size_t first, std::size_t last) const;
  std::size_t chunk_end(const Call& call, std::size_t first, std::size_t budget) const;
  EnsembleOutput run_within(Call call, double share);

  KernelPlan plan_;
  Ensemble options_;
  std::vector<std::unique_ptr<DeviceWorker>> workers_;
};

}  // namespace costate::detail
