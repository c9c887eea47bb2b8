#include "solvers/drivers/device/pass.hpp"

#include <algorithm>

#include "solvers/control/stepping_loop.hpp"
#include "solvers/drivers/prepared_model.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

using on_gpu::Findings;

/// So many explicit steps on a GPU take about as long as a large system's implicit ones on the host.
constexpr double most_stiff_steps = 20000;

std::size_t bytes_in(const auto& values) { return values.size() * sizeof values[0]; }

}  // namespace

template <class Counts>
void GpuPass::plan_moves(const Counts& counts) {
  if (stepping_lanes_.size() < lanes_.size()) {
    for (const GpuLane& m : lanes_) space_.moves[m.index] = m.move(false);
  }
  for (const GpuLane* m : stepping_lanes_) space_.moves[m->index] = m->move(counts(*m));
}

/// The group that `take_round` and `attempt_step` work on.
struct GpuPass::Turn {
  void each(const auto& visit) const {
    for (GpuLane* m : pass.stepping_lanes_) visit(*m);
  }
  bool any(const auto& test) const {
    return std::ranges::any_of(pass.stepping_lanes_, [&](const GpuLane* m) { return test(*m); });
  }
  const Tableau& method() const { return space.method; }
  static bool is_implicit() { return false; }
  const Timeline& line(const GpuLane& m) const { return pass.task_.timelines[m.index]; }

  void evaluate_fresh_slopes() {
    pass.plan_moves([](const GpuLane& m) { return m.fresh; });
    stages.evaluate({0, 0, {}});
    space.launch(on_gpu::KeepSlopes{{stages.arrays}});
    if (pass.records_) stages.tape.add(GpuTape::Entry::restart, 1);
    if (any([](const GpuLane& m) { return m.control.size == 0; })) measure_start();
  }

  void evaluate_trial() {
    begin_step();
    stages.evaluate({1, 1, {1}});
    measure_start();
  }

  void measure_start() {
    using on_gpu::MeasureStart;
    const std::span<const Findings> found =
        space.find(MeasureStart{{stages.arrays}, stages.measured_planes()});
    each([&](GpuLane& m) {
      m.state_norm = found[m.index].largest[MeasureStart::of_state];
      m.slope_norm = found[m.index].largest[MeasureStart::of_slope];
      m.slope_change = found[m.index].largest[MeasureStart::of_change];
    });
  }

  void begin_step() {
    pass.plan_moves([](const GpuLane& /*lane*/) { return true; });
  }

  void take_explicit_step() {
    using on_gpu::MeasureErrors;
    const std::span<const Findings> found = stages.take_step();
    each([&](GpuLane& m) {
      const auto& [largest, total] = found[m.index];
      m.trial.state_error = largest[MeasureErrors::of_state];
      m.trial.tangent_error = largest[MeasureErrors::of_tangent];
      m.slope.is_finite = largest[MeasureErrors::first_stage_poison] == 0;
      m.runs_away = largest[MeasureErrors::runaway] > 0;
      m.k.sums = {total[0], total[1]};
    });
  }

  bool needs_interpolant(const GpuLane& m) const {
    return (m.next_output < line(m).count && line(m).before(line(m).time(m.next_output), m.t_next)) ||
           pass.crossings_ || pass.system_.features.reads_states;
  }

  void interpolate() {
    if (std::exchange(evaluated, method().stages - 1) == method().stages - 1) return;
    const std::span<const Findings> found = stages.take_extra_stages();
    each([&](GpuLane& m) { m.k.extra.is_finite = found[m.index].largest[0] == 0; });
  }

  void look_for_features() {
    if (pass.features_) pass.features_->shorten(pass.stepping_lanes_, stages.tape.room());
    if (!pass.crossings_) return;
    pass.crossings_->fetch(stages.arrays);
    each([&](GpuLane& m) {
      if (model.fixed || m.trial.share != 1 || !m.runs_away) return;
      pass.attend(m);
      if (pass.crossings_->ends_beyond_crossing(m)) m.trial.share = runaway_share;
    });
  }

  /// FinishStep does both.
  static void keep_last_stages() {}
  static void keep_states() {}

  void attempt() {
    attempt_step(*this);
    each([&](GpuLane& m) {
      if (!std::exchange(m.control.outcome.stiff, false)) return;
      m.control.stiffness = {};
      pass.gave_up_ = pass.gave_up_ || std::abs(m.control.end - m.t) > most_stiff_steps * m.control.size;
    });
  }

  void inspect() {
    each([&](GpuLane& m) {
      if (!m.accepted || m.control.done) return;
      m.near = nearness<double>(m.t_next, m.control.start, m.t_next - m.t);
      if (!pass.crossings_) return;
      pass.attend(m);
      pass.crossings_->cut(m, line(m));
    });
  }

  void record() {
    pass.plan_moves([](const GpuLane& m) { return m.accepted; });
    each([&](GpuLane& m) {
      const Timeline& own = line(m);
      // Without events, nothing happens to an output at a stop.
      const bool takes_end = !m.arriving || !pass.system_.events.any();
      on_gpu::Move& move = space.moves[m.index];
      move.t_next = m.t_next;
      move.first_output = own.first + m.next_output;
      for (int& i = m.next_output;
           m.accepted && i < own.count &&
           (own.before(own.time(i), m.t_end) || (takes_end && own.time(i) == m.t_end));)
        ++i;
      move.end_output = own.first + m.next_output;
    });
    GpuScales& scales = pass.scales_;
    if (scales.any()) scales.watch(pass.stepping_lanes_);
    space.send(stages.tape.room());
    if (scales.any()) scales.find_rounding();
    space.launch(on_gpu::FinishStep{{stages.arrays}, pass.task_.outputs});
    if (scales.any()) scales.follow();
    if (pass.records_ && any([](const GpuLane& m) { return m.accepted; }))
      stages.tape.add(GpuTape::Entry::step, evaluated);
  }

  void arrive() { pass.arrive(); }

  GpuPass& pass;
  GpuSpace& space = pass.space_;
  GpuStages& stages = pass.stages;
  const StepFacts& model = pass.lanes_[0].model;
  int evaluated = space.method.last;  // The last stage of this round.
};

std::size_t GpuPass::State::bytes() const {
  std::size_t sum = bytes_in(lanes) + bytes_in(events.watches);
  for (const Buffer& array : arrays) sum += array.bytes();
  return sum;
}

GpuPass::GpuPass(PreparedModel& prepared, GpuSpace& space, const ForwardPass::Equations& equations,
                 const GpuInputs& inputs, const fused::Function* pullback)
    : stages(space, equations, inputs, pullback),
      space_(space),
      system_(space.system),
      stepping_(equations.stepping),
      records_(pullback != nullptr),
      scales_(space, stages.arrays, inputs.context),
      instants_(prepared, equations.jump, stages.arrays.planes * system_.rows,
                rows_of(equations.rhs.inputs[2])) {
  if (system_.features.any()) features_.emplace(space, stages.arrays, inputs.context, inputs.sizes);
  if (events_.guards > 0) crossings_.emplace(space, events_);
  if (records_) instants_.log = &stages.tape.log;
  events_.differentiates = records_ || stages.arrays.planes > 1;
}

void GpuPass::run(const Task& task) {
  start(task);
  do {
    advance();
  } while (revise());
  finish();
}

void GpuPass::start(const Task& task) {
  task_ = task;
  gave_up_ = false;
  spent_.assign(task.timelines.size(), 0);
  begin(true);
}

void GpuPass::begin(bool first) {
  const StepFacts facts = facts_of(stepping_);
  const StepSettings settings = settings_of(stepping_);
  lanes_.clear();
  for (const Timeline& line : task_.timelines)
    lanes_.push_back(
        {static_cast<int>(lanes_.size()), facts, settings, {line.span, stepping_}, line.span.start});
  stepping_lanes_.clear();
  for (GpuLane& m : lanes_) stepping_lanes_.push_back(&m);
  if (const int row = first_step_row(system_); row >= 0 && !facts.fixed) {
    for (GpuLane& m : lanes_) {
      if (const double size = task_.context[row * lanes_.size() + m.index]; size > 0) m.control.size = size;
    }
  }
  if (task_.schedule != nullptr)
    events_.reset(*task_.schedule, task_.first_member, task_.members, lanes_.size());
  forget();
  stages.start();
  if (scales_.any()) scales_.start(first);
  arrive();
}

bool GpuPass::advance() {
  for (bool has_stepped = false;; has_stepped = true) {
    std::erase_if(stepping_lanes_, [](const GpuLane* m) { return m->control.done; });
    if (stepping_lanes_.empty() || gave_up_) return true;
    if (has_stepped && stages.tape.bytes() >= task_.segment_bytes) return false;
    Turn turn{*this};
    take_round(turn);
  }
}

bool GpuPass::revise() {
  if (!scales_.any() || gave_up_) return false;
  for (const GpuLane& m : lanes_)
    space_.moves[m.index].counts = m.control.outcome.status != Status::max_steps;
  const std::vector<int> wrong = scales_.revise();
  if (std::ranges::none_of(wrong, std::identity())) return false;
  for (const GpuLane& m : lanes_)
    spent_[m.index] += wrong[m.index] != 0 ? m.control.outcome.stats.rhs_evals : 0;
  start_again();
  return true;
}

void GpuPass::finish() {
  reached_.clear();
  for (const GpuLane& m : lanes_) {
    task_.outcomes[m.index] = m.control.outcome;
    task_.outcomes[m.index].stats.rhs_evals += spent_[m.index];
    if (first_step_row(system_) >= 0 && m.control.outcome.ok()) task_.outcomes[m.index].step = m.control.size;
    reached_.push_back(m.next_output);
  }
  if (task_.end_slopes != nullptr) space_.copy(stages.arrays.k, task_.end_slopes, stages.arrays.entries());
}

void GpuPass::fill_unreached(double* outputs, std::size_t width) const {
  for (std::size_t lane = 0; lane < reached_.size(); ++lane) {
    const Timeline& line = task_.timelines[lane];
    for (int i = reached_[lane]; i < line.count; ++i)
      std::fill_n(outputs + (line.first + line.slot(i)) * width, width, NAN);
  }
}

const double* GpuPass::start_slopes() {
  for (const GpuLane& m : lanes_) {
    const auto [start, end] = task_.timelines[m.index].span;
    const Span interior = stepping_.interior(start, stepping_.next_breakpoint(start, end));
    space_.moves[m.index] = {.t = start, .t_next = start, .earliest = interior.start, .latest = interior.end};
  }
  stages.start();
  stages.evaluate({0, 0, {}});
  return stages.arrays.slope(1, 0);
}

std::vector<Numbers> GpuPass::memory() {
  std::vector<Numbers> all = scales_.memory();
  all.push_back(space_.on_device(stages.arrays.y, 2 * stages.arrays.plane_size * stages.arrays.planes));
  return all;
}

GpuPass::State GpuPass::state() {
  space_.wait();
  scales_.take_flags();
  State state{lanes_, scales_.watches, events_.memory, {}};
  for (const Numbers& array : memory())
    copy(array, numbers(state.arrays.emplace_back(uninitialised(array.size, array.precision, array.device))));
  return state;
}

void GpuPass::restore(const State& state) {
  space_.wait();
  scales_.take_flags();
  lanes_ = state.lanes;
  scales_.watches = state.watches;
  events_.memory = state.events;
  auto saved = state.arrays.begin();
  for (const Numbers& array : memory()) copy(numbers(*saved++), array);
  stepping_lanes_.clear();
  for (GpuLane& m : lanes_) stepping_lanes_.push_back(&m);
  forget();
}

std::size_t GpuPass::signature() const {
  std::size_t hash = 0;
  for (const GpuLane& m : lanes_) hash = 31 * hash + std::hash<double>()(m.t);
  return hash;
}

}  // namespace costate::detail
