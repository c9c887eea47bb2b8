#include "solvers/drivers/host/integrator.hpp"
#include "solvers/control/stepping_loop.hpp"
#include "solvers/methods/methods.hpp"

#include <algorithm>
#include <utility>

namespace costate::detail {
namespace {

/// Keeps the given columns of a matrix. `to` may be `from`.
template <class T>
void keep_columns(const T* from, int rows, int columns, const std::vector<int>& kept, T* to) {
  for (int row = 0; row < rows; ++row, from += columns) {
    for (const int column : kept) *to++ = from[column];
  }
}

std::unique_ptr<Stepper> make_stepper(const Stepping& stepping) {
  if (stepping.is_runge_kutta()) return runge_kutta_stepper(*tableau_of(stepping));
  if (stepping.kind == Method::idas) return idas_stepper(stepping);
  return stepping.is_multistep() ? cvodes_stepper(stepping) : odeint_stepper(stepping);
}

/// At one tolerance, bdf is about a digit less accurate than esdirk.
constexpr double bdf_tolerance_share = 0.1;

bool can_step(const LaneControl& control, double t) { return !control.done && control.stop != t; }

}  // namespace

/// The group that `take_round` works on.
template <bool Alone>
struct Integrator::Turn : LaneGroup<Alone> {
  using LaneGroup<Alone>::lanes;

  Turn(Integrator& integrator, Problem& problem, Stepper& stepper)
      : LaneGroup<Alone>(integrator.lanes_), integrator(integrator), problem(problem), stepper(stepper) {}

  void attempt() { stepper.attempt(problem, lanes); }
  void inspect() { problem.cut(lanes); }

  void record() {
    problem.stepped({lanes.count, lanes.jobs.data(), lanes.t.data(), lanes.t_next.data(), lanes.t_end.data(),
                     lanes.accepted.data(), lanes.arriving.data(), lanes.y.data(), lanes.y_next.data(),
                     lanes.terms, lanes.term_count, method});
  }

  void keep_states() {
    if (!Alone) return lanes.copy_where(lanes.accepted, lanes.y_next.data(), lanes.y.data());
    if (lanes.accepted[0] != 0) lanes.y.swap(lanes.y_next);
  }

  void arrive() { integrator.arrive(problem); }

  Integrator& integrator;
  Problem& problem;
  Stepper& stepper;
  const Tableau* method = stepper.tableau();
};

Integrator::Integrator(Stepping stepping, int context_rows)
    : stepping_(std::move(stepping)), context_rows_(context_rows), lanes_(stepping_) {
  tableau_of(stepping_);  // It throws now what it would throw at the first step.
}

Method Integrator::method_of(Problem& problem, int job) const {
  if (stepping_.kind != Method::automatic || !jobs.control[job].outcome.stiff) return stepping_.kind;
  return problem.suits_bdf() && (jobs.bdf.empty() || !jobs.bdf[job].has_stalled) ? Method::bdf
                                                                                 : Method::esdirk;
}

Stepper& Integrator::stepper_for(Method method) {
  std::unique_ptr<Stepper>& stepper = method == stepping_.kind ? stepper_
                                      : method == Method::bdf  ? bdf_stepper_
                                                               : stiff_stepper_;
  if (stepper) return *stepper;
  if (method == stepping_.kind) return *(stepper = make_stepper(stepping_));
  if (method == Method::esdirk) return *(stepper = runge_kutta_stepper(*tableau_of(method)));
  Stepping& tighter = bdf_stepping_.emplace(stepping_);
  tighter.kind = method;
  tighter.rtol *= bdf_tolerance_share;
  return *(stepper = make_stepper(tighter));
}

bool Integrator::has_ended_with_bdf() const {
  return std::ranges::any_of(
      jobs.bdf, [](const BdfWatch& own) { return !own.has_stalled && own.covered + own.earlier > 0; });
}

void Integrator::start(std::span<const Span> spans, const double* y, const double* context) {
  context_ = context;
  jobs.control.clear();
  jobs.t.clear();
  for (const Span span : spans) {
    jobs.control.emplace_back(span, stepping_);
    jobs.t.push_back(span.start);
  }
  jobs.fresh.assign(spans.size(), 1);
  jobs.y.assign(y, y + spans.size() * rows());
  jobs.slope.assign(jobs.y.size(), 0);
  jobs.atol.clear();
  jobs.bdf.clear();
}

void Integrator::repeat_tolerances(AlignedDoubles& matrix, std::size_t columns) const {
  matrix.resize(rows() * columns);
  for (int row = 0; row < rows(); ++row)
    std::fill_n(matrix.data() + row * columns, columns, stepping_.atol[row]);
}

double* Integrator::own_tolerances() {
  repeat_tolerances(jobs.atol, jobs.t.size());
  return jobs.atol.data();
}

void Integrator::visit(Problem& problem) {
  lanes_.jobs.clear();
  for (int job = 0; job < std::ssize(jobs.t); ++job) {
    if (!jobs.control[job].done) lanes_.jobs.push_back(job);
  }
  load();
  std::ranges::fill(lanes_.arriving, 1);
  lanes_.term_count = 0;
  arrive(problem);
  drop([](int /*lane*/) { return true; });
  jobs.first_open = 0;
}

Method Integrator::choose_lanes(Problem& problem) {
  const std::size_t most =
      stepping_.is_runge_kutta() && std::ssize(jobs.t) >= stepping_.fewest_lanes ? stepping_.most_lanes : 1;
  lanes_.jobs.clear();
  for (int job = jobs.first_open; job < std::ssize(jobs.t) && lanes_.jobs.size() < most; ++job) {
    if (can_step(jobs.control[job], jobs.t[job])) lanes_.jobs.push_back(job);
  }
  // Stiff jobs go last, so that they are as many as can be.
  const auto is_stiff = [&](int job) { return jobs.control[job].outcome.stiff; };
  if (!std::ranges::all_of(lanes_.jobs, is_stiff)) std::erase_if(lanes_.jobs, is_stiff);
  const Method method = method_of(problem, lanes_.jobs[0]);
  if (stepping_.kind == Method::automatic)
    std::erase_if(lanes_.jobs, [&](int job) { return method_of(problem, job) != method; });
  lanes_.is_multistep = stepping_.is_multistep() || method == Method::bdf;
  if (lanes_.is_multistep || stepping_.is_odeint()) {
    lanes_.jobs.resize(1);
    jobs.fresh[lanes_.jobs[0]] = 1;
  }
  return method;
}

bool Integrator::run(Problem& problem) {
  while (jobs.first_open < std::ssize(jobs.t)) {
    if (!can_step(jobs.control[jobs.first_open], jobs.t[jobs.first_open])) {
      ++jobs.first_open;
      continue;
    }
    const Method method = choose_lanes(problem);
    Stepper& stepper = stepper_for(method);
    load();
    BdfWatch* watch = nullptr;
    if (method == Method::bdf && stepping_.kind == Method::automatic) {
      jobs.bdf.resize(jobs.t.size());
      watch = &jobs.bdf[lanes_.jobs[0]];
    }
    const bool stiff = lanes_.control[0].outcome.stiff;
    const auto changes = [&](int lane) {
      return lanes_.control[lane].outcome.stiff != stiff || (watch != nullptr && watch->has_stalled);
    };
    const auto goes_on = [&](int lane) {
      return !changes(lane) && can_step(lanes_.control[lane], lanes_.t[lane]);
    };
    while (lanes_.count > 0) {
      bool pauses = false;
      with_lane_count(lanes_, [&](auto alone) {
        Turn<alone> turn(*this, problem, stepper);
        do {
          const double from = lanes_.t[0];
          take_round(turn);
          if (watch != nullptr)
            watch->count(std::abs(lanes_.t[0] - from), std::abs(lanes_.control[0].end - lanes_.t[0]));
          pauses = problem.pauses();
        } while (!pauses && !turn.any([&](const auto& lane) { return !goes_on(lane.index); }));
      });
      drop([&](int lane) {
        if (changes(lane)) lanes_.fresh[lane] = 1;
        return pauses || !goes_on(lane);
      });
      if (pauses) return false;
    }
  }
  return true;
}

void Integrator::load() {
  Lanes& lanes = lanes_;
  lanes.count = static_cast<int>(lanes.jobs.size());
  const auto take = [&](const auto* from, int rows, auto& to) {
    to.resize(static_cast<std::size_t>(rows) * lanes.count);
    keep_columns(from, rows, static_cast<int>(jobs.t.size()), lanes.jobs, to.data());
  };
  take(jobs.control.data(), 1, lanes.control);
  take(jobs.t.data(), 1, lanes.t);
  take(jobs.fresh.data(), 1, lanes.fresh);
  take(jobs.y.data(), lanes.rows, lanes.y);
  take(jobs.slope.data(), lanes.rows, lanes.slope);
  take(context_, context_rows_, lanes.context);
  if (jobs.atol.empty()) {
    repeat_tolerances(lanes.atol, lanes.count);
  } else {
    take(jobs.atol.data(), lanes.rows, lanes.atol);
  }
  lanes.t_next = lanes.t_end = lanes.stage_t = lanes.t;
  lanes.trials.resize(lanes.count);
  lanes.accepted.assign(lanes.count, 0);
  lanes.arriving.assign(lanes.count, 0);
  for (auto* matrix : {&lanes.y_next, &lanes.work, &lanes.base}) matrix->resize(lanes.y.size());
}

void Integrator::store(int lane) {
  const std::size_t job = lanes_.jobs[lane], count = jobs.t.size();
  jobs.control[job] = lanes_.control[lane];
  jobs.t[job] = lanes_.t[lane];
  jobs.fresh[job] = lanes_.fresh[lane];
  for (int row = 0; row < lanes_.rows; ++row) {
    jobs.y[row * count + job] = lanes_.y[row * lanes_.count + lane];
    jobs.slope[row * count + job] = lanes_.slope[row * lanes_.count + lane];
    if (!jobs.atol.empty()) jobs.atol[row * count + job] = lanes_.atol[row * lanes_.count + lane];
  }
}

void Integrator::arrive(Problem& problem) {
  problem.arrive(lanes_);
  for (int lane = 0; lane < lanes_.count; ++lane) {
    if (lanes_.arriving[lane] == 0) continue;
    LaneControl& control = lanes_.control[lane];
    control.leave(lanes_.t[lane], lanes_.settings,
                  [&] { return problem.next_stop(lanes_.jobs[lane], lanes_.t[lane]); });
    control.interior = stepping_.interior(control.origin, control.stop);
  }
}

template <class Leaves>
void Integrator::drop(Leaves leaves) {
  Lanes& lanes = lanes_;
  survivors_.clear();
  for (int lane = 0; lane < lanes.count; ++lane) {
    if (leaves(lane)) {
      store(lane);
    } else {
      survivors_.push_back(lane);
    }
  }
  if (std::ssize(survivors_) == lanes.count) return;
  const auto keep = [&](auto& matrix, int rows) {
    keep_columns(matrix.data(), rows, lanes.count, survivors_, matrix.data());
  };
  keep(lanes.control, 1);
  keep(lanes.jobs, 1);
  keep(lanes.t, 1);
  keep(lanes.fresh, 1);
  keep(lanes.y, lanes.rows);
  keep(lanes.slope, lanes.rows);
  keep(lanes.atol, lanes.rows);
  keep(lanes.context, context_rows_);
  lanes.count = static_cast<int>(survivors_.size());
}

}  // namespace costate::detail
