// Does a task of the host's forward pass with the states on a GPU. Only its start and its outputs cross.
// Forward mode works so, since its outputs are wanted on the host.
#pragma once

#include "solvers/drivers/host/forward_pass.hpp"

namespace costate::detail {

class HostedGpuPass {
 public:
  HostedGpuPass(PreparedModel& prepared, ForwardPass::Equations equations);
  HostedGpuPass(const HostedGpuPass&) = delete;
  HostedGpuPass& operator=(const HostedGpuPass&) = delete;
  ~HostedGpuPass();

  /// False if the task is left to the host: the prepared model does not ask for the GPU, or that has refused.
  bool run(const ForwardPass::Task& task);

 private:
  class Sized;

  PreparedModel& prepared_;
  const ForwardPass::Equations equations_;
  std::map<std::pair<std::size_t, bool>, std::unique_ptr<Sized>>
      passes_;  // By their lanes, and GpuHome::is_implicit.
};

}  // namespace costate::detail
