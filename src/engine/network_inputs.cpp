#include "src/engine/network_inputs.hpp"

#include <algorithm>
#include <cmath>

#include "sensitivity/common/observations.hpp"

namespace costate::detail {
namespace {

/// With more inputs than these, few members would give each too narrow a range, so all share one.
constexpr int most_separate_inputs = 32;

/// The outputs that were reached, and the members' starts, whose states it appends to the run's outputs.
std::vector<Observation> with_starts(PreparedModel& prepared, const std::vector<Outcome>& outcomes) {
  Run& run = prepared.run;
  std::vector<Observation> list = reached_outputs(prepared, outcomes);
  const std::size_t rows = prepared.system.rows, outputs = run.batch->observations();
  run.outputs.resize(outputs * rows);
  for (int member = 0; member < run.members(); ++member) {
    list.push_back({member, outputs + member, 0, run.starts[member], {}});
    for (std::size_t row = 0; row < rows; ++row)
      run.outputs.push_back(run.initial[row * run.members() + member]);
  }
  return list;
}

void merge_inputs(InputRange& range) {
  std::ranges::fill(range.low, std::ranges::min(range.low));
  std::ranges::fill(range.high, std::ranges::max(range.high));
}

/// How far a value lies beyond the range and its margin. It is not positive within them, or for NaN.
double excess(double value, double low, double high) {
  const double margin = std::max(0.05 * (high - low), 1e-6 * std::max(std::abs(low), std::abs(high)));
  return std::max(low - value, value - high) - margin;
}

}  // namespace

InputRanges input_ranges(PreparedModel& prepared) {
  const std::vector<Observation> list = with_starts(prepared, prepared.run.outcomes);
  InputRanges ranges;
  for (const System::NetworkInput& call : prepared.system.network_inputs) {
    InputRange& range = ranges[call.network];
    range.low.resize(call.inputs, HUGE_VAL);
    range.high.resize(call.inputs, -HUGE_VAL);
    evaluate_at(prepared, call.value, list, [&](const Observation&, std::size_t entry, double value) {
      const std::size_t input = entry % call.inputs;
      range.low[input] = std::fmin(range.low[input], value);
      range.high[input] = std::fmax(range.high[input], value);
    });
    if (call.inputs > most_separate_inputs) merge_inputs(range);
  }
  std::erase_if(ranges, [](const auto& named) {
    const auto is_finite = [](double value) { return std::isfinite(value); };
    return !std::ranges::all_of(named.second.low, is_finite) ||
           !std::ranges::all_of(named.second.high, is_finite);
  });
  return ranges;
}

void note_extrapolations(PreparedModel& prepared, const Parameters& parameters, const ResultData& record) {
  const InputRanges& ranges = Vectors::ranges(parameters);
  const std::vector<Observation> list = with_starts(prepared, record.outcomes);
  // For each network and input, or each network whose inputs share a range.
  std::map<std::pair<std::string, int>, Extrapolation> farthest;
  for (const System::NetworkInput& call : prepared.system.network_inputs) {
    const auto range = ranges.find(call.network);
    if (range == ranges.end() || std::ssize(range->second.low) != call.inputs) continue;
    evaluate_at(prepared, call.value, list, [&](const Observation& at, std::size_t entry, double value) {
      const int input = static_cast<int>(entry % call.inputs);
      const double low = range->second.low[input], high = range->second.high[input];
      if (!(excess(value, low, high) > 0)) return;
      const Extrapolation here{call.network, input, low, high, value, static_cast<std::size_t>(at.member),
                               at.time};
      Extrapolation& known =
          farthest.try_emplace({call.network, call.inputs > most_separate_inputs ? 0 : input}, here)
              .first->second;
      if (excess(value, low, high) > excess(known.value, low, high)) known = here;
    });
  }
  for (const auto& [place, found] : farthest) record.extrapolations.push_back(found);
}

}  // namespace costate::detail
