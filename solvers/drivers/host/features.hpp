// The search of features.hpp, for lanes on the host. All are asked about their whole step at once, and only
// one that may hide a feature is then searched by itself.
#pragma once

#include "solvers/methods/stepper.hpp"
#include "src/backend/program.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

struct PreparedModel;

class HostFeatures {
 public:
  explicit HostFeatures(PreparedModel& prepared);

  /// `sizes` has the values of ParameterSizes::leaves, with a column for each of `count` members. `members`
  /// has the member of each job, or is empty if the jobs are the members.
  void start(const double* sizes, std::size_t count, std::span<const int> members);
  /// See Problem::shorten.
  void shorten(Lanes& lanes);

 private:
  /// Keeps those of the lanes in which this share of the step may hide a feature.
  void keep_suspects(Lanes& lanes, double share, std::vector<int>& which);
  void load(Lanes& lanes, double share, const std::vector<int>& which);

  const System& system_;
  Program survey_, hidden_;
  const double* sizes_ = nullptr;
  std::size_t member_count_ = 0;
  std::span<const int> members_;
  std::vector<int> suspects_, one_;
  std::vector<double> inputs_, points_, found_, bounds_;
};

}  // namespace costate::detail
