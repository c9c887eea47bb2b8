#include "solvers/drivers/host/scales.hpp"

#include <utility>
#include "solvers/control/tolerances.hpp"
#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

/// One job's scales, as tolerances.hpp wants them. What needs the model is evaluated for all lanes at once,
/// when the first asks for it.
struct HostScales::OfJob {
  const ScaleGroup& group(int g) const { return groups[g]; }
  Scale<double>& at(int g) const { return scales[g]; }
  RoundingWatch& watch() const { return all.memory.watches[job]; }

  bool is_implicit(const auto& m) const {
    const Stepping& stepping = all.system_.stepping;
    return stepping.kind == Method::esdirk || stepping.is_multistep() || m.control.outcome.stiff;
  }

  /// The entries of a group's tangents follow one another.
  ScaleGroup tangents_of(const ScaleGroup& group) const {
    const int tangents = static_cast<int>(all.tangents_);
    return {all.system_.rows + group.first * tangents, group.count * tangents, group.depth, group.in_loop};
  }

  double largest_tangent(const auto& m, const ScaleGroup& group) const {
    return all.tangents_ == 0 ? 0 : largest_in<double>(m.y_next, tangents_of(group));
  }

  /// CVODES leaves no slope with the lane.
  double end_rate(const auto& m, int row) const {
    if (!lanes->is_multistep) return m.slope[row];
    if (!std::exchange(all.has_end_rates_, true)) {
      all.end_rates_.resize(all.system_.rows);
      all.rates_.run(1, {lanes->t_end.data(), lanes->y_next.data(), lanes->context.data()},
                     {all.end_rates_.data()});
    }
    return all.end_rates_[row];
  }

  Column<double, false> rounding(const auto& m) const {
    if (!std::exchange(all.has_roundings_, true)) {
      all.roundings_.resize(static_cast<std::size_t>(all.system_.events.first_input_row) * lanes->count);
      all.rounding_.run(lanes->count, {lanes->t.data(), lanes->y.data(), lanes->context.data()},
                        {all.roundings_.data()});
    }
    return {&all.roundings_[m.index], lanes->count};
  }

  void write_tolerances(const auto& atol, bool only_changes = false) const {
    for (int g = 0; g < count; ++g) {
      const double tolerance = at(g).tolerance(all.rtol_);
      if (only_changes && atol[group(g).first] == tolerance) continue;
      for (const ScaleGroup& rows : {group(g), tangents_of(group(g))}) {
        for (int i = 0; i < rows.count; ++i) atol[rows.first + i] = tolerance;
      }
    }
  }

  HostScales& all;
  std::size_t job;
  Lanes* lanes;
  int count;
  const ScaleGroup* groups;
  Scale<double>* scales;
};

HostScales::HostScales(PreparedModel& prepared, int tangents)
    : system_(prepared.system),
      groups_(system_.scales.groups),
      tangents_(tangents),
      rtol_(system_.stepping.rtol),
      rounding_(*system_.graph, prepared.function(system_.scales.rounding), prepared.workspace),
      rates_(*system_.graph, prepared.function(system_.rhs), prepared.workspace) {}

inline HostScales::OfJob HostScales::of(std::size_t job, Lanes* lanes) {
  return {*this,          job,
          lanes,          static_cast<int>(groups_.size()),
          groups_.data(), &memory.scales[job * groups_.size()]};
}

void HostScales::plan(const double* initial, std::size_t jobs) {
  memory.scales.resize(jobs * groups_.size());
  memory.watches.resize(jobs);
  for (std::size_t job = 0; job < jobs; ++job)
    plan_scales<double>(of(job), Column<const double, false>{initial + job, std::ssize(memory.watches)});
}

void HostScales::start(const double* initial, double* atol) {
  const std::ptrdiff_t jobs = std::ssize(memory.watches);
  memory.rejections.assign(jobs, 0);
  for (std::ptrdiff_t job = 0; job < jobs; ++job) {
    start_scales<double>(of(job), Column<const double, false>{initial + job, jobs});
    of(job).write_tolerances(Column<double, false>{atol + job, jobs});
  }
}

void HostScales::follow(Lanes& lanes) {
  has_roundings_ = has_end_rates_ = false;
  with_lane_count(lanes, [&](auto alone) {
    LaneGroup<alone>(lanes).each([&](const auto& m) {
      const std::size_t rejections = m.control.outcome.stats.rejected_steps;
      const OfJob scales = of(m.job, &lanes);
      follow_step(scales, m,
                  static_cast<int>(rejections - std::exchange(memory.rejections[m.job], rejections)));
      scales.write_tolerances(m.atol, true);
    });
  });
}

bool HostScales::revise(std::size_t job) { return revise_scales(of(job)); }

void HostScales::write_peaks(double* peaks) const {
  const std::size_t jobs = memory.watches.size();
  const Scale<double>* scale = memory.scales.data();
  for (std::size_t job = 0; job < jobs; ++job) {
    for (const ScaleGroup& group : groups_) {
      for (int row = group.first; row < group.first + group.count; ++row)
        peaks[row * jobs + job] = scale->unborn() ? scale->size() : scale->peak();
      ++scale;
    }
  }
}

}  // namespace costate::detail
