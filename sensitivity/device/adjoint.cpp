#include "sensitivity/device/adjoint.hpp"

#include <algorithm>
#include <cmath>

#include "sensitivity/common/pullback.hpp"
#include "sensitivity/forward/tangent_pass.hpp"
#include "src/graph/build.hpp"
#include "src/system/computed_weights.hpp"

namespace costate::detail {
namespace {

using Entry = GpuTape::Entry;

/// The probe's tangent of the given state.
std::vector<Expr> given_probe(const PreparedModel& prepared) {
  const System& system = prepared.system;
  const std::vector<double> start = probe_start(system, prepared.options.seed, prepared.options.by_initial);
  std::vector<Expr> tangents;
  auto next = start.begin();
  for (const Expr& size : system.sizes.of_rows) {
    const Expr factors = system.graph->table({next, next + size.size()}, type_of(size));
    tangents.push_back(select(factors == 0, 0, factors * size));
    next += size.size();
  }
  return tangents;
}

}  // namespace

GpuAdjoint::GpuAdjoint(PreparedModel& prepared, GpuSpace& space, GpuMembers& members)
    : prepared_(prepared),
      system_(space.system),
      space_(space),
      members_(members),
      interpolates_(prepared.options.sensitivity == Sensitivity::interpolating),
      pullback_(interpolates_ ? fused::Function() : pullback_of(system_, system_.rhs, true)),
      given_tangent_(space.matrix(system_.rows)),
      initial_tangent_(space.matrix(system_.rows)),
      end_slopes_(prepared.options.by_initial ? space.matrix(system_.rows) : nullptr),
      // An implicit stage's last evaluation is not at its result, so it has nothing to keep.
      pass_(
          prepared, space, equations(),
          {members.initial, members.context, members.sizes, initial_tangent_, members.sizes},
          {interpolates_ ? GpuRecord::pieces : GpuRecord::stages, space.is_implicit ? nullptr : &pullback_}),
      initial_(space.compile(pullback_of(system_, system_.initial, false))),
      faults_(space.device, Device::cpu(), Memory::mapped, space.capacity, Precision::f64) {
  // The cotangent of the first stage follows the costate, so that both are cleared at once.
  const std::size_t plane = pass_.stages.arrays.plane_size;
  arrays_.costate = space.take((1 + (interpolates_ ? 1 : space.method.stages)) * plane);
  arrays_.slopes_bar = arrays_.costate + plane;
  arrays_.bar = space.take(plane);
  arrays_.states = system_.coupled_rows;
  arrays_.faults = static_cast<double*>(faults_.entrance());
  const GpuReversal::Context context{prepared, space, members, pass_, arrays_};
  reversal_ = interpolates_ ? interpolating_reversal(context) : discrete_reversal(context, pullback_);
  if (system_.events.any()) jumps_.emplace(prepared);
  if (!system_.computed_weights.empty()) {
    const ComputedWeightsPullback pullback(system_);
    fused::Function function;
    function.reads(pullback.sums).gradients = pullback.gradients;
    computed_weights_ = &space.compile(std::move(function), 1);
    sums_ = space.take(rows_of(pullback.sums));
  }
  space.want<on_gpu::AddOutputs>();
  if (prepared.options.by_initial) space.want<on_gpu::WeighSlopes>();
}

ForwardPass::Equations GpuAdjoint::equations() {
  const Options& options = prepared_.options;
  if (interpolates_ || !options.probe || options.fixed_step > 0)
    return {prepared_.function(system_.rhs), {}, prepared_.stepping(system_.stepping.atol)};
  Variational probed(prepared_, probe_seeds(system_, options.seed), 1);
  probed.equations.stepping.probes = true;

  members_.want_sizes();
  fused::Function start;
  start.reads({&system_.time, 1}).reads(system_.state).reads(system_.context);
  if (!prepared_.differentiated_rows().empty())
    probe_sizes_ =
        &space_.compile(fused::Function(start).reads({&system_.sizes.end, 1}).writes(given_probe(prepared_)));
  start.reads(std::span(probed.initial.inputs[1]).subspan(system_.state.size())).reads(system_.sizes.leaves);
  probe_ =
      &space_.compile(start.writes(std::span(probed.initial.outputs[0]).subspan(system_.initial.size())));
  return std::move(probed.equations);
}

void GpuAdjoint::forward(std::size_t tape_bytes) {
  const GpuMembers& m = members_;
  const std::size_t lanes = space_.lanes().lanes;
  if (probe_sizes_ != nullptr)
    probe_sizes_->run(lanes, {{m.starts, m.initial, m.context, m.ends, given_tangent_}});
  if (probe_ != nullptr)
    probe_->run(lanes, {{m.starts, m.given, m.context, given_tangent_, m.sizes, initial_tangent_}});
  GpuPass::Task task = members_.task(has_probe() ? rows_of(system_.sizes.leaves) : 0);
  task.end_slopes = end_slopes_;
  checkpoints_.solve(task, TapeBudget(tape_bytes));
  reversal_->after_solve();
}

void GpuAdjoint::backward(const double* cotangents, ResultData& record) {
  const std::span<double> faults(arrays_.faults, record.outcomes.size());
  static_cast<on_gpu::Arrays&>(arrays_) = pass_.stages.arrays;
  arrays_.cotangents = cotangents;
  space_.wait();
  zero(space_.on_device(arrays_.costate, 2 * arrays_.plane_size));
  std::ranges::fill(faults, NAN);

  reversal_->begin(record.outcomes);
  if (jumps_) jumps_->begin(nullptr);
  checkpoints_.backward([&] {
    const std::vector<Entry>& entries = pass_.stages.tape.entries();
    for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) reverse(*entry, record.outcomes);
  });
  reversal_->finish(record.outcomes);
  if (jumps_) jumps_->finish();
  through_initial();
  if (computed_weights_ != nullptr) through_computed_weights();

  space_.wait();
  faults_.deliver(faults.size());
  for (std::size_t lane = 0; lane < faults.size(); ++lane) {
    if (!std::isnan(faults[lane]))
      merge(record.outcomes[lane], {.status = Status::not_finite, .time = faults[lane]}, Pass::backward);
  }
  const std::vector<int> rows = prepared_.differentiated_rows();
  if (!rows.empty()) record.by_given = space_.as_columns(arrays_.bar, system_.rows);
  fail_where_not_finite(rows, prepared_.run.starts, record);
  if (record.by_initial) through_span(record);
}

void GpuAdjoint::reverse(const Entry& entry, std::vector<Outcome>& outcomes) {
  if (!space_.home.refusal.empty()) return;
  if (entry.kind == Entry::jumps) return undo_jumps(entry, outcomes);
  if (entry.kind != Entry::outputs) return reversal_->reverse(entry, outcomes);
  send_moves(space_, entry, outcomes);
  space_.launch(on_gpu::AddOutputs{{arrays_}});
}

void GpuAdjoint::undo_jumps(const Entry& entry, const std::vector<Outcome>& outcomes) {
  costate_.resize(arrays_.entries());
  space_.download(arrays_.costate, costate_);
  for (std::size_t i = entry.end_jump; i-- > entry.first_jump;) {
    const JumpLog::Item& item = pass_.stages.tape.log.items[i];
    if (outcomes[item.job].ok())
      jumps_->undo(item, &costate_[static_cast<std::size_t>(item.job) * system_.rows], 1);
  }
  space_.upload(costate_, arrays_.costate);
}

// It leaves the cotangent of the given state in `bar`.
void GpuAdjoint::through_initial() {
  initial_.begin_gradient();
  initial_.enqueue(arrays_.lanes,
                   {{members_.starts, members_.given, members_.context, arrays_.costate, arrays_.bar}});
  initial_.finish_gradient();
}

void GpuAdjoint::through_computed_weights() {
  for (double* next = sums_; const Expr& weights : system_.computed_weights) {
    const Numbers sum = space_.workspace.gradient_of(node_of(weights), space_.device);
    space_.move(sum, space_.on_device(next, sum.size));
    next += sum.size;
  }
  computed_weights_->begin_gradient();
  computed_weights_->enqueue(1, {{sums_}});
  computed_weights_->finish_gradient();
}

// As Pullback::through_span does. The outputs at either end of a span follow one another.
void GpuAdjoint::through_span(ResultData& record) {
  const std::vector<Timeline>& lines = prepared_.run.timelines;
  const double* start_slopes = pass_.start_slopes();
  for (const bool at_end : {false, true}) {
    for (std::size_t lane = 0; lane < lines.size(); ++lane) {
      const Timeline& line = lines[lane];
      const double time = at_end ? line.span.end : line.span.start;
      const bool moves = !at_end || (line.span.start != time && !record.outcomes[lane].stopped);
      int first = 0, end = 0;
      while (first < line.count && line.time(first) != time) ++first;
      for (end = first; end < line.count && line.time(end) == time;) ++end;
      space_.moves[lane] = {.first_output = static_cast<unsigned>(line.first + first),
                            .end_output = static_cast<unsigned>(line.first + end),
                            .counts = moves && record.outcomes[lane].ok()};
    }
    space_.send();
    const std::span<const on_gpu::Findings> found =
        space_.find(on_gpu::WeighSlopes{{arrays_}, at_end ? end_slopes_ : start_slopes, arrays_.bar});
    for (std::size_t lane = 0; lane < lines.size(); ++lane) {
      const Span span = lines[lane].span;
      Span& ends = record.by_span[lane];
      if (at_end || span.start != span.end || !record.outcomes[lane].stopped)
        *moving_end(lines[lane], at_end ? span.end : span.start, ends) += found[lane].total[0];
      if (!at_end) ends.start -= found[lane].total[1];
      if (!std::isfinite(ends.start + ends.end))
        merge(record.outcomes[lane], {.status = Status::not_finite, .time = span.end}, Pass::backward);
    }
  }
}

}  // namespace costate::detail
