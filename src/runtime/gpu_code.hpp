// The instructions of a GPU segment, and how a team of threads runs each for one lane. A generated kernel
// calls these with constant instructions, which leaves only the arithmetic. A CPU thread can be a team too,
// so this logic is tested without a GPU.
//
// On a GPU a per-lane value is a row for each lane. Between large products, a lane's values stay in its
// block's shared memory, so any run of graph operations costs one launch.
#pragma once

#include "src/graph/operations.hpp"

namespace costate::detail::gpu {

enum class Space : unsigned char {
  global,     ///< `at` is an address.
  local,      ///< `at` is an offset in the lane's shared memory.
  kept,       ///< `at` is an offset from Control::kept.
  deferred,   ///< `at` is an address, and the rows start at Control::row.
  argument,   ///< `at` is an offset in Launch::arguments.
  immediate,  ///< `number` stands for every entry.
};

struct Operand {
  long long at = 0;
  unsigned stride = 0;  ///< Bytes from lane to lane.
  Space space = Space::immediate;
  double number = 0;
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

/// How a map or a product forms the sum that is each entry of its result.
struct Sums {
  int group = 1;        ///< Threads to a sum.
  bool across = false;  ///< Neighbouring threads take neighbouring results, not neighbouring terms.
  int depth = 0;        ///< Terms to a sum; for a map, on average.
  int columns = 0, a_row = 0, a_column = 0, b_row = 0, b_column = 0;
};

struct Instruction {
  Action action = Action::elementwise;
  Share share = Share::each;
  int size = 0;
  /// For a map, a is the input, b and c are the table's starts and indices, and d its weights.
  Operand out{}, a{}, b{}, c{}, d{};
  Sums sums{};
  Op op = Op::copy;
  bool is_double = false;
  /// Each thread touches only its own entries of whole values, so a run of these of one size needs no
  /// barrier.
  bool is_private = false;
};

/// What changes from call to call.
struct Control {
  char* kept = nullptr;
  long long row = 0;
};

/// A kernel's argument. The addresses that its instructions use follow it.
struct alignas(16) Launch {
  Control control{};
  const Control* fetch = nullptr;  ///< In host memory. Replaces `control`, which a CUDA graph would freeze.
  Control* relay = nullptr;        ///< Where the first kernel of a graph leaves it for the others.
  unsigned* arrivals = nullptr;    ///< Two counters, zero between launches.
  alignas(16) char arguments[256]{};  ///< Few inputs ride with the launch, which saves a trip over the bus.
};

/// One lane's view of a launch.
struct Lane {
  long long index;
  int part, parts;
  char* local;
  const char* arguments;
  Control control;

  template <class T>
  COSTATE_PORTABLE T* find(const Operand& operand) const {
    if (operand.space == Space::immediate) return nullptr;
    if (operand.space == Space::local) return reinterpret_cast<T*>(local + operand.at);
    const long long offset =
        operand.at + (operand.space == Space::deferred ? control.row + index : index) * operand.stride;
    if (operand.space == Space::argument) return reinterpret_cast<T*>(const_cast<char*>(arguments) + offset);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    T* address = reinterpret_cast<T*>(
        operand.space == Space::kept ? reinterpret_cast<long long>(control.kept) + offset : offset);
#if defined(__CUDA_ARCH__)
    __builtin_assume(__isGlobal(address));
#endif
    return address;
  }
};

/// The entries of an instruction that fall to one block: `most` of them from `first` on, as far as `last`.
struct Portion {
  int first = 0, most, last;

  COSTATE_PORTABLE Portion(const Lane& lane, const Instruction& i) : most(i.size), last(i.size) {
    if (i.share == Share::first && lane.part != 0) last = 0;
    if (i.share != Share::split) return;
    most = (i.size - 1) / lane.parts + 1;
    first = lane.part * most;
    last = first + most < last ? first + most : last;
  }
};

// A Team has a `rank`, a `size` that is a power of two, and `total`, which sums over a group.

template <class T, class From, class Team, class Function>
COSTATE_PORTABLE void elementwise(const Team& team, const Lane& lane, const Instruction& i,
                                  Function function) {
  constexpr int together = 4;  // Loads that are in flight at once.
  const Portion portion(lane, i);
  const auto load = [&](const Operand& operand, int at) {
    return static_cast<T>(operand.space == Space::immediate ? static_cast<From>(operand.number)
                                                            : lane.find<From>(operand)[at]);
  };
  for (int done = 0; done < portion.most; done += together * team.size) {
    const int base = portion.first + done + team.rank;
    T result[together]{};
    COSTATE_UNROLL
    for (int u = 0, at = base; u < together; ++u, at += team.size) {
      if (at < portion.last) result[u] = function(load(i.a, at), load(i.b, at), load(i.c, at));
    }
    COSTATE_UNROLL
    for (int u = 0, at = base; u < together; ++u, at += team.size) {
      if (at < portion.last) lane.find<T>(i.out)[at] = result[u];
    }
  }
}

/// Thread `member` of `group` sums its share of the terms of entry `at`.
template <class T>
COSTATE_PORTABLE T partial_sum(const Lane& lane, const Instruction& i, int at, int member, int group) {
  const T* a = lane.find<T>(i.a);
  T sum = 0;
  if (i.action == Action::map) {
    const int *starts = lane.find<int>(i.b), *indices = lane.find<int>(i.c);
    for (int p = starts[at] + member; p < starts[at + 1]; p += group) {
      sum += (i.d.space == Space::immediate ? 1 : static_cast<T>(lane.find<double>(i.d)[p])) * a[indices[p]];
    }
    return sum;
  }
  const Sums& s = i.sums;
  const int row = s.columns == i.size ? 0 : at / s.columns;
  a += row * s.a_row + member * s.a_column;
  const T* b = lane.find<T>(i.b) + (member * s.b_row + (at - row * s.columns) * s.b_column);
#if defined(__CUDA_ARCH__)
#pragma unroll 32
#endif
  for (int p = 0; p < s.depth; p += group) {
    if (s.depth % group == 0 || p + member < s.depth) sum += a[p * s.a_column] * b[p * s.b_row];
  }
  return sum;
}

template <class T, class Team>
COSTATE_PORTABLE void sums(const Team& team, const Lane& lane, const Instruction& i) {
  const Portion portion(lane, i);
  const int group = i.sums.group < team.size ? i.sums.group : team.size, at_once = team.size / group;
  const int member = i.sums.across ? team.rank / at_once : team.rank % group;
  const int own = i.sums.across ? team.rank % at_once : team.rank / group;
  for (int done = 0; done < portion.most; done += at_once) {
    const int at = portion.first + done + own;
    T sum = at < portion.last ? partial_sum<T>(lane, i, at, member, group) : T(0);
    if (group > 1) sum = team.total(sum, group, i.sums.across ? at_once : 1, member == 0);
    if (member == 0 && at < portion.last) lane.find<T>(i.out)[at] = sum;
  }
}

}  // namespace costate::detail::gpu
