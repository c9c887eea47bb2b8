#include "sensitivity/common/pullback.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "src/base/fail.hpp"
#include "src/device/transfer.hpp"
#include "src/graph/derivatives.hpp"
#include "src/system/computed_weights.hpp"

namespace costate::detail {
namespace {

std::unique_ptr<Mode> make_mode(PreparedModel& prepared) {
  switch (prepared.sensitivity) {
    case Sensitivity::forward: return forward_mode(prepared);
    case Sensitivity::interpolating: return interpolating_adjoint(prepared);
    case Sensitivity::discrete: return discrete_adjoint(prepared);
    default: fail("{} is not a sensitivity mode", static_cast<int>(prepared.sensitivity));
  }
}

Signature initial_pullback(const System& system) {
  const std::vector<Expr> bar = system.like_state();
  return {.inputs = {{system.time}, system.state, system.context, bar},
          .outputs = {vjp(system.initial, system.state, bar)},
          .gradients = system.parameter_cotangents(system.initial, bar)};
}

Signature signature_of(const ComputedWeightsPullback& pullback) {
  return {.inputs = {pullback.sums}, .gradients = pullback.gradients};
}

}  // namespace

Pullback::Pullback(PreparedModel& prepared)
    : prepared_(prepared),
      initial_(*prepared.system.graph, initial_pullback(prepared.system), prepared.workspace),
      computed_weights_(*prepared.system.graph, signature_of(ComputedWeightsPullback(prepared.system)),
                        prepared.workspace) {}

void Pullback::forward(const LoadedBatch& loaded, MemberRange members, const Parameters& like) {
  std::unique_ptr<Mode>& mode = modes_[prepared_.sensitivity];
  if (!mode) mode = make_mode(prepared_);
  mode_ = mode.get();
  prepared_.begin(loaded, members,
                  prepared_.options.dense_output || prepared_.sensitivity == Sensitivity::interpolating);
  layout_ = Vectors::layout(like);
  mode_->forward();
}

std::shared_ptr<ResultData> gradient_record(const PreparedModel& prepared,
                                            const std::function<void(ResultData&)>& pass) {
  const Options& options = prepared.options;
  std::shared_ptr<ResultData> record = prepared.report();
  record->has_gradient = true;
  record->by_initial = options.by_initial;
  record->skips_failed = options.skip_failed;
  for (std::size_t failed = record->totals().failed; failed < record->outcomes.size();) {
    record->by_span.assign(options.by_initial ? record->outcomes.size() : 0, {});
    pass(*record);
    const std::size_t before = std::exchange(failed, record->totals().failed);
    if (failed == before || !options.skip_failed) break;
  }
  return record;
}

void fail_where_not_finite(std::span<const int> rows, std::span<const double> starts, ResultData& record) {
  for (const int row : rows) {
    for (std::size_t member = 0; member < starts.size(); ++member) {
      if (!std::isfinite(record.by_given[row * starts.size() + member]))
        merge(record.outcomes[member], {.status = Status::not_finite, .time = starts[member]},
              Pass::backward);
    }
  }
}

std::shared_ptr<ResultData> Pullback::backward(const Seed& seed) {
  Workspace& workspace = prepared_.workspace;
  std::shared_ptr<ResultData> record = gradient_record(prepared_, [&](ResultData& sums) {
    workspace.wait();
    workspace.zero_gradient();
    costate_.assign(prepared_.run.initial.size(), 0);
    const double* cotangents = seed(sums);
    mode_->backward(cotangents, sums.outcomes, costate_.data());
    through_initial(sums);
    through_computed_weights();
    if (sums.by_initial) through_span(cotangents, sums);
  });
  record->choices.probe = mode_->has_probe();
  workspace.wait();
  prepared_.describe_method(*record);
  record->set_gradient(Vectors::placed("pullback", workspace.gradient(), layout_));
  return record;
}

void Pullback::through_computed_weights() {
  const std::vector<Expr>& all = prepared_.system.computed_weights;
  if (all.empty() || prepared_.sensitivity == Sensitivity::forward) return;
  Workspace& workspace = prepared_.workspace;
  workspace.wait();
  sums_.resize(rows_of(all));
  for (std::size_t first = 0; const Expr& weights : all) {
    const Numbers sum = workspace.gradient_of(node_of(weights), device_of(type_of(weights).place));
    copy(sum, numbers(sums_).part(first, sum.size));
    first += sum.size;
  }
  computed_weights_.discard_gradient();
  computed_weights_.run(1, {sums_.data()}, {});
  computed_weights_.finish_gradient();
}

void Pullback::through_initial(ResultData& record) {
  const Run& run = prepared_.run;
  const std::size_t members = run.members();
  at_start_.assign(costate_.size(), 0);
  for (std::size_t member = 0; !mode_->includes_initial() && member < members; ++member) {
    for (std::size_t i = member; record.outcomes[member].ok() && i < costate_.size(); i += members)
      at_start_[i] = costate_[i];
  }

  record.by_given.resize(costate_.size());
  initial_.discard_gradient();
  initial_.run(run.members(), {run.starts.data(), run.given.data(), run.context.data(), at_start_.data()},
               {record.by_given.data()});
  initial_.finish_gradient();

  const std::vector<int> rows = prepared_.differentiated_rows();
  for (const int row : rows) {
    for (std::size_t i = row * members; mode_->includes_initial() && i < (row + 1) * members; ++i)
      record.by_given[i] += costate_[i];
  }
  fail_where_not_finite(rows, run.starts, record);
}

// Starting later is like starting from y0 - f(t0) dt, and an output that moves changes by f dt.
void Pullback::through_span(const double* cotangents, ResultData& record) {
  const Run& run = prepared_.run;
  const std::size_t members = run.members(), rows = prepared_.system.rows;
  const std::vector<double> first = prepared_.start_slopes(), &last = run.end_slopes;
  for (std::size_t member = 0; member < members; ++member) {
    const Timeline& line = run.timelines[member];
    if (!record.outcomes[member].ok()) continue;
    Span& ends = record.by_span[member];
    for (std::size_t i = member; i < first.size(); i += members)
      ends.start -= op::scale(first[i], record.by_given[i]);
    for (int slot = 0; slot < line.count; ++slot) {
      double* end = moving_end(line, line.times[slot], ends);
      const std::vector<double>& slope = end == &ends.end ? last : first;
      for (std::size_t row = 0; end != nullptr && row < rows; ++row) {
        *end += op::scale(cotangents[(line.first + slot) * rows + row], slope[row * members + member]);
      }
    }
    if (!std::isfinite(ends.start + ends.end))
      merge(record.outcomes[member], {.status = Status::not_finite, .time = line.span.end}, Pass::backward);
  }
}

}  // namespace costate::detail
