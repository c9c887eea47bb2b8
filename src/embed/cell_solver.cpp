// Cells are the members of a batch, a chunk at a time. Results are gathered first and written at the end, so
// an exception leaves the caller's arrays as they were.
#include <costate/embed.hpp>

#include "src/base/guest.hpp"
#include "src/embed/arrays.hpp"
#include "src/engine/engine.hpp"
#include "src/engine/placement.hpp"
#include "src/model/declarations.hpp"
#include "src/system/first_steps.hpp"

namespace costate {

using detail::alive;
using detail::as_host_cells;
using detail::BatchData;
using detail::Declarations;
using detail::fail;
using detail::is_absent;
using detail::Job;
using detail::ResultData;
using detail::Vectors;

namespace {

using Cells = std::span<const std::size_t>;

/// Entries `first` onward of some cells, cell after cell.
Buffer gathered(const ArrayView<const double>& view, Cells cells, std::size_t first, std::size_t count) {
  Buffer buffer(cells.size() * count);
  for (std::size_t i = 0; i < cells.size(); ++i) {
    for (std::size_t entry = 0; entry < count; ++entry)
      static_cast<double*>(buffer.data())[i * count + entry] = view(first + entry, cells[i]);
  }
  return buffer;
}

/// A GPU wants enough to fill it, and a compiled model divides a batch itself. Otherwise memory grows with
/// the cells times the nodes of the model.
std::size_t most_cells(detail::Engine& engine, Job job, std::size_t cells, std::size_t states) {
  constexpr std::size_t many = std::size_t{1} << 18;
  if (engine.plan(job, *BatchData::of(Batch(std::max<std::size_t>(cells, 1), {1.0})))) return many;
  return std::clamp<std::size_t>(many / states, 1,
                                 engine.prepared().compilation.most_lanes == INT_MAX ? 1024 : many);
}

/// How each cell of a call has fared.
class Tally {
 public:
  explicit Tally(std::size_t cells) : status_(cells) {}

  bool ok(std::size_t cell) const { return status_[cell] == Status::ok; }

  void add(std::size_t cell, const Outcome& outcome) {
    if (outcome.ok()) return;
    status_[cell] = outcome.status;
    if (report.failed++ > 0 && first_cell_ < cell) return;
    first_cell_ = cell;
    first_ = outcome;
  }

  void add(Cells cells, const ResultData& record) {
    for (std::size_t i = 0; i < cells.size(); ++i) add(cells[i], record.fetched().outcomes[i]);
    report.stats += record.totals().stats;
    report.choices = record.choices;
  }

  CellReport finish(const ArrayView<int>& status) {
    if (report.failed > 0) {
      report.failure = fmt::format("{} of {} cells failed; in cell {}, counted from 0, {}", report.failed,
                                   status_.size(), first_cell_, first_.message());
    }
    for (std::size_t cell = 0; !is_absent(status) && cell < status_.size(); ++cell)
      status(0, cell) = static_cast<int>(status_[cell]);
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
    prepare(false, 1);  // For its checks.
    engine_[0] = nullptr;
  }

  CellReport advance(const Parameters& parameters, double from, double to, const CellArrays& given) {
    const CellArrays arrays = checked("advance", from, to, given);
    const std::size_t count = arrays.states.cells, size = arrays.states.size;
    Tally tally(count);
    std::vector<double> states(count * size), steps(count);
    detail::Engine& engine = prepare(false, count);
    for_chunks(arrays, {}, from, most_cells(engine, Job::solve, count, size), tally, [&](Cells cells) {
      const std::shared_ptr<const ResultData> record =
          engine.run({Job::solve, "advance", parameters, batch_of(arrays, cells, from, to)});
      tally.add(cells, *record);
      const std::span<const double> ends = record->host_states();
      for (std::size_t i = 0; i < cells.size(); ++i) {
        std::copy_n(&ends[i * size], size, &states[cells[i] * size]);
        steps[cells[i]] = record->outcomes[i].step;
      }
    });

    CellReport report = tally.finish(arrays.status);
    for (std::size_t cell = 0; cell < count; ++cell) {
      for (std::size_t i = 0; tally.ok(cell) && i < size; ++i)
        arrays.states(i, cell) = states[cell * size + i];
      if (!is_absent(arrays.steps))
        arrays.steps(0, cell) = tally.ok(cell) && std::isfinite(steps[cell]) ? steps[cell] : 0;
    }
    return report;
  }

  CellReport pullback(const Parameters& parameters, double from, double to, const CellArrays& given,
                      ArrayView<double> cotangents, Parameters& gradient, ArrayView<double> by_constants) {
    const CellArrays arrays = checked("pullback", from, to, given);
    const std::size_t count = arrays.states.cells, size = arrays.states.size;
    cotangents = as_host_cells("pullback: the array of cotangents", cotangents, size, count);
    const bool by_own = !is_absent(by_constants);
    if (by_own)
      by_constants = as_host_cells("pullback: by_constants", by_constants, arrays.constants.size, count);
    const std::vector<Expr> symbols = by_own ? detail::joined(states_, constants_) : states_;

    detail::Engine& engine = prepare(by_own, count);
    Tally tally(count);
    std::string fault;  // That is no one cell's.
    Parameters sum = Vectors::placed("pullback", gradient, Vectors::layout(parameters));
    std::vector<double> by_symbols(detail::rows_of(symbols) * count);  // Entry after entry.
    for_chunks(arrays, cotangents, from, most_cells(engine, Job::pullback, count, size), tally,
               [&](Cells cells) {
                 const std::shared_ptr<const ResultData> record =
                     engine.run({Job::pullback, "pullback", parameters, batch_of(arrays, cells, from, to),
                                 std::make_shared<Buffer>(gathered(cotangents, cells, 0, size))});
                 if (!record->fault.empty()) fault = record->fault;
                 tally.add(cells, *record);
                 if (record->gradient.size() > 0) Vectors::combine(1, record->gradient, 1, sum);
                 if (record->by_given.empty()) return;  // All have failed.
                 std::size_t row = 0;
                 for (const Expr& symbol : symbols) {
                   const double* found = &record->by_given[record->symbols->find(symbol)->row * cells.size()];
                   for (const std::size_t last = row + symbol.size(); row < last; ++row) {
                     for (const std::size_t cell : cells) by_symbols[row * count + cell] = *found++;
                   }
                 }
               });

    for (std::size_t cell = 0; !fault.empty() && cell < count; ++cell) {
      if (tally.ok(cell))
        tally.add(cell, {.status = Status::not_finite, .pass = Pass::backward, .time = from});
    }
    CellReport report = tally.finish(arrays.status);
    if (!fault.empty()) report.failure = fault;
    if (report.failed == count || (!report.ok() && !options_.skip_failed)) return report;
    Vectors::assign("pullback", sum, gradient);
    for (std::size_t cell = 0; cell < count; ++cell) {
      if (!tally.ok(cell)) continue;
      for (std::size_t i = 0; i < size; ++i) cotangents(i, cell) = by_symbols[i * count + cell];
      for (std::size_t i = 0; i < by_constants.size; ++i)
        by_constants(i, cell) += by_symbols[(size + i) * count + cell];
    }
    return report;
  }

 private:
  /// The cells' constants are differentiated only where that is asked for.
  detail::Engine& prepare(bool by_constants, std::size_t cells) {
    std::unique_ptr<detail::Engine>& engine = engine_.at(by_constants ? 1 : 0);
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
    const detail::Placement placed(model, {}, options_, std::max<std::size_t>(cells, 1));
    engine = std::make_unique<detail::Engine>(placed.model, symbols, Loss{}, placed.options);
    engine->device_reason = placed.reason;
    return *engine;
  }

  CellArrays checked(std::string_view where, double from, double to, CellArrays arrays) const {
    if (!std::isfinite(to - from)) fail("{}: the times are {} and {}, but must be finite", where, from, to);
    const auto named = [&](std::string_view what) { return fmt::format("{}: the array of {}", where, what); };
    arrays.states = as_host_cells(named("states"), arrays.states, detail::rows_of(states_));
    const std::size_t cells = arrays.states.cells;
    arrays.constants =
        as_host_cells(named("constants"), arrays.constants, detail::rows_of(constants_), cells);
    if (!is_absent(arrays.status)) arrays.status = as_host_cells(named("statuses"), arrays.status, 1, cells);
    if (is_absent(arrays.steps)) return arrays;
    arrays.steps = as_host_cells(named("steps"), arrays.steps, 1, cells);
    for (std::size_t cell = 0; cell < cells; ++cell) {
      if (const double step = arrays.steps(0, cell); !(step >= 0 && std::isfinite(step)))
        fail("{}: the step size of cell {} is {}; give 0, or what advance left there", where, cell, step);
    }
    return arrays;
  }

  /// Calls `body` for the cells whose numbers are finite, and fails the others.
  template <class Body>
  void for_chunks(const CellArrays& arrays, const ArrayView<double>& cotangents, double from,
                  std::size_t most, Tally& tally, Body body) const {
    std::vector<std::size_t> cells;
    for (std::size_t cell = 0; cell < arrays.states.cells; ++cell) {
      if (!detail::is_finite_in(arrays.states, cell) || !detail::is_finite_in(arrays.constants, cell)) {
        tally.add(cell, {.status = Status::not_finite, .time = from});
      } else if (!detail::is_finite_in(cotangents, cell)) {
        tally.add(cell, {.status = Status::not_finite, .pass = Pass::backward, .time = from});
      } else {
        cells.push_back(cell);
      }
    }
    const std::size_t chunk = detail::even_chunk(cells.size(), most);
    for (std::size_t first = 0; first < cells.size(); first += chunk)
      body(Cells(cells).subspan(first, std::min(chunk, cells.size() - first)));
  }

  std::shared_ptr<const BatchData> batch_of(const CellArrays& arrays, Cells cells, double from,
                                            double to) const {
    auto batch = std::make_shared<BatchData>(*BatchData::of(Batch(cells.size(), {to}).start(from)));
    const auto add = [&](const std::vector<Expr>& symbols, const ArrayView<const double>& view) {
      std::size_t first = 0;
      for (const Expr& symbol : symbols) {
        const std::size_t size = symbol.size();
        batch->columns.push_back({symbol, std::make_shared<Buffer>(gathered(view, cells, first, size))});
        first += size;
      }
    };
    add(states_, arrays.states);
    add(constants_, arrays.constants);
    static constexpr double none = 0;
    add({detail::first_step_symbol()},
        is_absent(arrays.steps) ? ArrayView<const double>(&none, 1) : ArrayView<const double>(arrays.steps));
    return batch;
  }

  Model model_;
  Options options_;
  std::vector<Expr> states_, constants_;
  std::array<std::unique_ptr<detail::Engine>, 2> engine_;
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
