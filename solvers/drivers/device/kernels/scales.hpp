// The kernels that keep the automatic tolerance of control/scales.hpp. Freestanding; arrays.hpp describes a
// kernel.
#pragma once

#include "solvers/control/tolerances.hpp"
#include "solvers/drivers/device/kernels/arrays.hpp"

namespace costate::detail::on_gpu {

/// The largest magnitudes in one lane's ScaleGroup. A group of one row keeps its sign.
struct Extents {
  double before, now, tangent, rounding;
};

struct ScaleArrays : Arrays {
  const ScaleGroup* groups;
  Extents* extents;  ///< Like the scales, one for each group of each lane.
  Scale<double>* scales;
  int* flags;  ///< One for each lane, in the host's memory.
  bool fixed;  ///< The steps.
};

/// A maximum does not depend on the order of its terms. Magnitudes compare as their bits do.
COSTATE_PORTABLE void raise_to(double& largest, double magnitude) {
#if defined(__CUDA_ARCH__)
  atomicMax(reinterpret_cast<Size*>(&largest), static_cast<Size>(__double_as_longlong(magnitude)));
#else
  largest = worse(largest, magnitude);
#endif
}

/// Finds the extents but for `before`, which must be zero.
struct MeasureGroups : OnLanes<ScaleArrays> {
  static constexpr const char* name = "MeasureGroups";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    const unsigned team = parts * Warp::size, lane = static_cast<unsigned>(thread / team);
    Extents* own = extents + Size(lane) * group_count;
    int field = -1;  // The group of several rows whose extents this thread holds.
    Extents held{};
    const auto hand_in = [&] {
      if (field < 0) return;
      raise_to(own[field].now, held.now);
      if (planes > 1) raise_to(own[field].tangent, held.tangent);
      if (rounding != nullptr) raise_to(own[field].rounding, held.rounding);
    };
    for (auto row = static_cast<unsigned>(thread % team); row < grouped_rows; row += team) {
      const int group = group_of_row[row];
      if (group < 0) continue;
      const Size i = Size(lane) * rows + row;
      const double now = y[i], tangent = planes > 1 ? ::fabs(y[plane_size + i]) : 0,
                   noise = rounding != nullptr ? ::fabs(rounding[Size(lane) * grouped_rows + row]) : 0;
      if (groups[group].count == 1) {
        own[group] = {own[group].before, now, tangent, noise};
        continue;
      }
      if (group != field) {
        hand_in();
        field = group;
        held = {};
      }
      held = {0, worse(held.now, ::fabs(now)), worse(held.tangent, tangent), worse(held.rounding, noise)};
    }
    if (!Warp::any(field != Warp::largest(field))) {
      held = {0, Warp::largest(held.now), Warp::largest(held.tangent), Warp::largest(held.rounding)};
      if (thread % Warp::size != 0) return;
    }
    hand_in();
  }

  unsigned grouped_rows;   ///< No later row is in a group.
  const double* rounding;  ///< Of the rates of those, or null.
};

/// Its first finding is the inverse of the least extent that is not zero.
struct FindSmallestGroup : OnLanes<ScaleArrays> {
  static constexpr const char* name = "FindSmallestGroup";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    survey(thread, group_count, [&](unsigned lane, unsigned group, Findings& found) {
      const double size = ::fabs(extents[Size(lane) * group_count + group].now);
      if (size > 0) found.note(0, 1 / ::fmax(size, Scale<double>::least));
    });
  }
};

/// One group of a lane as a member with one row, which is also its own `scales`; see tolerances.hpp.
struct OneGroup {
  using T = double;
  static constexpr int count = 1;

  struct Control {
    double origin, size;
  };
  struct Settings {
    double rtol;
  };
  struct Model {
    bool fixed;
    static constexpr int rows = 1, width = 1;  // Only constraints read these, and those stay on the host.
  };
  struct Watch {
    COSTATE_PORTABLE void found(bool matters) const {
      if (matters) *flag = 1;
    }
    int* flag;
  };

  static COSTATE_PORTABLE ScaleGroup group(int /*group*/) { return {0, 1, Depth::peak, false}; }
  COSTATE_PORTABLE bool is_implicit(const OneGroup& /*member*/) const { return rate != nullptr; }
  COSTATE_PORTABLE double end_rate(const OneGroup& /*member*/, int /*row*/) const { return *rate; }
  COSTATE_PORTABLE Scale<double>& at(int /*group*/) const { return scale; }
  COSTATE_PORTABLE Watch watch() const { return {flag}; }
  COSTATE_PORTABLE double largest_tangent(const OneGroup& /*member*/, const ScaleGroup& /*group*/) const {
    return extents.tangent;
  }
  COSTATE_PORTABLE const double* rounding(const OneGroup& /*member*/) const { return &extents.rounding; }

  Scale<double>& scale;
  const Extents& extents;
  int* flag;
  double t, t_next, t_end;
  Control control;
  Settings settings;
  Model model;
  const double* rate;  ///< After an implicit step. It is zero for a group of several rows.
  const double *y = &extents.before, *y_next = &extents.now;
};

/// Does one thing to the scales of the lanes that count, and readies all extents to be measured again.
struct UpdateScales : ScaleArrays {
  static constexpr const char* name = "UpdateScales";
  enum Action : int {
    plan,  ///< And start. Move::number is the lane's least extent.
    start,
    follow,  ///< Move::number is the size of the next step. It flags the lanes whose rounding matters.
    revise,  ///< It flags the lanes that must be solved again.
  };

  COSTATE_PORTABLE Size threads(int /*warp*/) const { return Size(lanes) * group_count; }

  template <const Tableau& Method>
  COSTATE_PORTABLE void run(Size i) const {
    const Size lane = i / group_count;
    const ScaleGroup& group = groups[i % group_count];
    const Move& move = moves[lane];
    Scale<double>& scale = scales[i];
    if (action == revise) {
      if (move.counts && scale.revise()) flags[lane] = 1;
      return;
    }
    const Extents own = extents[i];
    if (action == plan) scale.plan(group, move.number);
    if (action != follow) scale.start(::fabs(own.now));
    const double rate = Method.diagonal != 0 && group.count == 1 ? k[lane * rows + group.first] : 0;
    OneGroup one{scale,
                 own,
                 flags + lane,
                 move.t,
                 move.t_next,
                 move.t_end,
                 {move.origin, move.number},
                 {rtol},
                 {fixed},
                 Method.diagonal != 0 ? &rate : nullptr};
    if (action == follow && move.counts) follow_accepted_step(one, one);
    if (action == follow && move.asks_for_rounding) allow_for_rounding(one, one);
    group_atol[i] = scale.tolerance(rtol);
    extents[i] = {own.now, 0, 0, 0};
  }

  Action action;
};

/// Writes how large each row that is in a group has become.
struct WritePeaks : OnEntries<ScaleArrays> {
  static constexpr const char* name = "WritePeaks";

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    const int group = group_of_row[row_of(i)];
    if (group < 0) return;
    const Scale<double>& scale = scales[Size(lane_of(i)) * group_count + group];
    peaks[i] = scale.unborn() ? scale.size() : scale.peak();
  }

  double* peaks;
};

}  // namespace costate::detail::on_gpu
