// Solves a system together with its tangents on the host; src/system/tangents.hpp has their equations.
#pragma once

#include "solvers/drivers/prepared_model.hpp"
#include "src/system/tangents.hpp"

namespace costate::detail {

/// The system with its tangent appended to the state, and the seeds' context to its own.
struct Variational {
  Variational(const PreparedModel& prepared, const Seeds& seeds, int tangents);

  Signature initial;
  ForwardPass::Equations equations;
};

/// One tangent of the whole state at each of a member's outputs.
struct Tangents {
  double at(std::size_t slot, std::size_t row) const { return data[slot * slot_stride + row * row_stride]; }

  const double* data;
  std::size_t slot_stride, row_stride;
};

/// Solves for tangents. A job is a bundle of directions of one member, which share their steps, their events
/// and an implicit method's matrix.
class TangentPass {
 public:
  TangentPass(PreparedModel& prepared, const Seeds& seeds, int directions)
      : TangentPass(prepared, Variational(prepared, seeds, directions)) {}

  int directions() const { return static_cast<int>(directions_); }
  /// Starts a set of jobs, with zero for their given tangents and their seeds' context.
  void reset(std::span<const int> members);
  double& given_tangent(int job, int direction, int row) { return given_[at(rows_, job, direction, row)]; }
  double& seed_context(int job, int direction, int row) {
    return context_[at(context_rows_, job, direction, row)];
  }
  /// Solves them. `end_slopes` is that of ForwardPass::Task.
  void run(double* end_slopes = nullptr);

  const Outcome& outcome(int job) const { return outcomes_[job]; }

  /// The whole state at each of the job's outputs, followed by its tangents.
  Rows<const double> states(int job) const {
    const std::size_t width = rows_ * (1 + directions_);
    return {outputs_.data() + timelines_[job].first * width, width};
  }

  Tangents tangents(int job, int direction) const {
    const Rows<const double> all = states(job);
    return {all.data + rows_ + direction, all.stride, directions_};
  }

 private:
  TangentPass(PreparedModel& prepared, Variational variational);
  std::size_t at(std::size_t shared_rows, int job, int direction, int row) const {
    return (shared_rows + row * directions_ + direction) * members_.size() + job;
  }

  const Run& run_;
  std::size_t rows_, context_rows_, directions_;
  Program initial_;
  HostedGpuPass gpu_pass_;
  ForwardPass pass_;
  std::vector<int> members_;
  std::vector<Timeline> timelines_;
  std::vector<double> starts_, given_, context_, start_, outputs_;
  std::vector<Outcome> outcomes_;
};

}  // namespace costate::detail
