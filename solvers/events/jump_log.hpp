// Records in order what happened to each job between its steps: the jumps of its state, and the outputs that
// were taken there. An adjoint goes through this log backward.
#pragma once

#include <span>
#include <vector>

#include "src/device/arena.hpp"

namespace costate::detail {

class JumpLog {
 public:
  struct Item {
    int job;
    int output;    ///< Or -1 for a jump.
    int previous;  ///< The same job's item before this one, or -1.
    double t;
    const double *y, *inputs;  ///< Of a jump: the state before it, and EventEquations::jump_inputs.
  };

  void clear(std::size_t jobs) {
    items.clear();
    last.assign(jobs, -1);
    numbers_.clear();
  }
  void add_output(int job, double t, int output) { add({job, output, last[job], t, nullptr, nullptr}); }
  void add_jump(int job, double t, std::span<const double> y, std::span<const double> inputs) {
    add({job, -1, last[job], t, numbers_.copy(y.data(), y.size()),
         numbers_.copy(inputs.data(), inputs.size())});
  }
  std::size_t bytes() const { return numbers_.used() + 2 * items.size() * sizeof(Item); }

  std::vector<Item> items;
  std::vector<int> last;  ///< For each job.

 private:
  void add(const Item& item) {
    last[item.job] = static_cast<int>(items.size());
    items.push_back(item);
  }

  Arena numbers_;
};

}  // namespace costate::detail
