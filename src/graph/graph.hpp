// The graph: a growing list of nodes in which operands come before their users and equal nodes are
// one node. A node describes one lane; whether it is the same in all lanes follows from its leaves.
#pragma once

#include <atomic>
#include <costate/events.hpp>
#include <deque>
#include <limits>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "src/graph/operations.hpp"
#include "src/graph/sparse_matrix.hpp"

namespace costate::detail {

using Id = int;
struct Convolution;
struct Pattern;
struct RootEquations;
struct Routine;

/// Where a value lives: 0 is the host and i + 1 is cuda:i. In a model's own graph each network has a
/// negative place, which the model maps to a device when it is prepared.
using Place = int;
constexpr Place host = 0;
inline Place place_of(Device device) { return device.index() + 1; }
inline Device device_of(Place place) { return place == host ? Device::cpu() : Device::cuda(place - 1); }

struct Type {
  Shape shape{};
  Precision precision = Precision::f64;
  Place place = host;

  Type with(Shape other) const { return {other, precision, place}; }
  bool operator==(const Type&) const = default;
};

/// In a graph that is run, Node::symbol of a parameter leaf says which vector it reads, and Node::offset
/// is its index in the flat vector.
enum ParameterSet : int { parameter_values, parameter_direction };

/// What an Op::call computes: nodes of the same graph.
struct Callee {
  std::vector<Id> inputs, outputs;
};

struct Node {
  Op op = Op::constant;
  Type type{};
  std::vector<Id> operands{};
  double value = 0;                                  ///< constant
  int symbol = 0;                                    ///< input: which one; parameter: which block or set
  std::size_t offset = 0;                            ///< parameter: its first entry
  Transposed transposed{};                           ///< matmul, solve
  Memory memory = Memory::mapped;                    ///< transfer
  std::shared_ptr<const SparseMatrix> table{};       ///< table, map
  std::shared_ptr<const Convolution> convolution{};  ///< convolve
  std::shared_ptr<const Routine> routine{};          ///< external and its derivatives
  std::shared_ptr<const Callee> callee{};            ///< call
  std::shared_ptr<const Pattern> pattern{};          ///< solve
  std::shared_ptr<const RootEquations> root{};       ///< root
  bool is_data = false;                              ///< input: a model's data, which may be missing
  bool per_lane = false;                             ///< Depends on an input. Set by the graph.

  int size() const { return type.shape.size(); }
};

/// A place where a network is applied. The input has a row for each use.
struct NetworkCall {
  std::string network;
  Id input, output;
  int inputs;

  auto operator<=>(const NetworkCall&) const = default;
};

class Graph : public std::enable_shared_from_this<Graph> {
 public:
  const Node& operator[](Id id) const { return nodes_[id]; }
  Id size() const { return static_cast<Id>(nodes_.size()); }
  Expr expr(Id id);

  /// Adds the node as it is, unless an equal one is there. To simplify as well, use build.hpp.
  Expr add(Node node);
  Expr constant(double value, Type type);
  Expr table(std::vector<double> values, Type type);
  /// A new per-lane value that the caller of a program supplies, in double on the host.
  Expr input(Shape shape = {});
  int new_symbol() { return symbols_++; }

  /// The nodes that `roots` are computed from, in order. The search does not pass through `cuts`.
  std::vector<Id> reachable(std::span<const Id> roots, std::span<const Id> cuts = {}) const;
  /// For each node, whether it is or is computed from one of `sources`.
  std::vector<bool> dependents(std::span<const Id> sources) const;

  /// Says that the graph has been put to use, and may be called from any thread. The nodes that were added
  /// since the use before are removed at the next addition, if no expression refers to any of them by then.
  /// So a loop that makes an expression for each call does not grow the model.
  void note_use() const { std::atomic_ref(is_used_).store(true, std::memory_order_relaxed); }
  /// A copy with the same ids.
  std::shared_ptr<Graph> clone() const;

  /// A network's layers are ordinary nodes, so this alone shows where it begins.
  std::set<NetworkCall> network_calls;
  /// A call of a Fourier transform of up to so many numbers is written in stages when it is copied here.
  int largest_staged_transform = 0;

 private:
  void begin_recent_nodes();

  std::deque<Node> nodes_;  // References stay valid as it grows.
  std::unordered_multimap<std::size_t, Id> by_hash_;
  std::unordered_map<std::size_t, std::weak_ptr<const SparseMatrix>> long_tables_;  // By their hash.
  int symbols_ = 0;
  std::uintptr_t user_ = 0;  // The thread that is adding a node.
  mutable bool is_used_ = false;
  Id first_recent_ = std::numeric_limits<Id>::max();
  std::weak_ptr<std::shared_ptr<Graph>>
      recent_owner_;  // The expressions of recent nodes own the graph through it.
};

/// What a Crossing holds.
struct Surface {
  Expr value;
  int direction = 0;  ///< 1 for upward, -1 for downward, 0 for both.
};

struct Access {
  static Expr make(std::shared_ptr<Graph> graph, Id id) {
    Expr expr;
    expr.graph_ = std::move(graph);
    expr.node_ = id;
    return expr;
  }
  static Graph* graph(const Expr& expr) { return expr.graph_.get(); }
  static Id id(const Expr& expr) { return expr.node_; }
  static double number(const Expr& expr) { return expr.number_; }

  static Event event(const Expr& symbol) {
    Event event;
    event.symbol_ = symbol;
    return event;
  }
  static const Expr& symbol(const Event& event) { return event.symbol_; }

  static Crossing crossing(const Surface& surface) {
    Crossing crossing;
    crossing.value_ = surface.value;
    crossing.direction_ = surface.direction;
    return crossing;
  }
  static Surface surface(const Crossing& crossing) { return {crossing.value_, crossing.direction_}; }
};

/// Null for a plain number.
inline Graph* graph_of(const Expr& expr) { return Access::graph(expr); }
inline Id id_of(const Expr& expr) { return Access::id(expr); }
inline const Node& node_of(const Expr& expr) { return (*graph_of(expr))[id_of(expr)]; }
inline Type type_of(const Expr& expr) { return graph_of(expr) != nullptr ? node_of(expr).type : Type{}; }
inline Expr operand(const Expr& expr, int index) {
  return graph_of(expr)->expr(node_of(expr).operands[index]);
}

inline bool same(const Expr& a, const Expr& b) { return graph_of(a) == graph_of(b) && id_of(a) == id_of(b); }

inline std::vector<Expr> joined(std::vector<Expr> first, const std::vector<Expr>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The number of rows that these take in a matrix with a row for each entry.
inline int rows_of(std::span<const Expr> group) {
  int rows = 0;
  for (const Expr& value : group) rows += value.size();
  return rows;
}

/// The multiplications of a product, in one lane.
std::size_t multiplications(const Graph& graph, const Node& product);

/// Tells whether two lists of expressions are the same, whatever else their graphs hold. It may differ
/// between builds.
std::size_t structure_hash(std::span<const Expr> exprs);

/// Leaves out plain numbers.
std::vector<Id> ids_of(std::span<const Expr> exprs);

}  // namespace costate::detail
