// The back end of an ensemble on GPUs: a generated kernel for each job, with a thread for each member.
#pragma once

#include <map>
#include <optional>

#include "src/engine/ensemble/source.hpp"

namespace costate::detail {

class GpuKernels {
 public:
  /// If the options name no ensemble, it takes the GPU that the model uses, and gives its results on the
  /// host.
  explicit GpuKernels(PreparedModel& prepared);

  /// Why the job does not fit a thread, or nothing. That follows from the model's size and the prepared
  /// sensitivity. Compiles or loads the kernel when it is first asked.
  const std::string& refusal(Job job);

  /// Runs a job that is not refused. Null if it has to be refused after all, for its stiff members.
  std::shared_ptr<ResultData> run(const Request& request);

 private:
  struct Slot {
    bool probes = false;
    Method method{}, stiff_method{};
    std::optional<EnsembleRunner> runner;
    std::string refusal;
  };

  /// A gradient has one for each mode.
  Slot& slot(Job job) {
    return slots_[{job, has_gradient(job) ? prepared_.sensitivity : Sensitivity::forward}];
  }

  PreparedModel& prepared_;
  Ensemble ensemble_;
  std::map<std::pair<Job, Sensitivity>, Slot> slots_;
};

}  // namespace costate::detail
