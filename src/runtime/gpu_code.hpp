// The instructions that the segment kernel runs, and how a team of threads runs each for one lane.
// A CPU thread can be a team too, so this logic is tested without a GPU.
//
// On a GPU a per-lane value is a row for each lane. Between large products, a lane's values stay in its
// block's shared memory, so any run of graph operations costs one launch.
#pragma once

#include "src/graph/operations.hpp"

namespace costate::detail::gpu {

enum class Space : unsigned char {
  global,    ///< `at` is an address.
  local,     ///< `at` is an offset in the lane's shared memory.
  kept,      ///< `at` is an offset from Control::kept.
  deferred,  ///< `at` is an address, and the rows start at Control::row.
  argument,  ///< `at` is an offset in Launch::arguments.
  immediate  ///< `at` holds the bits of one number, which stands for every entry.
};

struct Operand {
  long long at = 0;
  unsigned stride = 0;  ///< Bytes from lane to lane.
  Space space = Space::immediate;
};

enum class Action : unsigned char {
  elementwise,
  convert,
  map,
  product,
  barrier,  ///< Every block waits for the others.
  funnel,   ///< The last block to arrive goes on, and the others end.
};

/// How the blocks that work on the same lanes divide an instruction.
enum class Share : unsigned char { each, split, first };

struct alignas(16) Instruction {
  Action action = Action::elementwise;
  Op op = Op::copy;
  Share share = Share::each;
  bool is_double = false;
  int size = 0;
  Operand out{}, a{}, b{}, c{};

  // A map or a product: each entry of the result is a sum, formed by `group` threads.
  int group = 1;
  bool across = false;  ///< Neighbouring threads take neighbouring results, not neighbouring terms.
  int columns = 0, depth = 0, a_row = 0, a_column = 0, b_row = 0, b_column = 0;
  const int *starts = nullptr, *indices = nullptr;
  const double* weights = nullptr;
};

/// What changes from call to call.
struct Control {
  char* kept = nullptr;
  long long row = 0;
};

struct Launch {
  const Instruction* code = nullptr;
  int length = 0;
  int local_bytes = 0;             ///< For each lane.
  const Control* fetch = nullptr;  ///< Replaces `control`, which a CUDA graph would freeze.
  Control control{};
  unsigned* arrivals = nullptr;       ///< Two counters, zero between launches.
  int* done = nullptr;                ///< Set to 1 in host memory when all results are there.
  alignas(16) char arguments[256]{};  ///< Few inputs ride with the launch, which saves a trip over the bus.
};

/// One lane's view of a launch. A Team adds `rank`, `size` and `total`, which sums over a group.
struct Lane {
  long long index;
  int part, parts;
  char* local;
  const char* arguments;
  Control control;

  template <class T>
  COSTATE_PORTABLE T* find(const Operand& operand) const {
    if (operand.space == Space::local) return reinterpret_cast<T*>(local + operand.at);
    if (operand.space == Space::immediate) return reinterpret_cast<T*>(const_cast<long long*>(&operand.at));
    const char* base = operand.space == Space::kept       ? control.kept
                       : operand.space == Space::argument ? arguments
                                                          : nullptr;
    const long long row = operand.space == Space::deferred ? control.row + index : index;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<T*>(reinterpret_cast<long long>(base) + operand.at + row * operand.stride);
  }
};

template <class T, class Team>
COSTATE_PORTABLE void run_elementwise(const Team& team, const Lane& lane, const Instruction& i, int first,
                                      int last) {
  constexpr int together = 4;  // Loads that are in flight at once.
  T* out = lane.find<T>(i.out);
  const T *a = lane.find<T>(i.a), *b = lane.find<T>(i.b), *c = lane.find<T>(i.c);
  const auto mask = [](const Operand& operand) { return operand.space == Space::immediate ? 0 : -1; };
  const int a_mask = mask(i.a), b_mask = mask(i.b), c_mask = mask(i.c);
  for (int base = first + team.rank; base < last; base += together * team.size) {
    T x[together], y[together], z[together];
    COSTATE_UNROLL
    for (int u = 0; u < together; ++u) {
      const int at = base + u * team.size < last ? base + u * team.size : base;
      x[u] = a[at & a_mask];
      y[u] = b[at & b_mask];
      z[u] = c[at & c_mask];
    }
    switch (i.op) {
#define COSTATE_APPLY(name, ...) \
  case Op::name: COSTATE_UNROLL for (int u = 0; u < together; ++u) x[u] = op::name(x[u], y[u], z[u]); break;
      COSTATE_OPERATIONS(COSTATE_APPLY)
#undef COSTATE_APPLY
      default: break;
    }
    COSTATE_UNROLL
    for (int u = 0; u < together; ++u) {
      if (base + u * team.size < last) out[base + u * team.size] = x[u];
    }
  }
}

/// Thread `member` of `group` sums its share of the terms of entry `at`.
template <class T>
COSTATE_PORTABLE T partial_sum(const Instruction& i, const T* a, const T* b, int at, int member, int group) {
  T sum = 0;
  if (i.action == Action::map) {
    for (int p = i.starts[at] + member; p < i.starts[at + 1]; p += group) {
      sum += (i.weights != nullptr ? static_cast<T>(i.weights[p]) : 1) * a[i.indices[p]];
    }
    return sum;
  }
  const int row = i.columns == i.size ? 0 : at / i.columns;
  const int a_step = group * i.a_column, b_step = group * i.b_row, depth = i.depth;
  int a_at = row * i.a_row + member * i.a_column,
      b_at = member * i.b_row + (at - row * i.columns) * i.b_column;
  int p = member;
  constexpr int together = 8;
  for (; p + (together - 1) * group < depth; p += together * group) {
    COSTATE_UNROLL
    for (int u = 0; u < together; ++u, a_at += a_step, b_at += b_step) sum += a[a_at] * b[b_at];
  }
  for (; p < depth; p += group, a_at += a_step, b_at += b_step) sum += a[a_at] * b[b_at];
  return sum;
}

template <class T, class Team>
COSTATE_PORTABLE void run_sums(const Team& team, const Lane& lane, const Instruction& i, int first,
                               int last) {
  T* out = lane.find<T>(i.out);
  const T *a = lane.find<T>(i.a), *b = lane.find<T>(i.b);
  const int group = i.group < team.size ? i.group : team.size, at_once = team.size / group;
  const int member = i.across ? team.rank / at_once : team.rank & (group - 1);
  const int own = i.across ? team.rank & (at_once - 1) : team.rank / group;
  for (int base = first; base < last; base += at_once) {
    const int at = base + own;
    T sum = at < last ? partial_sum(i, a, b, at, member, group) : T(0);
    if (group > 1) sum = team.total(sum, group, i.across ? at_once : 1, member == 0);
    if (member == 0 && at < last) out[at] = sum;
  }
}

template <class T, class Other, class Team>
COSTATE_PORTABLE void run_as(const Team& team, const Lane& lane, const Instruction& i, int first, int last) {
  if (i.action == Action::elementwise) return run_elementwise<T>(team, lane, i, first, last);
  if (i.action != Action::convert) return run_sums<T>(team, lane, i, first, last);
  for (int at = first + team.rank; at < last; at += team.size) {
    lane.find<T>(i.out)[at] = static_cast<T>(lane.find<Other>(i.a)[at]);
  }
}

/// Runs any instruction but a barrier or a funnel. The team's size is a power of two.
template <class Team>
COSTATE_PORTABLE void run(const Team& team, const Lane& lane, const Instruction& i) {
  int first = 0, last = i.size;
  if (i.share == Share::first && lane.part != 0) return;
  if (i.share == Share::split) {
    const int each = (i.size - 1) / lane.parts + 1;
    first = lane.part * each;
    last = first + each < last ? first + each : last;
  }
  i.is_double ? run_as<double, float>(team, lane, i, first, last)
              : run_as<float, double>(team, lane, i, first, last);
}

}  // namespace costate::detail::gpu
