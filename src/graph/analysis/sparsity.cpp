#include "src/graph/analysis/sparsity.hpp"

#include <algorithm>
#include <climits>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <utility>

#include "src/device/windows.hpp"
#include "src/graph/root.hpp"
#include "src/graph/routine.hpp"

namespace costate::detail {
namespace {

/// The number of a set of inputs. Set 0 is empty.
using Set = int;

/// Keeps each distinct set once, so that the hidden units of a cell, say, all share one.
class Sets {
 public:
  /// Set i + 1 holds input i alone.
  explicit Sets(int inputs) : capacity_(std::min<std::size_t>(allowance + 256UL * inputs, INT_MAX / 2)) {
    pool_.starts.resize(inputs + 2);
    std::iota(pool_.starts.begin() + 1, pool_.starts.end(), 0);
    pool_.indices.resize(inputs);
    std::iota(pool_.indices.begin(), pool_.indices.end(), 0);
    taken_.resize(inputs);
  }

  std::span<const int> operator[](Set set) const { return pool_.column(set); }
  std::size_t capacity() const { return capacity_; }
  /// Unions are wrong from then on.
  bool exhausted() const { return credit_ < 0 || pool_.indices.size() > capacity_; }

  /// Adds a set to the coming union. That earns the credit from which unions are paid, which keeps the time
  /// linear in the size of the graph.
  void include(Set set) {
    credit_ += 16;
    if (set != 0 && (parts_.empty() || parts_.back() != set)) parts_.push_back(set);
  }

  Set unite() {
    Set result = parts_.empty() ? 0 : parts_[0];
    if (parts_.size() > 1 && !exhausted()) {
      if (parts_ != last_parts_) {
        last_parts_ = parts_;
        last_union_ = merge();
      }
      result = last_union_;
    }
    parts_.clear();
    return result;
  }

 private:
  static constexpr std::int64_t allowance = 1 << 22;

  Set merge() {
    std::ranges::sort(parts_);
    parts_.erase(std::unique(parts_.begin(), parts_.end()), parts_.end());
    merged_.clear();
    for (const Set part : parts_) {
      credit_ -= std::ssize((*this)[part]);
      if (exhausted()) break;
      for (const int input : (*this)[part]) {
        if (std::exchange(taken_[input], 1) == 0) merged_.push_back(input);
      }
    }
    for (const int input : merged_) taken_[input] = 0;
    for (const Set part : parts_) {
      if ((*this)[part].size() == merged_.size()) return part;
    }
    std::ranges::sort(merged_);
    return intern();
  }

  Set intern() {
    std::size_t key = 0;
    for (const int input : merged_) key = (key + input + 1) * 0x9E3779B97F4A7C15U;
    for (auto [at, end] = by_hash_.equal_range(key); at != end; ++at) {
      if (std::ranges::equal((*this)[at->second], merged_)) return at->second;
    }
    pool_.indices.insert(pool_.indices.end(), merged_.begin(), merged_.end());
    pool_.starts.push_back(static_cast<int>(pool_.indices.size()));
    return by_hash_.emplace(key, pool_.columns() - 1)->second;
  }

  Pattern pool_;
  std::unordered_multimap<std::size_t, Set> by_hash_;
  std::size_t capacity_;
  std::int64_t credit_ = allowance;
  std::vector<Set> parts_, last_parts_;
  Set last_union_ = 0;
  std::vector<int> merged_;
  std::vector<char> taken_;
};

/// Whether the table of operations has a rule other than 0 for this operand.
bool passes_derivative(Op op, std::size_t index) {
  static constexpr std::string_view rules[][3] = {
#define COSTATE_RULES(name, operands, smoothness, value, by_a, by_b, by_c) {#by_a, #by_b, #by_c},
      COSTATE_OPERATIONS(COSTATE_RULES)
#undef COSTATE_RULES
  };
  if (op == Op::root) return index == 1;
  return !is_elementwise(op) || rules[static_cast<int>(op)][index] != "0";
}

bool keeps_entries(Op op) { return op == Op::reshape || op == Op::cast || op == Op::transfer; }

/// Finds for each entry of each node the inputs that its derivative depends on.
class Propagation {
 public:
  /// Empty for a node that depends on no input.
  using Entries = std::vector<Set>;

  Propagation(const Graph& graph, std::span<const Expr> inputs, int columns)
      : graph_(graph), sets_(columns), entries_(graph.size()) {
    Set next = 1;
    for (const Expr& input : inputs) {
      for (int i = 0; i < input.size(); ++i) entries_[id_of(input)].push_back(next++);
    }
  }

  const Sets& sets() const { return sets_; }
  Set at(Id id, int entry) const { return entries_[id].empty() ? 0 : entries_[id][entry]; }

  /// False if it gave up.
  bool run(const std::vector<Id>& outputs) {
    std::vector<int> readers(graph_.size());
    for (const Id id : outputs) ++readers[id];
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      if (readers[id] == 0) continue;
      for (const Id from : sources(graph_[id])) ++readers[from];
    }
    for (Id id = 0; id < graph_.size() && !sets_.exhausted(); ++id) {
      if (readers[id] == 0) continue;
      const std::vector<Id> from = sources(graph_[id]);
      if (std::ranges::any_of(from, [&](Id source) { return !entries_[source].empty(); }))
        entries_[id] = through(graph_[id], from);
      for (const Id source : from) {
        if (--readers[source] == 0) entries_[source] = Entries();
      }
    }
    return !sets_.exhausted();
  }

 private:
  static std::vector<Id> sources(const Node& node) {
    std::vector<Id> result;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (passes_derivative(node.op, i)) result.push_back(node.operands[i]);
    }
    return result;
  }

  Entries through(const Node& node, const std::vector<Id>& from) {
    if (is_elementwise(node.op) || keeps_entries(node.op)) {
      return unions(node.size(), [&](int i) {
        for (const Id source : from) sets_.include(at(source, i));
      });
    }
    if (is_external(node.op)) return through_call(node, from);
    if (node.op == Op::convolve && node.convolution->gives == Convolution::results)
      return through_convolution(*node.convolution, from[0], from[1]);
    switch (node.op) {
      case Op::map: return through_map(*node.table, from[0]);
      case Op::concat: return side_by_side(from);
      case Op::matmul: return through_product(node);
      case Op::solve: return through_solve(node);
      case Op::root: return through_root(*node.root, from[0]);
      default:  // Any other operation: every entry depends on every entry of every operand.
        for (const Set set : side_by_side(from)) sets_.include(set);
        return Entries(node.size(), sets_.unite());
    }
  }

  Entries unions(int count, const auto& include_parts) {
    Entries result(count);
    for (int i = 0; i < count && !sets_.exhausted(); ++i) {
      include_parts(i);
      result[i] = sets_.unite();
    }
    return result;
  }

  Entries side_by_side(const std::vector<Id>& parts) const {
    Entries result;
    for (const Id part : parts) {
      for (int i = 0; i < graph_[part].size(); ++i) result.push_back(at(part, i));
    }
    return result;
  }

  Entries through_map(const SparseMatrix& table, Id source) {
    return unions(table.rows(), [&](int row) {
      for (int i = table.starts[row]; i < table.starts[row + 1]; ++i) {
        if (table.values.empty() || table.values[i] != 0) sets_.include(at(source, table.indices[i]));
      }
    });
  }

  /// A routine is applied to each row of its operands. Its derivatives have a pattern by their direction
  /// only, since by their point they cannot be differentiated.
  Entries through_call(const Node& node, const std::vector<Id>& from) {
    const External& user = node.routine->user;
    const bool backward = node.op == Op::external_vjp;
    const int width = backward ? user.outputs : user.inputs, height = backward ? user.inputs : user.outputs;
    const int rows = node.size() / height;
    const Entries of_points =
        from.size() > 1 ? whole_lines({from[0], rows, user.inputs, true}) : Entries(rows);
    if (user.pattern.empty()) {
      const Entries of_rows = whole_lines({from.back(), rows, width, true});
      return unions(node.size(), [&](int i) {
        sets_.include(of_points[i / height]);
        sets_.include(of_rows[i / height]);
      });
    }
    const SparseMatrix table =
        backward ? node.routine->dependencies().transposed() : node.routine->dependencies();
    return unions(node.size(), [&](int i) {
      sets_.include(of_points[i / height]);
      for (int k = table.starts[i % height]; k < table.starts[i % height + 1]; ++k)
        sets_.include(at(from.back(), i / height * width + table.indices[k]));
    });
  }

  /// An unknown depends on all the equations that it is connected with. Those are the rows of `matrix`.
  Entries through_inverse(const Pattern& matrix, int width, const auto& include_equation) {
    const Components components(matrix);
    std::vector<std::vector<int>> rows(components.count);
    for (int row = 0; row < matrix.rows; ++row) rows[components.of_row[row]].push_back(row);
    const Entries of_components = unions(components.count, [&](int component) {
      for (const int row : rows[component]) include_equation(row);
    });
    Entries result;
    for (const int component : components.of_row)
      result.insert(result.end(), width, of_components[component]);
    return result;
  }

  Entries through_solve(const Node& node) {
    const Pattern& matrix = *node.pattern;
    const int width = node.type.shape.columns;
    return through_inverse(matrix, width, [&](int row) {
      for (int i = matrix.starts[row]; i < matrix.starts[row + 1]; ++i)
        sets_.include(at(node.operands[0], i));
      for (int j = 0; j < width; ++j) sets_.include(at(node.operands[1], row * width + j));
    });
  }

  Entries through_root(const RootEquations& equations, Id arguments) {
    const Pattern read = whole_pattern(equations.residual, equations.arguments).transposed();
    return through_inverse(*equations.jacobian.pattern, 1, [&](int row) {
      for (const int argument : read.column(row)) sets_.include(at(arguments, argument));
    });
  }

  /// A factor of a product, as lines along the inner dimension: rows of the left one, columns of the right.
  struct Factor {
    Id id;
    int lines, depth;
    bool by_rows;

    int entry(int line, int k) const { return by_rows ? line * depth + k : k * lines + line; }
  };

  /// For each line of a constant array with zeros, such as a stoichiometric matrix, where it has none.
  std::optional<Pattern> nonzeros_of(const Factor& factor) const {
    const Node* node = &graph_[factor.id];
    while (keeps_entries(node->op)) node = &graph_[node->operands[0]];
    if (node->op != Op::table || std::ranges::count(node->table->values, 0.0) == 0) return std::nullopt;
    Pattern pattern;
    for (int line = 0; line < factor.lines; ++line) {
      for (int k = 0; k < factor.depth; ++k) {
        if (node->table->values[factor.entry(line, k)] != 0) pattern.indices.push_back(k);
      }
      pattern.starts.push_back(static_cast<int>(pattern.indices.size()));
    }
    return pattern;
  }

  Entries through_product(const Node& node) {
    const int rows = node.type.shape.rows, columns = node.type.shape.columns;
    const int depth = graph_[node.operands[0]].size() / rows;
    const Factor left{node.operands[0], rows, depth, !node.transposed.a},
        right{node.operands[1], columns, depth, node.transposed.b};
    if (const std::optional<Pattern> used = nonzeros_of(left)) {
      return unions(node.size(), [&](int i) {
        for (const int k : used->column(i / columns))
          sets_.include(at(right.id, right.entry(i % columns, k)));
      });
    }
    if (const std::optional<Pattern> used = nonzeros_of(right)) {
      return unions(node.size(), [&](int i) {
        for (const int k : used->column(i % columns)) sets_.include(at(left.id, left.entry(i / columns, k)));
      });
    }
    const Entries of_rows = whole_lines(left), of_columns = whole_lines(right);
    return unions(node.size(), [&](int i) {
      sets_.include(of_rows[i / columns]);
      sets_.include(of_columns[i % columns]);
    });
  }

  Entries through_convolution(const Convolution& c, Id images, Id kernel) {
    const int positions = c.windows.positions(), cells = c.windows.cells(), channels = c.inputs / c.groups;
    const Entries of_outputs = whole_lines({kernel, c.outputs, c.depth(), true});
    const Entries of_windows = unions(c.count * c.groups * positions, [&](int i) {
      for (int tap = 0; tap < c.windows.taps(); ++tap) {
        const int cell = c.windows.cell(i % positions, tap);
        for (int channel = 0; cell >= 0 && channel < channels; ++channel)
          sets_.include(at(images, (i / positions * channels + channel) * cells + cell));
      }
    });
    return unions(c.count * c.outputs * positions, [&](int i) {
      sets_.include(of_outputs[i / positions % c.outputs]);
      sets_.include(of_windows[i / positions / (c.outputs / c.groups) * positions + i % positions]);
    });
  }

  Entries whole_lines(const Factor& factor) {
    if (entries_[factor.id].empty()) return Entries(factor.lines);
    return unions(factor.lines, [&](int line) {
      for (int k = 0; k < factor.depth; ++k) sets_.include(at(factor.id, factor.entry(line, k)));
    });
  }

  const Graph& graph_;
  Sets sets_;
  std::vector<Entries> entries_;
};

}  // namespace

Pattern Pattern::full(int rows, int columns) {
  Pattern result{rows};
  result.indices.reserve(static_cast<std::size_t>(rows) * columns);
  for (int j = 0; j < columns; ++j) {
    for (int i = 0; i < rows; ++i) result.indices.push_back(i);
    result.starts.push_back((j + 1) * rows);
  }
  return result;
}

Pattern Pattern::transposed() const {
  Pattern result{columns(), std::vector<int>(rows + 1), std::vector<int>(indices.size())};
  for (const int i : indices) ++result.starts[i + 1];
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  std::vector<int> next = result.starts;
  for (int j = 0; j < columns(); ++j) {
    for (const int i : column(j)) result.indices[next[i]++] = j;
  }
  return result;
}

Pattern Pattern::with_diagonal() const {
  Pattern result{rows};
  for (int j = 0; j < columns(); ++j) {
    std::ranges::set_union(column(j), std::span(&j, 1), std::back_inserter(result.indices));
    result.starts.push_back(static_cast<int>(result.indices.size()));
  }
  return result;
}

std::optional<Pattern> jacobian_pattern(std::span<const Expr> outputs, std::span<const Expr> inputs,
                                        bool however_full) {
  int columns = 0;
  for (const Expr& input : inputs) columns += input.size();
  Propagation propagation(*graph_of(inputs[0]), inputs, columns);
  if (!propagation.run(ids_of(outputs))) return std::nullopt;

  const Sets& sets = propagation.sets();
  std::vector<Set> rows;
  std::size_t count = 0;
  for (const Expr& output : outputs) {
    for (int i = 0; i < output.size(); ++i) {
      rows.push_back(graph_of(output) != nullptr ? propagation.at(id_of(output), i) : 0);
      count += sets[rows.back()].size();
    }
  }
  if (count > sets.capacity() || (!however_full && 2 * count > rows.size() * columns)) return std::nullopt;
  Pattern by_rows{columns};
  for (const Set row : rows) {
    by_rows.indices.insert(by_rows.indices.end(), sets[row].begin(), sets[row].end());
    by_rows.starts.push_back(static_cast<int>(by_rows.indices.size()));
  }
  return by_rows.transposed();
}

Pattern colour_columns(const Pattern& pattern) {
  const int columns = pattern.columns();
  // Column j of this holds the colour of column j.
  Pattern colours{columns, std::vector<int>(columns + 1), std::vector<int>(columns)};
  std::iota(colours.starts.begin(), colours.starts.end(), 0);
  std::iota(colours.indices.begin(), colours.indices.end(), 0);

  std::vector<int> lengths(pattern.rows);
  for (const int i : pattern.indices) ++lengths[i];
  std::size_t work = 0;
  for (const std::size_t length : lengths) work += length * length;
  if (work > (1UL << 28) + 256 * pattern.indices.size()) return colours;

  const Pattern by_rows = pattern.transposed();
  std::vector<int> barred_for(columns, -1);
  colours.rows = 0;
  for (int j = 0; j < columns; ++j) {
    for (const int i : pattern.column(j)) {
      for (const int* other = by_rows.column(i).data(); *other < j; ++other)
        barred_for[colours.indices[*other]] = j;
    }
    int colour = 0;
    while (barred_for[colour] == j) ++colour;
    colours.indices[j] = colour;
    colours.rows = std::max(colours.rows, colour + 1);
  }
  return colours.transposed();
}

}  // namespace costate::detail
