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
  mapped,     ///< `at` is an address in the host's memory, which the host reads or writes meanwhile.
  stash,      ///< `at` is an offset in the block's shared memory.
  portion,    ///< The same, of a matrix that holds only the block's own rows of a split product.
  local,      ///< `at` is an offset in the lane's shared memory.
  kept,       ///< `at` is an offset from Control::kept.
  deferred,   ///< `at` is an address, and the rows start at Control::row.
  argument,   ///< `at` is an offset in Request::arguments.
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
  stash,    ///< Copies a matrix to the block's shared memory. Its strides there are `b_row` and `b_column`.
  tiles,    ///< A product of all lanes together; see tile.hpp.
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
  int edge = 0;          ///< Of a tile.
  bool aligned = false;  ///< Each row of a tile's factors is whole, aligned packs of 16 bytes.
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

struct alignas(16) Request {
  Control control{};
  char arguments[256]{};  ///< Few inputs ride with the request, which saves a trip over the bus.
};

/// Requests on their way to a resident kernel. Each word carries the request's serial number beside four of
/// its bytes, so one read tells whether it has come.
struct Letters {
  using Word = unsigned long long;
  static constexpr int most_words = sizeof(Request) / 4;

  static COSTATE_PORTABLE Word seal(unsigned serial, unsigned bytes) { return Word{serial} << 32 | bytes; }
  /// Negative if the word is older than request `serial`, and positive if it is newer.
  static COSTATE_PORTABLE int lead(Word word, unsigned serial) {
    return static_cast<int>(static_cast<unsigned>(word >> 32) - serial);
  }

  Word words[most_words];
  alignas(64) unsigned missed;  ///< The request that the kernel ended without.
};

/// A kernel's argument. The addresses that its instructions use follow it.
struct alignas(16) Launch {
  Request request{};
  const Control* fetch =
      nullptr;                   ///< In host memory. Replaces the request's, which a CUDA graph would freeze.
  Control* relay = nullptr;      ///< Where the first kernel of a graph leaves it for the others.
  unsigned* arrivals = nullptr;  ///< The counters of the barrier and of the funnel.
  int lanes = 0;
  unsigned serial = 0;                              ///< Of this request.
  Letters *posted = nullptr, *forwarded = nullptr;  ///< From the host to the first block, and on to the rest.
};

/// One lane's view of a launch.
struct Lane {
  long long index;
  int part, parts;
  char *block, *local;
  const char* arguments;
  Control control;

  template <class T>
  COSTATE_PORTABLE T* find(const Operand& operand) const {
    if (operand.space == Space::immediate) return nullptr;
    if (operand.space == Space::local) return reinterpret_cast<T*>(local + operand.at);
    if (operand.space == Space::stash || operand.space == Space::portion)
      return reinterpret_cast<T*>(block + operand.at);
    const long long offset =
        operand.at + (operand.space == Space::deferred ? control.row + index : index) * operand.stride;
    if (operand.space == Space::argument) return reinterpret_cast<T*>(const_cast<char*>(arguments) + offset);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    char* address = reinterpret_cast<char*>(
        operand.space == Space::kept ? reinterpret_cast<long long>(control.kept) + offset : offset);
#if defined(__CUDA_ARCH__)
    __builtin_assume(__isGlobal(address));
#endif
    return reinterpret_cast<T*>(address);
  }

  template <class T>
  COSTATE_PORTABLE T load(const Operand& operand, int at) const {
    if (operand.space == Space::immediate) return static_cast<T>(operand.number);
    if (operand.space == Space::mapped) return find<volatile T>(operand)[at];
    return find<T>(operand)[at];
  }

  template <class T>
  COSTATE_PORTABLE void store(const Operand& operand, int at, T value) const {
    if (operand.space == Space::mapped) {
      find<volatile T>(operand)[at] = value;
    } else {
      find<T>(operand)[at] = value;
    }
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
  constexpr int together = Team::size == 32 ? 16 : 4;  // Loads that are in flight at once.
  const Portion portion(lane, i);
  const auto load = [&](const Operand& operand, int at) {
    return static_cast<T>(lane.load<From>(operand, at));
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
      if (at < portion.last) lane.store(i.out, at, result[u]);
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
  if (i.a.space == Space::portion || i.b.space == Space::portion) at -= Portion(lane, i).first;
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
    if (member == 0 && at < portion.last) lane.store(i.out, at, sum);
  }
}

/// The team is the whole block.
template <class T, class Team>
COSTATE_PORTABLE void stash(const Team& team, const Lane& lane, const Instruction& i) {
  const Portion portion(lane, i);
  const Sums& s = i.sums;
  const T* from = lane.find<T>(i.a) + static_cast<long long>(portion.first) * s.a_row;
#if defined(__CUDA_ARCH__)
#pragma unroll 8
#endif
  for (int e = team.rank; e < portion.most * s.depth; e += team.size) {
    const int row = s.a_column == 1 ? e / s.depth : e % portion.most,
              column = s.a_column == 1 ? e % s.depth : e / portion.most;
    if (portion.first + row < portion.last)
      lane.find<T>(i.out)[row * s.b_row + column * s.b_column] = from[row * s.a_row + column * s.a_column];
  }
}

}  // namespace costate::detail::gpu
