// What a resident kernel keeps in shared memory. A barrier empties the L1 cache, so without this each request
// would wait for the L2 cache at every layer.
#include <algorithm>

#include "src/backend/cuda/segment/kernel.hpp"

namespace costate::detail::gpu {
namespace {

/// Values that all lanes share change only between launches.
bool is_constant(const Operand& operand) { return operand.space == Space::global && operand.stride == 0; }

class Stash {
 public:
  Stash(KernelCode& code, std::size_t limit) : code_(code), limit_(limit) {}

  void take_whole(Operand& operand, int entries, bool is_double) {
    if (!is_constant(operand)) return;
    Instruction copy{Action::stash, Share::each, entries, {}, operand};
    copy.sums = {.depth = 1, .a_row = 1, .b_row = 1};
    copy.is_double = is_double;
    const auto same = std::ranges::find_if(code_.prologue, [&](const Instruction& other) {
      return other.share == Share::each && other.a.at == operand.at && other.size >= entries;
    });
    if (same != code_.prologue.end()) {
      operand = same->out;
    } else if (add(copy, entries, Space::stash)) {
      operand = copy.out;
    }
  }

  /// Takes each block's own rows of a split product of a matrix and a vector, laid out so that neighbouring
  /// threads meet different banks.
  void take_rows(Instruction& product) {
    Sums& s = product.sums;
    const bool left = s.columns == 1;
    Operand& matrix = left ? product.a : product.b;
    if ((!left && s.columns != product.size) || !is_constant(matrix)) return;
    int &row = left ? s.a_row : s.b_column, &column = left ? s.a_column : s.b_row;
    const int rows = (product.size - 1) / code_.grid.blocks_y + 1,
              pitch = static_cast<int>(round_up(s.depth, 32)) + s.group % 32;
    Instruction copy{Action::stash, Share::split, product.size, {}, matrix};
    copy.sums = {.depth = s.depth,
                 .a_row = row,
                 .a_column = column,
                 .b_row = s.across ? 1 : pitch,
                 .b_column = s.across ? rows : 1};
    copy.is_double = product.is_double;
    if (!add(copy, static_cast<std::size_t>(rows) * (s.across ? s.depth : pitch), Space::portion)) return;
    matrix = copy.out;
    row = copy.sums.b_row;
    column = copy.sums.b_column;
  }

 private:
  bool add(Instruction& copy, std::size_t entries, Space space) {
    std::size_t& used = code_.grid.shared_bytes;
    const std::size_t first = round_up(used, 16), end = first + entries * (copy.is_double ? 8 : 4);
    if (end > limit_) return false;
    copy.out = {static_cast<long long>(first), 0, space};
    code_.prologue.push_back(copy);
    used = end;
    return true;
  }

  KernelCode& code_;
  std::size_t limit_;
};

}  // namespace

void make_resident(KernelCode& code, std::size_t argument_bytes, const Limits& limits) {
  const int blocks = code.grid.blocks_x * code.grid.blocks_y;
  if (blocks > limits.processors) return;
  code.grid.cooperative = blocks > 1;
  code.request_words = static_cast<int>((sizeof(Control) + argument_bytes) / 4);

  Stash stash(code, limits.shared_bytes);
  for (Instruction& i : code.instructions) {
    const Sums& s = i.sums;
    if (i.action == Action::elementwise) {
      for (Operand* operand : {&i.a, &i.b, &i.c}) stash.take_whole(*operand, i.size, i.is_double);
    } else if (i.action == Action::product && i.share != Share::split) {
      stash.take_whole(i.a, (i.size / s.columns - 1) * s.a_row + (s.depth - 1) * s.a_column + 1, i.is_double);
      stash.take_whole(i.b, (s.depth - 1) * s.b_row + (s.columns - 1) * s.b_column + 1, i.is_double);
    }
  }
  for (Instruction& i : code.instructions) {
    if (i.action == Action::product && i.share == Share::split) stash.take_rows(i);
  }
}

}  // namespace costate::detail::gpu
