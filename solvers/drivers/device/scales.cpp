#include "solvers/drivers/device/scales.hpp"

#include <algorithm>

namespace costate::detail {

using on_gpu::UpdateScales;

GpuScales::GpuScales(GpuSpace& space, on_gpu::Arrays& arrays, const double* context)
    : space_(space), arrays_(arrays), context_(context) {
  const std::vector<ScaleGroup>& groups = space.system.scales.groups;
  if (groups.empty()) return;
  std::vector<int> group_of_row(space.system.rows, -1);
  for (int g = 0; g < std::ssize(groups); ++g)
    std::fill_n(&group_of_row[groups[g].first], groups[g].count, g);
  arrays.group_count = groups.size();
  arrays.group_of_row = space.keep(group_of_row);
  arrays.group_atol = space.matrix(groups.size());
  flags_ = Channel(space.device, Device::cpu(), Memory::mapped, space.capacity, Precision::f32);
  own_.groups = space.keep(groups);
  own_.extents = space.take<on_gpu::Extents>(space.capacity * groups.size());
  own_.scales = space.take<Scale<double>>(space.capacity * groups.size());
  own_.flags = static_cast<int*>(flags_.entrance());
  own_.fixed = space.system.stepping.step > 0;
  roundings_ = space.matrix(space.system.events.first_input_row);
  space.want<on_gpu::MeasureGroups, on_gpu::FindSmallestGroup, UpdateScales, on_gpu::WritePeaks>();
}

on_gpu::ScaleArrays GpuScales::arrays() const {
  on_gpu::ScaleArrays all = own_;
  static_cast<on_gpu::Arrays&>(all) = arrays_;
  return all;
}

void GpuScales::measure(const double* rounding) {
  space_.launch(on_gpu::MeasureGroups{
      {arrays()}, static_cast<unsigned>(space_.system.events.first_input_row), rounding});
}

void GpuScales::start(bool first) {
  space_.wait();
  zero(memory()[0]);  // A solve may have been abandoned.
  asking_.clear();
  std::ranges::fill(flags(), 0);
  watches.assign(space_.moves.size(), {});
  measure(nullptr);
  if (first) {
    std::ranges::fill(space_.moves, on_gpu::Move{.counts = true});
    space_.send();
    const std::span<const on_gpu::Findings> found = space_.find(on_gpu::FindSmallestGroup{{arrays()}});
    for (std::size_t lane = 0; lane < found.size(); ++lane)
      space_.moves[lane].number = found[lane].largest[0] > 0 ? 1 / found[lane].largest[0] : 0;
    space_.send();
  }
  space_.launch(UpdateScales{arrays(), first ? UpdateScales::plan : UpdateScales::start});
}

void GpuScales::take_flags() {
  if (!asking_.empty()) flags_.deliver(watches.size());
  for (const int lane : asking_) watches[lane].found(std::exchange(flags()[lane], 0) != 0);
  asking_.clear();
}

void GpuScales::watch(std::span<GpuLane* const> lanes) {
  take_flags();
  for (const GpuLane* m : lanes) {
    if (!watches[m->index].is_due(!m->accepted) && !m->model.fixed) continue;
    space_.moves[m->index].asks_for_rounding = true;
    asking_.push_back(m->index);
  }
}

void GpuScales::find_rounding() {
  if (asking_.empty()) return;
  const System& system = space_.system;
  if (rounding_ == nullptr) {
    rounding_ = &space_.compile(fused::Function()
                                    .reads({&system.time, 1})
                                    .reads(system.state)
                                    .reads(system.context)
                                    .writes(system.scales.rounding));
  }
  rounding_->run(arrays_.lanes, {{space_.times(), arrays_.y, context_, roundings_}});
}

void GpuScales::follow() {
  measure(asking_.empty() ? nullptr : roundings_);
  space_.launch(UpdateScales{arrays(), UpdateScales::follow});
}

void GpuScales::measure_again() {
  std::ranges::fill(space_.moves, on_gpu::Move{});
  space_.send();
  measure(nullptr);
  space_.launch(UpdateScales{arrays(), UpdateScales::follow});
}

std::vector<int> GpuScales::revise() {
  space_.wait();
  take_flags();
  space_.send();
  space_.launch(UpdateScales{arrays(), UpdateScales::revise});
  space_.wait();
  flags_.deliver(watches.size());
  std::vector<int> wrong(watches.size());
  std::ranges::swap_ranges(wrong, flags());
  return wrong;
}

void GpuScales::write_peaks(double* peaks) { space_.launch(on_gpu::WritePeaks{{arrays()}, peaks}); }

void GpuScales::download(std::vector<double>& atol) {
  const System& system = space_.system;
  std::vector<double> of_groups(static_cast<std::size_t>(arrays_.lanes) * arrays_.group_count);
  space_.download(arrays_.group_atol, of_groups);
  atol.resize(static_cast<std::size_t>(arrays_.lanes) * system.rows);
  const double* next = of_groups.data();
  for (std::size_t lane = 0; lane < arrays_.lanes; ++lane) {
    for (const ScaleGroup& group : system.scales.groups)
      std::fill_n(&atol[lane * system.rows + group.first], group.count, *next++);
  }
}

std::vector<Numbers> GpuScales::memory() {
  if (!any()) return {};
  const std::size_t count = static_cast<std::size_t>(arrays_.lanes) * arrays_.group_count;
  const auto all = [&](const auto* values) {
    return space_.on_device(reinterpret_cast<const double*>(values), count * sizeof *values / sizeof(double));
  };
  return {all(own_.extents), all(own_.scales), all(arrays_.group_atol)};
}

}  // namespace costate::detail
