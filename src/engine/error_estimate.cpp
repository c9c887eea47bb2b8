#include "src/engine/error_estimate.hpp"

#include <algorithm>
#include <cmath>

#include "solvers/output/result_data.hpp"

namespace costate::detail {
namespace {

constexpr ErrorEstimate unknown{HUGE_VAL, HUGE_VAL};

/// The largest difference of some pairs, over their largest magnitude.
class Distance {
 public:
  void add(double value, double tight, double weight = 1) {
    if (std::isnan(value) && std::isnan(tight)) return;  // Neither solve got there.
    const double gap = weight * std::abs(value - tight);
    gap_ = std::isnan(gap) ? HUGE_VAL : std::max(gap_, gap);
    size_ = std::fmax(size_, weight * std::fmax(std::abs(value), std::abs(tight)));
  }
  double size() const { return size_; }
  double relative() const { return gap_ > 0 ? gap_ / size_ : 0; }

 private:
  double gap_ = 0, size_ = 0;
};

bool are_comparable(const Result& result, const Result& tight) {
  return result.failed_members() == tight.failed_members() && result.failed_members() < result.members() &&
         result.ok() == tight.ok();
}

/// One for each column of a member's values.
std::vector<Distance> distances(const Result& result, const Result& tight, std::size_t member,
                                std::size_t width) {
  const Timeline line = Results::record(result)->batch->timeline(member);
  const std::span<const double> values = Results::record(result)->host_states(),
                                tighter = Results::record(tight)->host_states();
  std::vector<Distance> columns(width);
  for (std::size_t i = line.first * width; i < (line.first + line.count) * width; ++i)
    columns[i % width].add(values[i], tighter[i]);
  return columns;
}

}  // namespace

Options much_tighter(Options options) {
  constexpr double factor = 1e-3, tightest = 1e-14;
  constexpr std::size_t more_steps = 10;
  // Near the limit of precision, another tolerance still gives other errors.
  const double share = options.rtol > 0 ? std::clamp(tightest / options.rtol, factor, 0.5) : factor;
  options.rtol = options.rtol > 0 ? std::max(share * options.rtol, 1e-15) : 0;
  for (double& atol : options.atol.values) atol *= share;
  options.fixed_step /= 4;
  options.max_step /= 2;  // Steps that it limits would otherwise be the same in both.
  options.max_steps *= more_steps;
  options.max_backward_steps *= more_steps;
  options.ensemble.precision = Precision::f64;
  options.probe = true;
  options.check = options.dense_output = false;
  return options;
}

ErrorEstimate estimate_values(const Result& result, const Result& tight, std::size_t width) {
  if (!are_comparable(result, tight)) return {HUGE_VAL, 0};
  ErrorEstimate estimate;
  for (std::size_t member = 0; member < result.members(); ++member) {
    if (!result.outcome(member).ok()) continue;
    for (const Distance& column : distances(result, tight, member, width))
      estimate.values = std::max(estimate.values, column.relative());
  }
  return estimate;
}

ErrorEstimate estimate_jacobian(const Jacobian& result, const Jacobian& tight) {
  const Solution& solution = result.solution;
  if (!are_comparable(solution, tight.solution)) return unknown;
  const std::size_t width = solution.state_size();
  ErrorEstimate estimate = estimate_values(solution, tight.solution, width);
  for (std::size_t member = 0, row = 0; member < solution.members(); ++member) {
    const std::vector<Distance> states = distances(solution, tight.solution, member, width);
    std::vector<Distance> columns(result.columns);
    for (const std::size_t end = row + solution.states(member).size(); row < end; ++row) {
      const double size = states[row % width].size();
      for (std::size_t j = 0; j < columns.size(); ++j)
        columns[j].add(result(row, j), tight(row, j), size > 0 ? 1 / size : 1);
    }
    for (const Distance& column : columns)
      estimate.derivatives = std::max(estimate.derivatives, column.relative());
  }
  return estimate;
}

ErrorEstimate estimate_gradient(const Gradient& result, const Gradient& tight, const Parameters& parameters) {
  if (!result.ok() || !are_comparable(result, tight)) return unknown;
  const ResultData& record = *Results::record(result);
  Distance loss, shared;
  loss.add(record.loss, Results::record(tight)->loss);
  if (!record.has_gradient) return {loss.relative(), 0};

  const std::vector<double> values = parameters.values(), entries = result.by_parameters().values(),
                            tighter = tight.by_parameters().values();
  for (const Block& block : parameters.blocks()) {
    for (std::size_t i = block.offset; i < block.offset + block.size; ++i)
      shared.add(entries[i], tighter[i], block.is_network || values[i] == 0 ? 1 : std::abs(values[i]));
  }
  ErrorEstimate estimate{loss.relative(), shared.relative()};
  for (const Symbols::Entry& entry : record.symbols->entries) {
    if (entry.kind != Symbols::Kind::own_parameter &&
        !(entry.kind == Symbols::Kind::state && record.by_initial))
      continue;
    const std::vector<double> own = result.buffer(entry.symbol).values(),
                              other = tight.buffer(entry.symbol).values();
    Distance distance;
    for (std::size_t i = 0; i < own.size(); ++i) distance.add(own[i], other[i]);
    estimate.derivatives = std::max(estimate.derivatives, distance.relative());
  }
  return estimate;
}

void attach(const Result& result, const ErrorEstimate& estimate) {
  Results::record(result)->estimate = estimate;
}

}  // namespace costate::detail
