// The members that the host is stepping, side by side. Each is a lane: a column of matrices that have a row
// for each entry of the state. So the right-hand side sees all as one matrix, and its loops vectorise across
// them.
//
// `Lane` and `LaneGroup` are the member and the group of solvers/equations.hpp.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "solvers/control/step_control.hpp"
#include "solvers/drivers/host/problem.hpp"
#include "solvers/methods/methods.hpp"
#include "src/base/isa.hpp"
#include "src/system/stepping.hpp"

namespace costate::detail {

struct LaneControl : StepControl<Outcome> {
  LaneControl() = default;
  LaneControl(Span span, const Stepping& stepping) {
    start = reviewed = span.start;
    end = span.end;
    size = stepping.step > 0 ? stepping.step : stepping.first_step;
    limit = stepping.max_steps;
  }

  double inside(double t) const { return std::min(std::max(t, interior.start), interior.end); }

  /// A rough Newton matrix is given up for good once the iteration fails in more than about one step in five.
  bool needs_whole_matrix() const { return strain >= 12; }
  void count_iteration(bool has_converged) {
    if (!needs_whole_matrix()) strain = has_converged ? std::max(strain - 1, 0) : strain + 4;
  }

  int strain = 0;
  Span interior{};  ///< The times at which the right-hand side may be evaluated, lowest first.
  double horizon =
      NAN;  ///< For other libraries' steppers: if a feature lies ahead, where the next steps must end.
};

/// One lane's entries of a matrix. If the lane is `Alone` they are neighbours, which the compiler can use.
template <class T, bool Alone>
struct Column {
  T* data;
  std::ptrdiff_t stride;

  T& operator[](int row) const { return data[Alone ? row : row * stride]; }
  Column operator+(int lanes) const { return {data + lanes, stride}; }
};

/// The same in each of several matrices.
template <class T, bool Alone>
struct LaneColumns {
  Rows<T> matrices;
  std::ptrdiff_t stride;

  Column<T, Alone> operator[](int index) const { return {matrices[index], stride}; }
  LaneColumns operator+(int lanes) const { return {{matrices.data + lanes, matrices.stride}, stride}; }
};

template <bool Alone = false>
struct Lane {
  using T = double;
  using Rough = double;

  double inside(double time) const { return control.inside(time); }

  /// The lane that lies so many further on.
  COSTATE_PORTABLE Lane next(int by) const {
    return {index + by,      (&job)[by],    model,        settings,          (&control)[by], (&trial)[by],
            (&t)[by],        (&t_next)[by], (&t_end)[by], (&stage_time)[by], (&fresh)[by],   (&accepted)[by],
            (&arriving)[by], y + by,        slope + by,   y_next + by,       atol + by,      work + by,
            base + by,       k + by,        terms + by,   term_count};
  }

  int index;
  const int& job;
  const StepFacts model;
  const StepSettings& settings;
  LaneControl& control;
  Trial<double>& trial;
  double &t, &t_next, &t_end, &stage_time;
  char &fresh, &accepted, &arriving;
  Column<double, Alone> y, slope, y_next, atol, work, base;
  LaneColumns<double, Alone> k;
  LaneColumns<const double, Alone> terms;
  const int& term_count;
};

COSTATE_PORTABLE void blend(const char* marks, int lanes, int rows, const double* from,
                            double* __restrict to) {
  for (int row = 0; row < rows; ++row, from += lanes, to += lanes) {
    for (int lane = 0; lane < lanes; ++lane) {
      // On the bits, since a choice would become a masked store, which is slow on some processors.
      const std::uint64_t marked = marks[lane] != 0 ? ~std::uint64_t{0} : 0;
      to[lane] = std::bit_cast<double>((std::bit_cast<std::uint64_t>(from[lane]) & marked) |
                                       (std::bit_cast<std::uint64_t>(to[lane]) & ~marked));
    }
  }
}

struct Lanes {
  explicit Lanes(const Stepping& stepping)
      : model(facts_of(stepping)),
        settings(settings_of(stepping)),
        rows(model.width),
        is_algebraic(stepping.is_implicit() || model.detects_stiffness ? rows : 0) {
    const int tangents = stepping.tangent_rows / model.rows;
    for (const int row : stepping.algebraic_rows) {
      is_algebraic[row] = 1;
      std::fill_n(is_algebraic.begin() + model.rows + std::ptrdiff_t{row} * tangents, tangents, 1);
    }
  }

  int entries() const { return rows * count; }

  template <bool Alone = false>
  COSTATE_PORTABLE Lane<Alone> at(int lane) {
    const auto column = [&](AlignedDoubles& matrix) { return Column<double, Alone>{matrix.data(), count}; };
    const Lane<Alone> first{0,
                            jobs[0],
                            model,
                            settings,
                            control[0],
                            trials[0],
                            t[0],
                            t_next[0],
                            t_end[0],
                            stage_t[0],
                            fresh[0],
                            accepted[0],
                            arriving[0],
                            column(y),
                            column(slope),
                            column(y_next),
                            column(atol),
                            column(work),
                            column(base),
                            {k, count},
                            {terms, count},
                            term_count};
    return first.next(lane);
  }

  /// Copies the columns of the marked lanes.
  void copy_where(const std::vector<char>& marked, const double* from, double* to) const {
    if (count > 1) return Versions<blend>::best()(marked.data(), count, rows, from, to);
    if (marked[0] != 0) std::copy_n(from, rows, to);
  }

  /// Ends a lane with a failure.
  void fail(int lane, Status status) { control[lane].fail(status, t[lane], t_next[lane] - t[lane]); }

  const StepFacts model;
  const StepSettings settings;
  const int rows;
  std::vector<char> is_algebraic;  ///< For each row, if the method can be implicit.
  int count = 0;

  // One for each lane.
  std::vector<int> jobs;
  std::vector<LaneControl> control;
  std::vector<Trial<double>> trials;
  std::vector<double> t, t_next, t_end, stage_t;
  std::vector<char> fresh, accepted, arriving;

  // Matrices. `slope` is the stepper's own: whatever it leaves there stays with the lane.
  AlignedDoubles y, y_next, slope, context, atol, work, base;

  // The stages and the interpolant of the last round, in the stepper's memory. There are no terms if no lane
  // has asked for them.
  Rows<double> k;
  Rows<const double> terms;
  int term_count = 0;
  bool is_multistep = false;  ///< The method that steps them.
};

template <bool Alone>
struct LaneGroup {
  explicit LaneGroup(Lanes& lanes) : lanes(lanes), model(lanes.model) {}

  int count() const { return Alone ? 1 : lanes.count; }

  template <class Visit>
  COSTATE_PORTABLE void each(const Visit& visit) const {
    const Lane<Alone> first = lanes.at<Alone>(0);  // A copy, which no store in the loop can change.
    for (int index = 0, end = count(); index < end; ++index) {
      Lane<Alone> lane = first.next(index);
      visit(lane);
    }
  }

  template <class Test>
  COSTATE_PORTABLE bool any(const Test& test) const {
    const Lane<Alone> first = lanes.at<Alone>(0);
    for (int index = 0, end = count(); index < end; ++index) {
      if (test(first.next(index))) return true;
    }
    return false;
  }

  Lanes& lanes;
  const StepFacts& model;
};

/// Calls `body` with std::true_type if there is one lane, and else with std::false_type. All that it calls is
/// inlined, so that a Lane is never built in memory.
template <class Body>
[[gnu::flatten]] void with_lane_count(const Lanes& lanes, const Body& body) {
  if (lanes.count == 1) {
    body(std::true_type());
  } else {
    body(std::false_type());
  }
}

/// The largest of some errors, none of which is negative. NaN wins.
COSTATE_PORTABLE double largest_error(const double* errors, int count) {
  LargestError<double> largest;
  for (int i = 0; i < count; ++i) largest.add(errors[i]);
  return largest.value();
}

}  // namespace costate::detail
