#include "solvers/drivers/device/pass.hpp"

#include <algorithm>

#include "solvers/control/stepping_loop.hpp"
#include "solvers/drivers/device/turn.hpp"
#include "solvers/drivers/prepared_model.hpp"
#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

/// So many explicit steps on a GPU take about as long as a large system's implicit ones there, and on the
/// host.
constexpr double most_stiff_steps = 600, most_stiff_steps_for_host = 20000;

std::size_t bytes_in(const auto& values) { return values.size() * sizeof values[0]; }

GpuEquations on_gpu_of(const System& system, const ForwardPass::Equations& equations, const GpuInputs& inputs,
                       GpuRecord record) {
  const auto beyond = [](const std::vector<Expr>& all, const std::vector<Expr>& first) {
    return std::span(all).subspan(first.size());
  };
  const Signature& rhs = equations.rhs;
  fused::Function function;
  function.reads(rhs.inputs[0])
      .in_frame()
      .reads(system.state)
      .in_frame()
      .reads(system.context)
      .writes(system.rhs);
  function.reads(beyond(rhs.inputs[1], system.state))
      .reads(beyond(rhs.inputs[2], system.context))
      .writes(beyond(rhs.outputs[0], system.rhs));
  if (record.pullback != nullptr) function.keep_for(*record.pullback);
  return {std::move(function),
          equations.stepping,
          inputs.context,
          inputs.seed_context,
          record.kind == GpuRecord::stages,
          record.kind == GpuRecord::pieces};
}

}  // namespace

/// The group that `take_round` and `attempt_step` work on.
struct GpuPass::Turn : GpuTurn {
  const Timeline& line(const GpuLane& m) const { return pass.task_.timelines[m.index]; }
  bool keeps_pieces() const { return pass.records_ == GpuRecord::pieces || pass.task_.trajectory != nullptr; }

  bool needs_interpolant(const GpuLane& m) const {
    return (m.next_output < line(m).count && line(m).before(line(m).time(m.next_output), m.t_next)) ||
           pass.crossings_ || pass.system_.features.reads_states || keeps_pieces();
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

  void attempt() {
    attempt_step(*this);
    if (!iterates()) {
      each([&](GpuLane& m) {
        if (!std::exchange(m.control.outcome.stiff, false)) return;
        m.control.stiffness = {};
        pass.note_stiffness(m);
      });
    } else if (!count_iterations()) {
      space.home.refusal = iterations_fail_on_gpu;
      pass.gave_up_ = true;
    }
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
    plan_moves([](const GpuLane& m) { return m.accepted; });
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
    if (keeps_pieces()) space.launch(on_gpu::KeepPieces{{stages.arrays}, pass.pieces()});
    space.launch(on_gpu::FinishStep{{stages.arrays}, pass.task_.outputs});
    if (scales.any()) scales.follow();
    if (any([](const GpuLane& m) { return m.accepted; })) keep_step();
  }

  void keep_step() {
    if (pass.task_.trajectory != nullptr) pass.extend_trajectory();
    const int planes = 1 + method().terms;
    if (pass.records_ == GpuRecord::pieces)
      space.copy(pass.pieces_.numbers, reinterpret_cast<double*>(stages.tape.room()),
                 pass.pieces_.place(planes));
    if (pass.records_ != GpuRecord::nothing)
      stages.tape.add(GpuTape::Entry::step, pass.records_ == GpuRecord::pieces ? planes : evaluated);
  }

  void arrive() { pass.arrive(); }

  GpuPass& pass;
};

std::size_t GpuPass::State::bytes() const {
  std::size_t sum = bytes_in(lanes) + bytes_in(events.watches);
  for (const Buffer& array : arrays) sum += array.bytes();
  return sum;
}

GpuPass::GpuPass(PreparedModel& prepared, GpuSpace& space, const ForwardPass::Equations& equations,
                 const GpuInputs& inputs, GpuRecord record)
    : stages(space, on_gpu_of(space.system, equations, inputs, record)),
      prepared_(prepared),
      space_(space),
      system_(space.system),
      stepping_(equations.stepping),
      inputs_(inputs),
      records_(record.kind),
      scales_(space, stages.arrays, inputs.context),
      instants_(prepared, equations.jump, stages.arrays.planes * system_.rows,
                rows_of(equations.rhs.inputs[2])) {
  if (system_.features.any()) features_.emplace(space, stages.arrays, inputs.context, inputs.sizes);
  if (events_.guards > 0) crossings_.emplace(space, events_);
  if (records_ != GpuRecord::nothing) instants_.log = &stages.tape.log;
  events_.differentiates = records_ != GpuRecord::nothing || stages.arrays.planes > 1;
}

const on_gpu::Pieces& GpuPass::pieces() {
  if (pieces_.numbers != nullptr) return pieces_;
  const on_gpu::Arrays& arrays = stages.arrays;
  pieces_ = {nullptr, arrays.times_size, arrays.plane_size, arrays.rows};
  pieces_.numbers = space_.take(pieces_.place(1 + space_.method.terms));
  space_.want<on_gpu::KeepPieces>();
  return pieces_;
}

void GpuPass::extend_trajectory() {
  const int terms = space_.method.terms;
  const std::size_t rows = system_.rows;
  states_.resize(pieces_.place(1 + terms));
  space_.download(pieces_.numbers, states_);
  for (const GpuLane* m : stepping_lanes_) {
    if (!m->accepted) continue;
    double* to = task_.trajectory->append_step(m->index, m->t, m->t_end, m->t_next, terms);
    for (int plane = 0; plane <= terms; ++plane)
      to = std::copy_n(&states_[pieces_.place(plane) + m->index * rows], rows, to);
  }
}

void GpuPass::note_stiffness(const GpuLane& lane) {
  const double steps = std::abs(lane.control.end - lane.t) / lane.control.size;
  if (gave_up_ || steps <= most_stiff_steps) return;
  const bool pays = gains_from_implicit_steps(prepared_, lanes_.size());
  if (pays && newton_pattern(prepared_).obstacle.empty()) {
    gave_up_ = space_.home.is_implicit = true;
  } else if (steps > most_stiff_steps_for_host) {
    gave_up_ = true;
    space_.home.refusal =
        pays ? newton_pattern(prepared_).obstacle : "they are stiff, and too few for implicit steps on a GPU";
  }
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
  instants_.trajectory = task.trajectory;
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
  for (GpuLane& m : lanes_) {
    stepping_lanes_.push_back(&m);
    m.control.outcome.stiff = space_.is_implicit && stepping_.kind == Method::automatic;
  }
  if (task_.trajectory != nullptr) task_.trajectory->clear(lanes_.size(), system_.rows, false);
  if (const int row = first_step_row(system_); row >= 0 && !facts.fixed) {
    for (GpuLane& m : lanes_) {
      if (const double size = task_.context[row * lanes_.size() + m.index]; size > 0) m.control.size = size;
    }
  }
  if (task_.schedule != nullptr)
    events_.reset(*task_.schedule, task_.first_member, task_.members, lanes_.size());
  forget();
  start_stages();
  if (scales_.any()) scales_.start(first);
  arrive();
}

void GpuPass::start_stages() {
  const on_gpu::Arrays& arrays = stages.arrays;
  stages.start();
  space_.copy(inputs_.initial, arrays.y, arrays.entries());
  if (arrays.planes > 1) space_.copy(inputs_.initial_tangent, arrays.y + arrays.plane_size, arrays.entries());
}

bool GpuPass::advance() {
  for (bool has_stepped = false;; has_stepped = true) {
    std::erase_if(stepping_lanes_, [](const GpuLane* m) { return m->control.done; });
    if (stepping_lanes_.empty() || gave_up_) return true;
    if (has_stepped && stages.tape.bytes() >= task_.segment_bytes) return false;
    Turn turn{{space_, stages, lanes_, stepping_lanes_, records_ != GpuRecord::nothing}, *this};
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
  task_.trajectory = instants_.trajectory = nullptr;  // Steps that are taken again add nothing to it.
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
  start_stages();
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
