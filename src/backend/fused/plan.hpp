// Orders the work of a function into launches. values.hpp says which nodes are work of their own.
//
// Every task goes into the earliest launch that has its operands, so tasks that do not depend on each other
// share one: a layer and its tangent, or the two pullbacks of a product. What all lanes share has launches of
// its own, which run when the parameters change.
#pragma once

#include <map>
#include <variant>

#include "src/backend/fused/values.hpp"

namespace costate::detail::fused {

/// Copies a node's entries somewhere.
struct Write {
  Id node;
  Location to;
  Id into = -1;  ///< An assembled or transformed node, within which `to` counts; or the layer whose weights
                 ///< it packs.
};

/// Adds to a parameter's gradient the outer products of two arrays' rows, or with no `right` the rows of
/// `left`.
struct OuterSum {
  Id leaf = -1, left = -1, right = -1;
  int rows = 0, columns = 1;  ///< Of the sum.
  int partial = -1;           ///< Among the plan's. Each warp has its own part.
};

/// A thread for each row.
struct RowTask {
  Extent rows;
  std::vector<Id> members{};  ///< In order.
  std::vector<Write> writes{};
  std::vector<OuterSum> sums{};
  std::size_t most_blocks = ~std::size_t{0};
};

struct ContractionTask {
  Contraction contraction;
  Division division;
  Precision precision;
  Id node = -1;      ///< The one whose value it gives,
  int partial = -1;  ///< or the partial gradient that it adds to.
};

using Task = std::variant<ContractionTask, RowTask>;

std::size_t blocks_of(const Task& task, std::size_t lanes);

/// Parts of a parameter's gradient, which grow from call to call.
struct PartialGradient {
  Id leaf;
  Precision precision;
  int parts;
};

/// The levels of launches from the one that writes a stored array to the last that reads it.
struct Life {
  int first = 0, last = 0;
};

class Plan {
 public:
  /// The parameters that it reads must be among what is given.
  Plan(const Graph& graph, const Function& function, Target target);

  const Graph& graph;
  const Target target;
  Values values;
  std::vector<std::vector<Task>> shared_launches, launches;
  /// The transformed nodes that follow a launch. The shared launches are counted first.
  std::multimap<std::size_t, Id> transforms;
  std::vector<PartialGradient> partials;
  std::map<Id, Life> stored;      ///< Members that other tasks read, and assembled and transformed nodes.
  std::map<Id, Life> contracted;  ///< The results of contractions.

 private:
  struct Summand;
  /// When a task runs. Tasks of rows that agree in it are one.
  struct Slot {
    bool per_lane;
    int level, rows;
    auto operator<=>(const Slot&) const = default;
  };

  void split(Id id, Location to, std::vector<Write>& writes) const;
  std::vector<Summand> summands(const std::vector<ParameterCotangent>& gradients) const;
  Summand summand(Id leaf, const Expr& term) const;
  bool suits_threads(const Summand& sum) const;
  /// The earliest slot for a task that reads these nodes. Of `own` it reads only its own rows.
  Slot join(bool per_lane, int rows, const std::vector<Id>& own, const std::vector<Id>& others = {});
  void note_read(Id id, int level);
  RowTask& task_at(const Slot& slot);
  /// Gives the level of the write.
  int add(const Write& write, bool per_lane);
  int add(const ContractionTask& task, bool per_lane);
  void schedule(Id id);
  void schedule_member(Id id);
  void assemble(Id id);
  void gather_launches();

  std::vector<int> ready_;  // The first level that can read a node which is not in its own threads.
  std::map<Id, Slot> slots_;
  std::map<Slot, RowTask> row_tasks_;
  std::multimap<Slot, ContractionTask> contraction_tasks_;
};

}  // namespace costate::detail::fused
