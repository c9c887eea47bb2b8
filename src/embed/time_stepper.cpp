// Each advance is a solve of its own. What a longer solve would have kept is handed from one to the next.
#include <costate/embed.hpp>
#include <costate/solver.hpp>

#include "solvers/drivers/prepared_model.hpp"
#include "src/base/guest.hpp"
#include "src/embed/arrays.hpp"
#include "src/engine/placement.hpp"
#include "src/model/declarations.hpp"

namespace costate {

using detail::alive;
using detail::BatchData;
using detail::Declarations;

namespace {

/// The parameters that events assign to, in the order of their rows.
std::vector<Expr> assigned_parameters(const Declarations& model) {
  std::vector<Expr> found;
  for (const Declarations::Event& event : model.events) {
    for (const Assignment& assignment : event.assignments) {
      const Expr& target = assignment.target;
      if (detail::node_of(target).op == detail::Op::parameter &&
          std::ranges::count(found, detail::id_of(target), detail::id_of) == 0) {
        found.push_back(target);
      }
    }
  }
  return found;
}

/// The event schedule of one member, without the timed events at `time`.
std::shared_ptr<const detail::EventSchedule> without_events_at(double time,
                                                               const detail::EventSchedule& schedule,
                                                               const detail::EventEquations& events) {
  auto result = std::make_shared<detail::EventSchedule>(schedule);
  std::vector<double>& numbers = result->numbers;
  const std::ptrdiff_t width = std::ssize(events.cue);
  for (auto entry = numbers.begin() + events.input_rows; entry[detail::cue_time] == time;) {
    const bool is_timed = std::ranges::count(events.timed, entry[detail::cue_event],
                                             &detail::EventEquations::Timed::number) > 0;
    entry = is_timed ? numbers.erase(entry, entry + width) : entry + width;
  }
  return result;
}

}  // namespace

std::vector<double> initial_state(const Model& model, const Parameters& parameters) {
  const Solution solution = solve(model, parameters, Batch{0.0}.before({0}));
  return {solution.states().begin(), solution.states().end()};
}

struct TimeStepper::State {
  struct Memory {
    double time = 0;
    bool begun = false;
    double step = 0;
    bool stiff = false;
    std::vector<double> assigned{};
  };

  explicit State(const detail::Placement& placed)
      : assigned(assigned_parameters(Declarations::of(placed.model))) {
    if (placed.options.check) detail::fail("TimeStepper: Options::check is for whole solves; use a Solver");
    if (!placed.options.ensemble.devices.empty())
      detail::fail("a TimeStepper advances one system, so it takes no Options::ensemble; see CellSolver");
    for (const Declarations::State& state : Declarations::of(placed.model).states)
      given.push_back(state.symbol);
    given = detail::joined(given, assigned);
    BatchData symbols;
    for (const Expr& symbol : given) symbols.columns.push_back({symbol, nullptr});
    prepared.emplace(placed.model, symbols, Loss{}, placed.options);
    for (const Expr& symbol : assigned) names.push_back(prepared->system.symbols->find(symbol)->name);
  }

  Batch batch_for(const Parameters& parameters, double to, const ArrayView<double>& y) const {
    std::vector<double> values(y.size);
    for (std::size_t i = 0; i < y.size; ++i) values[i] = y(i);
    values.insert(values.end(), memory.assigned.begin(), memory.assigned.end());
    for (std::size_t i = 0; !memory.begun && i < names.size(); ++i)
      std::ranges::copy(parameters.values(names[i]), std::back_inserter(values));
    Batch batch{to};
    batch.start(memory.time);
    std::span<const double> rest = values;
    for (const Expr& symbol : given) {
      batch.set(symbol, Buffer(rest.first(symbol.size())));
      rest = rest.subspan(symbol.size());
    }
    return batch;
  }

  /// Solves from the prepared model's start, and gives the step control as it ended.
  detail::LaneControl solve() {
    detail::Run& run = prepared->run;
    const detail::System& system = prepared->system;
    if (memory.begun && run.schedule)
      run.schedule = without_events_at(memory.time, *run.schedule, system.events);
    detail::ForwardPass& pass = prepared->pass;
    pass.start(run.task(run.initial.data(), system.rows));
    do {
      if (memory.step > 0) {
        detail::ForwardPass::State resumed = pass.state();
        resumed.jobs.control[0].size = memory.step;
        resumed.jobs.control[0].outcome.stiff = memory.stiff;
        pass.restore(resumed);
      }
      pass.advance();
    } while (pass.revise());
    pass.finish();
    return pass.state().jobs.control[0];
  }

  std::vector<Expr> assigned, given;
  std::vector<std::string> names;  ///< Of the assigned parameters.
  std::optional<detail::PreparedModel> prepared;
  Memory memory;
  std::uintptr_t user = 0;
};

TimeStepper::TimeStepper(const Model& model, double start, const Options& options) {
  const detail::DefaultArithmetic arithmetic;
  state_ = std::make_unique<State>(detail::Placement(model, {}, options, 1));
  restart(start);
}

TimeStepper::TimeStepper(TimeStepper&&) noexcept = default;
TimeStepper& TimeStepper::operator=(TimeStepper&&) noexcept = default;
TimeStepper::~TimeStepper() = default;

double TimeStepper::time() const { return alive(state_).memory.time; }

void TimeStepper::restart(double start) {
  const detail::ObjectCall call(alive(state_).user, "TimeStepper");
  detail::require_finite("TimeStepper: the start", {&start, 1});
  alive(state_).memory = {start};
}

Outcome TimeStepper::advance(const Parameters& parameters, double to, const ArrayView<double>& state) {
  State& own = alive(state_);
  const detail::ObjectCall call(own.user, "TimeStepper");
  detail::PreparedModel& prepared = *own.prepared;
  const detail::System& system = prepared.system;
  const ArrayView<double> y = detail::as_host_cells("advance: the state", state, system.symbols->states, 1);
  detail::require_finite("advance: the time", {&to, 1});
  if (!detail::is_finite_in(y, 0)) return {.status = Status::not_finite, .time = own.memory.time};

  prepared.begin("advance", parameters, BatchData::of(own.batch_for(parameters, to, y)), false);
  const detail::LaneControl control = own.solve();
  const Outcome& outcome = control.outcome;
  if (!outcome.ok()) return outcome;

  const double* rows = prepared.run.outputs.data();
  const double* assigned = rows + system.events.first_input_row + system.events.input_rows;
  own.memory = {outcome.stopped ? outcome.time : to,
                true,
                control.size,
                outcome.stiff,
                {assigned, assigned + detail::rows_of(own.assigned)}};
  for (std::size_t i = 0; i < y.size; ++i) y(i) = rows[i];
  return outcome;
}

}  // namespace costate
