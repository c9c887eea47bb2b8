#pragma once

#include <costate/solver.hpp>
#include <map>
#include <optional>
#include <tuple>

#include "src/engine/ensemble/source.hpp"

namespace costate::detail {

/// The column of a Jacobian for each direction of forward mode: the shared ones, then the differentiated
/// rows.
std::vector<std::size_t> direction_columns(const PreparedModel& prepared);

/// The kernel back end of a prepared model. Whether it serves a job follows from the options and the model's
/// size, never from timing. Where it does not, the caller goes on with the interpreter.
class Kernels {
 public:
  /// Throws if the options ask for an ensemble that cannot be.
  explicit Kernels(PreparedModel& prepared);

  /// Compiles or loads the job's kernel when it is first asked. Leaves the reason for a no in the simulator's
  /// note. Until it is asked again, runs use the kernels that suit that many members.
  bool serves(KernelJob job, std::size_t members);

  /// Runs a job that is served. `cotangents` is for a pullback, and `where` is the public call, for messages.
  std::shared_ptr<ResultData> run(KernelJob job, std::string_view where, const Parameters& parameters,
                                  const std::shared_ptr<const BatchData>& batch,
                                  const std::shared_ptr<const Buffer>& cotangents = nullptr);

  Jacobian jacobian(std::string_view where, const Parameters& parameters,
                    const std::shared_ptr<const BatchData>& batch);

  /// Of the latest run: for each entry that it wrote, a value for each of `direction_columns`.
  std::vector<double> take_tangents();

 private:
  struct Slot {
    bool tried = false, probes = false;
    std::optional<EnsembleRunner> runner;
    std::string refusal;
  };

  /// A gradient has one for each mode, and each job one for few members and one for many.
  Slot& slot(KernelJob job) {
    return slots_[{job, job >= KernelJob::gradient ? prepared_.sensitivity : Sensitivity::forward, many_}];
  }

  PreparedModel& prepared_;
  Ensemble ensemble_;
  std::map<std::tuple<KernelJob, Sensitivity, bool>, Slot> slots_;
  bool many_ = false;
  Buffer tangents_;  // Of the latest run.
};

}  // namespace costate::detail
