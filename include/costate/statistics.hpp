// Means, variances and quantiles over the members of a solution, as for propagating uncertainty through an
// ensemble.
#pragma once

#include <costate/solution.hpp>

namespace costate {

namespace detail {
struct Symbols;
}

struct MemberStatisticsOptions {
  /// The levels of the quantiles to compute, each in [0, 1]. The median is 0.5.
  std::vector<double> levels{};
  /// Leaves failed members out at every time, instead of throwing. The others may then be a biased sample.
  bool skip_failed = false;
};

/// Statistics over the members of a solution, which must share their times. They are computed on the device
/// that holds the states, with sums in double, and repeat bit for bit. No trajectory comes to the host.
class MemberStatistics {
 public:
  explicit MemberStatistics(const Solution& solution, MemberStatisticsOptions options = {});

  /// The members that count, and the failed ones that were left out.
  std::size_t members() const { return members_; }
  std::size_t failed_members() const { return failed_members_; }

  /// Of one state at each time, laid out like Solution::of.
  std::vector<double> mean(const Expr& state) const;
  /// The mean squared deviation from the mean: the divisor is `members()`.
  std::vector<double> variance(const Expr& state) const;
  /// For one of MemberStatisticsOptions::levels. It lies at level * (members() - 1) among the sorted values,
  /// and is linear between them.
  std::vector<double> quantile(const Expr& state, double level) const;

 private:
  std::vector<double> row(std::size_t index, const Expr& state) const;

  std::shared_ptr<const detail::Symbols> symbols_;
  std::vector<double> levels_, values_;
  std::size_t members_, failed_members_;
};

}  // namespace costate
