// The part of GpuPass that takes lanes through their start, their stops and their events.
#include <algorithm>

#include "solvers/drivers/device/pass.hpp"

namespace costate::detail {

void GpuPass::attend(const GpuLane& lane) {
  const std::size_t first = static_cast<std::size_t>(lane.index) * system_.rows;
  events_.attend(lane.index, task_.timelines[lane.index].stride, {task_.context + lane.index, lanes_.size()},
                 {atol_.empty() ? stepping_.atol.data() : &atol_[first], 1});
}

void GpuPass::arrive() {
  std::vector<int> firsts, middles, ends;
  for (const GpuLane& m : lanes_) firsts.push_back(m.next_output);
  middles = firsts;
  const bool has_jumped = go_through_instants(middles);
  for (const GpuLane& m : lanes_) ends.push_back(m.next_output);

  take_outputs(firsts, middles);
  if (has_jumped) {
    const on_gpu::Arrays& arrays = stages.arrays;
    const std::size_t size = arrays.planes * arrays.plane_size;
    space_.move(numbers(states_).part(0, size), space_.on_device(arrays.y, size));
    if (scales_.any()) scales_.measure_again();
    if (records_ != GpuRecord::nothing) stages.tape.add_jumps();
  }
  take_outputs(middles, ends);

  for (GpuLane* m : stepping_lanes_) {
    if (!m->arriving) continue;
    m->fresh = true;
    m->control.leave(m->t, m->settings,
                     [&] { return events_.next_stop(m->index, m->t, task_.timelines[m->index]); });
    m->control.interior = stepping_.interior(m->control.origin, m->control.stop);
  }
}

bool GpuPass::go_through_instants(std::vector<int>& middles) {
  const on_gpu::Arrays& arrays = stages.arrays;
  const std::size_t rows = system_.rows, planes = arrays.planes;
  // Without events, the state is looked at only where no step will be, or where dense output begins.
  const auto needs_state = [&](const GpuLane* m) {
    return m->arriving &&
           (system_.events.any() || m->control.span() == 0 || (task_.trajectory != nullptr && !m->accepted));
  };
  if (std::ranges::any_of(stepping_lanes_, needs_state)) {
    states_.resize((planes + (events_.timed ? 1 : 0)) * arrays.plane_size);  // The slopes follow the states.
    space_.download(arrays.y, states_);
    if (scales_.any() && crossings_) scales_.download(atol_);
  }

  bool has_jumped = false;
  for (GpuLane* lane : stepping_lanes_) {
    GpuLane& m = *lane;
    const Timeline& line = task_.timelines[m.index];
    if (!needs_state(lane)) {
      while (m.arriving && m.next_output < line.count && line.time(m.next_output) == m.t) ++m.next_output;
      continue;
    }
    const auto own = [&](std::size_t plane) { return &states_[plane * arrays.plane_size + m.index * rows]; };
    for (std::size_t plane = 0; plane < planes; ++plane)
      std::copy_n(own(plane), rows, &instants_.state[plane * rows]);
    if (system_.events.any()) {
      for (std::size_t row = 0; row < instants_.context.size(); ++row)
        instants_.context[row] = task_.context[row * lanes_.size() + m.index];
      attend(m);
    }
    const bool has_slope = m.accepted && events_.timed;
    if (has_slope) std::copy_n(own(planes), system_.live_rows, events_.rate);
    const Arrival arrival{m.t, m.accepted, has_slope ? m.near : nearness<double>(m.t, m.t, 0)};
    const auto take = [&](bool after_jumps) {
      ++m.next_output;
      if (!after_jumps) middles[m.index] = m.next_output;
    };
    const bool jumps = instants_.go_through(m.index, arrival, m.control, line, m.next_output, take);
    if (task_.trajectory != nullptr && (jumps || !m.accepted))
      task_.trajectory->append_point(m.index, m.t, instants_.state.data(), 1);
    if (!jumps) continue;
    for (std::size_t plane = 0; plane < planes; ++plane)
      std::copy_n(&instants_.state[plane * rows], rows, own(plane));
    has_jumped = true;
  }
  return has_jumped;
}

void GpuPass::take_outputs(const std::vector<int>& first, const std::vector<int>& end) {
  if (first == end) return;
  for (std::size_t lane = 0; lane < lanes_.size(); ++lane) {
    const auto before = static_cast<unsigned>(task_.timelines[lane].first);
    space_.moves[lane] = {
        .first_output = before + first[lane], .end_output = before + end[lane], .counts = true};
  }
  space_.send();
  space_.launch(on_gpu::TakeOutputs{{stages.arrays}, task_.outputs});
  if (records_ != GpuRecord::nothing) stages.tape.add(GpuTape::Entry::outputs);
}

}  // namespace costate::detail
