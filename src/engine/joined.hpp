// Joins the results for the parts of a batch, in their order.
#pragma once

#include <algorithm>

#include "solvers/output/result_data.hpp"

namespace costate::detail {

class Joined {
 public:
  Joined(std::shared_ptr<const BatchData> batch, std::size_t written_rows) : written_rows_(written_rows) {
    whole_->batch = std::move(batch);
  }

  void append(ResultData& part) {
    ResultData& whole = *whole_;
    const std::size_t first = whole.outcomes.size(), count = part.outcomes.size(), all = whole.batch->count;
    if (first == 0) take_kind(part);
    if (!whole.choices.linear_solver) whole.choices.linear_solver = part.choices.linear_solver;
    if (whole.fault.empty()) whole.fault = part.fault;
    whole.outcomes.insert(whole.outcomes.end(), part.outcomes.begin(), part.outcomes.end());
    append_states(part, whole.batch->first_observation(first) * written_rows_);

    if (part.totals().stiff > 0) {
      whole.choices.method = part.choices.method;
      whole.choices.linear_solver = part.choices.linear_solver;
    }
    // A part whose solves have all failed has no derivatives.
    const std::size_t rows = part.by_given.size() / count;
    whole.by_given.resize(std::max(whole.by_given.size(), rows * all));
    for (std::size_t row = 0; row < rows; ++row)
      std::copy_n(&part.by_given[row * count], count, &whole.by_given[row * all + first]);
    whole.by_span.insert(whole.by_span.end(), part.by_span.begin(), part.by_span.end());
    if (whole.by_initial) whole.by_span.resize(first + count);
    if (part.has_failed()) return;
    whole.loss += part.loss;
    if (whole.has_gradient)
      sum_ ? Vectors::combine(1, part.gradient, 1, *sum_) : void(sum_ = std::move(part.gradient));
  }

  std::shared_ptr<ResultData> finish() {
    if (sum_) whole_->set_gradient(std::move(*sum_));
    return whole_;
  }

 private:
  void take_kind(const ResultData& part) {
    whole_->symbols = part.symbols;
    whole_->choices = part.choices;
    whole_->skips_failed = part.skips_failed;
    whole_->has_gradient = part.has_gradient;
    whole_->by_initial = part.by_initial;
    whole_->outcomes.reserve(whole_->batch->count);
  }

  void append_states(const ResultData& part, std::size_t first) {
    const std::size_t size = part.states.size(), all = whole_->batch->observations() * written_rows_;
    if (size == 0) return;
    if (first == 0) {
      whole_->states = uninitialised(all, Precision::f64, Device::cpu());
      whole_->tangents.reserve(part.tangents.size() / size * all);
    }
    std::ranges::copy(part.host_states(), static_cast<double*>(whole_->states.data()) + first);
    whole_->tangents.insert(whole_->tangents.end(), part.tangents.begin(), part.tangents.end());
  }

  std::size_t written_rows_;
  std::shared_ptr<ResultData> whole_ = std::make_shared<ResultData>();
  std::optional<Parameters> sum_;
};

}  // namespace costate::detail
