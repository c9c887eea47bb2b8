#include <fmt/format.h>

#include <algorithm>
#include <costate/statistics.hpp>

#include "solvers/output/result_data.hpp"
#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/driver.hpp"

namespace costate {

using detail::fail;
using detail::numbers;

namespace {

void require_shared_times(const Solution& solution, const detail::BatchData& batch) {
  for (std::size_t member = 1; !batch.offsets.empty() && member < batch.count; ++member) {
    if (!std::ranges::equal(solution.times(member), solution.times(0)))
      fail("MemberStatistics: members must share their times, but those of member {} differ from member 0's",
           member);
  }
}

std::vector<double> successful_members(const detail::ResultData& record) {
  const std::vector<Outcome>& outcomes = record.fetched().outcomes;
  std::vector<double> members;
  for (std::size_t member = 0; member < outcomes.size(); ++member) {
    if (outcomes[member].ok()) members.push_back(static_cast<double>(member));
  }
  return members;
}

/// Summary::result, for a table of `rows` rows.
std::vector<double> summarise(const Buffer& table, std::size_t rows, const std::vector<double>& kept,
                              const std::vector<double>& levels) {
  const Device device = table.device();
  const std::size_t columns = table.size() / rows;
  if (columns == 0) return {};
  const Buffer kept_there(kept, Precision::f64, device), levels_there(levels, Precision::f64, device);
  const Buffer result = detail::uninitialised((2 + levels.size()) * columns, Precision::f64, device);
  detail::Summary task{.table = numbers(table),
                       .columns = columns,
                       .rows = kept.empty() ? rows : kept.size(),
                       .kept = numbers(kept_there),
                       .levels = numbers(levels_there),
                       .result = numbers(result)};
  const Buffer sums = detail::uninitialised(task.groups() * columns, Precision::f64, device);
  const Buffer tile = detail::uninitialised(task.tile_columns() * task.rows, table.precision(), device);
  task.sums = numbers(sums);
  task.tile = numbers(tile);
  detail::OnDevice(device)->summarise(task);
  return result.values();
}

}  // namespace

MemberStatistics::MemberStatistics(const Solution& solution, MemberStatisticsOptions options)
    : levels_(std::move(options.levels)),
      members_(solution.members() - solution.failed_members()),
      failed_members_(solution.failed_members()) {
  const detail::DefaultArithmetic arithmetic;
  const detail::ResultData& record = *detail::Results::record(solution);
  for (const double level : levels_) {
    if (!(level >= 0 && level <= 1))
      fail("MemberStatistics: a quantile's level is {}; it must lie in [0, 1]", level);
  }
  require_shared_times(solution, *record.batch);
  if (members_ == 0) fail("MemberStatistics: no member was solved: {}", solution.outcome().message());
  if (failed_members_ > 0 && !options.skip_failed) {
    const std::vector<Outcome>& outcomes = record.fetched().outcomes;
    const auto first = std::ranges::find_if_not(outcomes, &Outcome::ok);
    fail(
        "MemberStatistics: {} of {} members failed, and MemberStatisticsOptions::skip_failed is off; for "
        "member {}, {}",
        failed_members_, outcomes.size(), first - outcomes.begin(), first->message());
  }
  std::ranges::sort(levels_);
  symbols_ = record.symbols;
  values_ = summarise(solution.buffer(), solution.members(),
                      failed_members_ > 0 ? successful_members(record) : std::vector<double>{}, levels_);
}

std::vector<double> MemberStatistics::row(std::size_t index, const Expr& state) const {
  if (!symbols_) fail("the statistics have been moved from");
  const std::size_t columns = values_.size() / (2 + levels_.size());
  return symbols_->pick("MemberStatistics", state, std::span(values_).subspan(index * columns, columns));
}

std::vector<double> MemberStatistics::mean(const Expr& state) const { return row(0, state); }

std::vector<double> MemberStatistics::variance(const Expr& state) const { return row(1, state); }

std::vector<double> MemberStatistics::quantile(const Expr& state, double level) const {
  const auto found = std::ranges::find(levels_, level);
  if (found == levels_.end()) {
    fail("MemberStatistics::quantile: {} is not among MemberStatisticsOptions::levels, which are [{}]", level,
         fmt::join(levels_, ", "));
  }
  return row(2 + (found - levels_.begin()), state);
}

}  // namespace costate
