// Cells are the members of a batch, a chunk at a time. Results are gathered first and written at the end, so
// an exception leaves the caller's arrays as they were.
#include <costate/embed.hpp>

#include "solvers/drivers/kernel/task.hpp"
#include "src/base/guest.hpp"
#include "src/embed/arrays.hpp"
#include "src/embed/cell_mover.hpp"
#include "src/engine/engine.hpp"
#include "src/engine/placement.hpp"
#include "src/model/declarations.hpp"
#include "src/system/first_steps.hpp"

namespace costate {

using detail::alive;
using detail::BatchData;
using detail::CellCopy;
using detail::CellMover;
using detail::Cells;
using detail::Declarations;
using detail::fail;
using detail::is_absent;
using detail::Job;
using detail::numbers;
using detail::Numbers;
using detail::ResultData;
using detail::strided;
using detail::Vectors;

namespace {

/// How a call hands its cells to the engine.
struct Chunks {
  /// A GPU wants enough to fill it, and a compiled model divides a batch itself. Otherwise memory grows with
  /// the cells times the nodes of the model.
  Chunks(detail::Engine& engine, Job job, std::size_t cells, std::size_t states) {
    const detail::PreparedModel& prepared = engine.prepared();
    if (engine.plan(job, *BatchData::of(Batch(std::max<std::size_t>(cells, 1), {1.0})))) {
      precision = prepared.options.ensemble.precision;
    } else if (!engine.has_states_on_gpu()) {
      most =
          std::clamp<std::size_t>(most / states, 1, prepared.compilation.most_lanes == INT_MAX ? 1024 : most);
    }
  }

  std::size_t most = std::size_t{1} << 18;
  Precision precision = Precision::f64;
};

/// The array with `size` entries for each of the states' cells, once the caller's work on it has ended.
template <class T>
ArrayView<T> beside(const ArrayView<double>& states, const std::string& what, const ArrayView<T>& view,
                    std::size_t size) {
  if (size > 0 && view.data != nullptr && view.device != states.device)
    fail("{} is on {}, but the states are on {}", what, view.device.name(), states.device.name());
  detail::await(view);
  return detail::as_cells(what, view, size, states.cells);
}

/// Whether the options allow an ensemble, and leave the place open.
bool could_follow_arrays(const Options& options) {
  return options.ensemble.devices.empty() && options.states.is_automatic() &&
         detail::obstacle_to_ensemble(options).empty();
}

/// The size of each member's next step.
detail::StridedCells steps_in(const ResultData& record, CellMover& mover, std::vector<double>& room) {
  using detail::ensemble::MemberOutcome;
  if (record.resident) {
    auto* outcomes = mover.here(numbers(record.resident->outcomes)).as<char>();
    return {outcomes + offsetof(MemberOutcome, step), 0, sizeof(MemberOutcome) / sizeof(float),
            detail::StridedCells::floats};
  }
  room.resize(record.outcomes.size());
  std::ranges::transform(record.outcomes, room.begin(), &Outcome::step);
  return strided(mover.here(numbers(room)), 0, 1);
}

/// How each cell of a call has fared.
class Tally {
 public:
  explicit Tally(std::size_t cells) : status_(cells) {}

  /// Those that have not failed.
  std::vector<long long> sound_cells() const {
    std::vector<long long> cells;
    cells.reserve(status_.size());
    for (long long cell = 0; cell < std::ssize(status_); ++cell) {
      if (status_[cell] == Status::ok) cells.push_back(cell);
    }
    return cells;
  }

  void add(std::size_t cell, const Outcome& outcome) {
    if (outcome.ok() || status_[cell] != Status::ok) return;
    status_[cell] = outcome.status;
    if (report.failed++ > 0 && first_cell_ < cell) return;
    first_cell_ = cell;
    first_ = outcome;
  }

  void add(Cells cells, const ResultData& record) {
    const detail::Totals totals = record.totals();
    for (std::size_t i = 0; totals.failed > 0 && i < cells.size(); ++i)
      add(cells[i], record.fetched().outcomes[i]);
    report.stats += totals.stats;
    report.choices = record.choices;
  }

  CellReport finish(const ArrayView<int>& status, CellMover& mover) {
    if (report.failed > 0) {
      report.failure = fmt::format("{} of {} cells failed; in cell {}, counted from 0, {}", report.failed,
                                   status_.size(), first_cell_, first_.message());
    }
    if (is_absent(status)) return std::move(report);
    std::vector<double> codes(report.ok() ? 1 : status_.size());
    for (std::size_t cell = 0; !report.ok() && cell < codes.size(); ++cell)
      codes[cell] = static_cast<int>(status_[cell]);
    mover.run({strided(mover.here(numbers(codes)), 0, report.ok() ? 0 : 1), strided(status), 1,
               status_.size(), CellCopy::set});
    return std::move(report);
  }

  CellReport report;

 private:
  std::vector<Status> status_;
  std::size_t first_cell_ = 0;
  Outcome first_;
};

}  // namespace

class CellSolver::State {
 public:
  std::uintptr_t user = 0;

  State(const Model& model, std::vector<Expr> constants, Options options)
      : model_(model), options_(std::move(options)), constants_(std::move(constants)) {
    const Declarations& declared = Declarations::of(model);
    if (declared.states.empty()) fail("CellSolver: the model has no states");
    if (options_.check) fail("CellSolver: Options::check is for whole solves; use a Solver");
    if (!declared.events.empty())
      fail("CellSolver: the model has events; apply them in your own loop, or use a TimeStepper");
    for (const Declarations::State& state : declared.states) states_.push_back(state.symbol);
    for (std::size_t i = 0; i < constants_.size(); ++i) {
      const Expr& symbol = constants_[i];
      declared.check_own("CellSolver", symbol);
      if (detail::graph_of(symbol) == nullptr || (declared.parameter_of(detail::node_of(symbol)) == nullptr &&
                                                  declared.feature_of(detail::id_of(symbol)) == nullptr))
        fail("CellSolver: entry {} of the cells' constants is no constant, parameter or feature", i);
      if (std::ranges::count(constants_, detail::id_of(symbol), detail::id_of) > 1)
        fail("CellSolver: entry {} of the cells' constants is listed twice", i);
    }
    options_.by_initial = true;
    options_.dense_output = false;
    prepare(false, 1, Device::cpu());  // For its checks.
    engines_.clear();
  }

  CellReport advance(const Parameters& parameters, double from, double to, const CellArrays& given) {
    const CellArrays arrays = checked("advance", from, to, given);
    const std::size_t count = arrays.states.cells, size = arrays.states.size;
    CellMover& mover = *mover_;
    Tally tally(count);
    const Buffer ends = detail::uninitialised(count * size, Precision::f64, mover.device),
                 sizes(count, Precision::f64, mover.device);
    const detail::StridedCells states = strided(numbers(ends), 1, size),
                               steps = strided(numbers(sizes), 0, 1);
    std::vector<double> room;
    detail::Engine& engine = prepare(false, count, mover.device);
    const Chunks chunks(engine, Job::solve, count, size);
    for_chunks(arrays, {}, from, chunks.most, tally, [&](Cells cells) {
      const std::shared_ptr<const ResultData> record = engine.run(
          {Job::solve, "advance", parameters, batch_of(arrays, cells, from, to, chunks.precision)});
      tally.add(cells, *record);
      mover.scatter(strided(mover.here(numbers(record->states)), 1, size), states, cells, size);
      if (!is_absent(arrays.steps))
        mover.scatter(steps_in(*record, mover, room), steps, cells, 1, CellCopy::set_finite);
    });

    CellReport report = tally.finish(arrays.status, mover);
    mover.select(tally.sound_cells());
    mover.update(states, strided(arrays.states), size);
    if (is_absent(arrays.steps)) return report;
    if (!report.ok())
      mover.run({strided(numbers(zero_), 0, 0), strided(arrays.steps), 1, count, CellCopy::set});
    mover.update(steps, strided(arrays.steps), 1);
    return report;
  }

  CellReport pullback(const Parameters& parameters, double from, double to, const CellArrays& given,
                      ArrayView<double> cotangents, Parameters& gradient, ArrayView<double> by_constants) {
    const CellArrays arrays = checked("pullback", from, to, given);
    const std::size_t count = arrays.states.cells, size = arrays.states.size;
    cotangents = beside(arrays.states, "pullback: the array of cotangents", cotangents, size);
    const bool by_own = !is_absent(by_constants);
    if (by_own)
      by_constants = beside(arrays.states, "pullback: by_constants", by_constants, arrays.constants.size);
    const std::vector<Expr> symbols = by_own ? detail::joined(states_, constants_) : states_;

    CellMover& mover = *mover_;
    detail::Engine& engine = prepare(by_own, count, mover.device);
    const Chunks chunks(engine, Job::pullback, count, size);
    Tally tally(count);
    std::string fault;  // That is no one cell's.
    Parameters sum = Vectors::placed("pullback", gradient, Vectors::layout(parameters));
    const Buffer by_symbols =
        detail::uninitialised(detail::rows_of(symbols) * count, Precision::f64, mover.device);
    const auto from_row = [](Numbers matrix, std::size_t row, std::size_t cells) {
      return strided(matrix.part(row * cells, 0), cells, 1);
    };
    for_chunks(arrays, cotangents, from, chunks.most, tally, [&](Cells cells) {
      const std::shared_ptr<const ResultData> record = engine.run(
          {Job::pullback, "pullback", parameters, batch_of(arrays, cells, from, to, chunks.precision),
           std::make_shared<Buffer>(mover.gather(strided(cotangents), cells, size, chunks.precision))});
      if (!record->fault.empty()) fault = record->fault;
      tally.add(cells, *record);
      if (record->gradient.size() > 0) Vectors::combine(1, record->gradient, 1, sum);
      const Numbers found =
          mover.here(record->resident ? numbers(record->resident->by_given) : numbers(record->by_given));
      if (found.size == 0) return;  // All have failed.
      std::size_t row = 0;
      for (const Expr& symbol : symbols) {
        mover.scatter(from_row(found, record->symbols->find(symbol)->row, cells.size()),
                      from_row(numbers(by_symbols), row, count), cells, symbol.size());
        row += symbol.size();
      }
    });

    for (std::size_t cell = 0; !fault.empty() && cell < count; ++cell)
      tally.add(cell, {.status = Status::not_finite, .pass = Pass::backward, .time = from});
    CellReport report = tally.finish(arrays.status, mover);
    if (!fault.empty()) report.failure = fault;
    if (report.failed == count || (!report.ok() && !options_.skip_failed)) return report;
    mover.select(tally.sound_cells());
    Vectors::assign("pullback", sum, gradient);
    mover.update(from_row(numbers(by_symbols), 0, count), strided(cotangents), size);
    mover.update(from_row(numbers(by_symbols), size, count), strided(by_constants), by_constants.size,
                 CellCopy::add);
    return report;
  }

 private:
  /// The cells' constants are differentiated only where that is asked for.
  detail::Engine& prepare(bool by_constants, std::size_t cells, Device arrays) {
    Options options = options_;
    const bool follows = !arrays.is_cpu() && could_follow_arrays(options);
    if (follows) options.ensemble.devices = {options.states = arrays};
    std::unique_ptr<detail::Engine>& engine = engines_[{by_constants, follows ? arrays.index() : -1}];
    if (engine) return *engine;
    Model model = model_;
    const Declarations& declared = Declarations::of(model_);
    for (const Expr& symbol : constants_) {
      if (const Declarations::Parameter* parameter = declared.parameter_of(detail::node_of(symbol))) {
        model.freeze(parameter->name, !by_constants);
      } else if (by_constants) {
        fail("pullback: '{}' is a feature, which has no gradient; declare it as a constant or a parameter",
             declared.feature_of(detail::id_of(symbol))->name);
      }
    }
    BatchData symbols;
    for (const Expr& symbol :
         detail::joined(states_, detail::joined(constants_, {detail::first_step_symbol()})))
      symbols.columns.push_back({symbol, nullptr});
    const detail::Placement placed(model, {}, options, std::max<std::size_t>(cells, 1));
    engine = std::make_unique<detail::Engine>(placed.model, symbols, Loss{}, placed.options);
    engine->device_reason = placed.reason;
    return *engine;
  }

  /// It also readies the mover for their device.
  CellArrays checked(std::string_view where, double from, double to, CellArrays arrays) {
    if (!std::isfinite(to - from)) fail("{}: the times are {} and {}, but must be finite", where, from, to);
    const auto named = [&](std::string_view what) { return fmt::format("{}: the array of {}", where, what); };
    const ArrayView<double>& states = arrays.states =
        detail::as_cells(named("states"), arrays.states, detail::rows_of(states_));
    arrays.constants = beside(states, named("constants"), arrays.constants, detail::rows_of(constants_));
    if (!is_absent(arrays.status)) arrays.status = beside(states, named("statuses"), arrays.status, 1);
    if (!is_absent(arrays.steps)) arrays.steps = beside(states, named("steps"), arrays.steps, 1);
    detail::await(states);
    if (!mover_ || mover_->device != states.device) {
      zero_ = Buffer(1, Precision::f64, states.device);
      mover_.emplace(states.device);
    }
    if (const std::vector<long long> bad = mover_->find(arrays.steps, CellCopy::flag_no_size); !bad.empty()) {
      fail("{}: the step size of cell {} is {}; give 0, or what advance left there", where, bad[0],
           mover_->gather(strided(arrays.steps), {bad.data(), 1}, 1, Precision::f64).values()[0]);
    }
    return arrays;
  }

  /// Calls `body` for the cells whose numbers are finite, and fails the others.
  template <class Body>
  void for_chunks(const CellArrays& arrays, const ArrayView<double>& cotangents, double from,
                  std::size_t most, Tally& tally, Body body) {
    const auto fail_not_finite = [&](const ArrayView<const double>& view, Pass pass) {
      for (const long long cell : mover_->find(view, CellCopy::flag_not_finite))
        tally.add(cell, {.status = Status::not_finite, .pass = pass, .time = from});
    };
    fail_not_finite(arrays.states, Pass::forward);
    fail_not_finite(arrays.constants, Pass::forward);
    fail_not_finite(cotangents, Pass::backward);
    const std::vector<long long> cells = tally.sound_cells();
    const std::size_t chunk = detail::even_chunk(cells.size(), most);
    for (std::size_t first = 0; first < cells.size(); first += chunk)
      body(Cells(cells).subspan(first, std::min(chunk, cells.size() - first)));
  }

  std::shared_ptr<const BatchData> batch_of(const CellArrays& arrays, Cells cells, double from, double to,
                                            Precision precision) {
    auto batch = std::make_shared<BatchData>(*BatchData::of(Batch(cells.size(), {to}).start(from)));
    const auto add = [&](const std::vector<Expr>& symbols, const ArrayView<const double>& view) {
      std::size_t first = 0;
      for (const Expr& symbol : symbols) {
        batch->columns.push_back({symbol, std::make_shared<Buffer>(mover_->gather(
                                              strided(view, first), cells, symbol.size(), precision))});
        first += symbol.size();
      }
    };
    add(states_, arrays.states);
    add(constants_, arrays.constants);
    add({detail::first_step_symbol()},
        is_absent(arrays.steps) ? ArrayView<const double>(static_cast<const double*>(zero_.data()), 1)
                                : ArrayView<const double>(arrays.steps));
    return batch;
  }

  Model model_;
  Options options_;
  std::vector<Expr> states_, constants_;
  std::map<std::pair<bool, int>, std::unique_ptr<detail::Engine>> engines_;  // See `prepare`.
  std::optional<CellMover> mover_;
  Buffer zero_;  // On its device.
};

CellSolver::CellSolver(const Model& model, std::vector<Expr> constants, Options options) {
  const detail::DefaultArithmetic arithmetic;
  state_ = std::make_unique<State>(model, std::move(constants), std::move(options));
}

CellSolver::CellSolver(CellSolver&&) noexcept = default;
CellSolver& CellSolver::operator=(CellSolver&&) noexcept = default;
CellSolver::~CellSolver() = default;

CellReport CellSolver::advance(const Parameters& parameters, double from, double to,
                               const CellArrays& cells) {
  const detail::ObjectCall call(alive(state_).user, "CellSolver");
  return alive(state_).advance(parameters, from, to, cells);
}

CellReport CellSolver::pullback(const Parameters& parameters, double from, double to,
                                const CellArrays& before, const ArrayView<double>& cotangents,
                                Parameters& gradient, const ArrayView<double>& by_constants) {
  const detail::ObjectCall call(alive(state_).user, "CellSolver");
  return alive(state_).pullback(parameters, from, to, before, cotangents, gradient, by_constants);
}

}  // namespace costate
