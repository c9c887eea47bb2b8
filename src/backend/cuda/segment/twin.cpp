// A segment kernel on one CPU thread.
#include <algorithm>

#include "src/backend/cuda/segment/kernel.hpp"
#include "src/backend/cuda/segment/tile.hpp"

namespace costate::detail::gpu {
namespace {

struct Alone {
  static constexpr int size = 1;
  int rank = 0;
  template <class T>
  T total(T sum, int /*group*/, int /*spacing*/, bool /*leads*/) const {
    return sum;
  }
};

template <class T, class Other>
void run_as(const Lane& lane, const Instruction& i) {
  const auto function = [&](T a, T b, T c) { return evaluate(i.op, a, b, c); };
  if (i.action == Action::elementwise) return elementwise<T, T>(Alone{}, lane, i, function);
  if (i.action == Action::stash) return stash<T>(Alone{}, lane, i);
  i.action == Action::convert ? elementwise<T, Other>(Alone{}, lane, i, function) : sums<T>(Alone{}, lane, i);
}

void run(const Lane& lane, const Instruction& i) {
  i.is_double ? run_as<double, float>(lane, i) : run_as<float, double>(lane, i);
}

/// The threads of a block take each step in turn.
void run_tiles(const Lane& lane, const Instruction& i, int lanes) {
  with_tile(i.sums.edge, [&]<class T>(const T* /*kind*/) {
    for (int number = 0; number < T::count(i, lanes); ++number) {
      const T tile(lane, i, lanes, number);
      std::vector<typename T::Totals> totals(tile_threads);
      for (int rank = 0; rank < tile_threads; ++rank) tile.fetch_first(rank);
      for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
        for (int rank = 0; rank < tile_threads; ++rank) tile.multiply(rank, chunk, totals[rank]);
      }
      for (int rank = 0; rank < tile_threads; ++rank) tile.spill(rank, totals[rank]);
      for (int rank = 0; rank < tile_threads; ++rank) tile.gather(rank);
    }
  });
}

}  // namespace

void run_twin(const KernelCode& code, const Launch& launch) {
  if (code.control == ControlFrom::host) *launch.relay = *launch.fetch;
  const Control control = code.control == ControlFrom::launch ? launch.request.control : *launch.relay;
  const std::vector<Instruction>& list = code.instructions;
  // Only the lanes of a fused kernel keep their shared memory over a barrier.
  const int parts = code.grid.blocks_y, apart = code.tiled ? 1 : code.grid.threads_y;
  const std::size_t block_words = round_up(code.grid.shared_bytes, 16) / 8;
  std::vector<double> shared(parts * block_words);
  const auto lane = [&](int index, int part) {
    auto* block = reinterpret_cast<char*>(shared.data() + part * block_words);
    return Lane{
        index,  part, parts, block, block + index % apart * code.local_bytes, launch.request.arguments,
        control};
  };
  for (int part = 0; part < parts; ++part) {
    for (const Instruction& i : code.prologue) run(lane(0, part), i);
  }
  // A block runs until it must wait, before the next starts: a missing barrier then reads stale values.
  int first_part = 0;
  for (auto begin = list.begin(); begin != list.end();) {
    const auto end =
        std::find_if(begin, list.end(), [](const Instruction& i) { return i.action >= Action::tiles; });
    for (int index = 0; index < launch.lanes; ++index) {
      for (int part = first_part; part < parts; ++part)
        std::for_each(begin, end, [&](const Instruction& i) { run(lane(index, part), i); });
    }
    if (end == list.end()) break;
    if (end->action == Action::tiles) run_tiles(lane(0, 0), *end, launch.lanes);
    if (end->action == Action::funnel) first_part = parts - 1;
    begin = end + 1;
  }
  if (code.request_words > 0) launch.posted->missed = launch.serial + 1;
}

}  // namespace costate::detail::gpu
