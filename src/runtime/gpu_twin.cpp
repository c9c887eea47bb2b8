// A segment kernel on one CPU thread.
#include "src/runtime/gpu_kernel.hpp"

namespace costate::detail::gpu {
namespace {

struct Alone {
  int rank = 0, size = 1;
  template <class T>
  T total(T sum, int /*group*/, int /*spacing*/, bool /*leads*/) const {
    return sum;
  }
};

template <class T, class Other>
void run(const Lane& lane, const Instruction& i) {
  const auto function = [&](T a, T b, T c) { return evaluate(i.op, a, b, c); };
  if (i.action == Action::elementwise) return elementwise<T, T>(Alone{}, lane, i, function);
  i.action == Action::convert ? elementwise<T, Other>(Alone{}, lane, i, function) : sums<T>(Alone{}, lane, i);
}

}  // namespace

void run_twin(const KernelCode& code, const Launch& launch) {
  if (code.control == ControlFrom::host) *launch.relay = *launch.fetch;
  const Control control = code.control == ControlFrom::launch ? launch.control : *launch.relay;
  const std::vector<Instruction>& list = code.instructions;
  const int parts = code.grid.blocks_y;
  std::vector<double> local(parts * code.local_bytes / 8);
  for (int index = 0; index < code.grid.blocks_x * code.grid.threads_y; ++index) {
    // A block runs until it must wait, before the next starts: a missing barrier then reads stale values.
    int first_part = 0;
    for (std::size_t begin = 0, end = 0; begin < list.size(); begin = ++end) {
      while (end < list.size() && list[end].action < Action::barrier) ++end;
      for (int part = first_part; part < parts; ++part) {
        const Lane lane{index,
                        part,
                        parts,
                        reinterpret_cast<char*>(local.data()) + part * code.local_bytes,
                        launch.arguments,
                        control};
        for (std::size_t i = begin; i < end; ++i)
          list[i].is_double ? run<double, float>(lane, list[i]) : run<float, double>(lane, list[i]);
      }
      if (end < list.size() && list[end].action == Action::funnel) first_part = parts - 1;
    }
  }
}

}  // namespace costate::detail::gpu
