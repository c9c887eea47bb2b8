// Computes the gradient of a run by the chosen sensitivity mode. It does the work that all modes share: the
// derivatives through the initial states and by the ends of the span, and the handling of failed members.
#pragma once

#include <functional>
#include <map>

#include "sensitivity/common/mode.hpp"

namespace costate::detail {

class Pullback {
 public:
  /// Gives the cotangents of Run::outputs. It may add to the workspace's gradient and to ResultData::by_span,
  /// and fail members. It is called again whenever a member that it counted has to be left out.
  using Seed = std::function<const double*(ResultData& record)>;

  explicit Pullback(PreparedModel& prepared);

  /// Starts and solves a run. The workspace must have the parameters, which are laid out as `like`.
  void forward(const LoadedBatch& loaded, MemberRange members, const Parameters& like);
  std::shared_ptr<ResultData> backward(const Seed& seed);

 private:
  void through_initial(ResultData& record);
  void through_computed_weights();
  void through_span(const double* cotangents, ResultData& record);

  PreparedModel& prepared_;
  std::map<Sensitivity, std::unique_ptr<Mode>> modes_;
  Mode* mode_ = nullptr;  // Of the current run.
  Program initial_, computed_weights_;
  std::shared_ptr<const Layout> layout_;  // Of the caller's parameters.
  std::vector<double> costate_, at_start_, sums_;
};

/// The record of a solved run's gradient, which `pass(record)` adds up from zero. A member that fails on the
/// way back has already added to the sums, so leaving it out means another pass.
std::shared_ptr<ResultData> gradient_record(const PreparedModel& prepared,
                                            const std::function<void(ResultData&)>& pass);

/// Fails the members for which one of these rows of ResultData::by_given is not finite.
void fail_where_not_finite(std::span<const int> rows, std::span<const double> starts, ResultData& record);

/// The end of the span that an output moves with, or null. A span of no length is all end.
inline double* moving_end(const Timeline& line, double time, Span& ends) {
  return time == line.span.end ? &ends.end : time == line.span.start ? &ends.start : nullptr;
}

}  // namespace costate::detail
