// Decides how each node of a function gets its value.
//
// A cheap node is a *formula*: whoever needs an entry computes it on the spot. So slices, broadcasts,
// stencils and biases never pass through memory. Any other node is a *member* of a task that has a thread for
// each row of its arrays, and is stored only if another task reads it. A row is usually one entry. Around a
// small dense layer it is the layer's whole vector, so that a network at each cell stays in registers. Large
// products and long sums are contractions, whose formula reads what a task of their own has stored.
#pragma once

#include <optional>

#include "src/backend/fused/contraction.hpp"
#include "src/backend/fused/function.hpp"

namespace costate::detail::fused {

/// Up to this width a thread can hold a layer's vectors.
constexpr int widest_row = 64;

/// A product of per-lane rows and shared weights.
struct DenseLayer {
  Id input, weights;
  int rows, inputs, outputs;
  std::ptrdiff_t by_input, by_output;  ///< The strides of the weights.
};

struct Value {
  enum Kind : unsigned char {
    formula,
    member,
    given,        ///< A leaf, or what the caller supplies.
    assembled,    ///< A concatenation of many parts, each of which is written into its place.
    transformed,  ///< A Fourier transform, whose operand is written into its place for the library.
  };

  Kind kind = formula;
  int cost = 0;                         ///< Of getting one entry.
  int rows = 0;                         ///< In each lane.
  std::optional<DenseLayer> layer{};    ///< If a thread multiplies its own row.
  std::optional<AxisPattern> copies{};  ///< If it is a map with such a pattern.
  std::optional<Contraction> contraction{};
  std::optional<Division> division{};  ///< Of that.
};

class Values {
 public:
  Values(const Graph& graph, const std::vector<Binding>& given, Target target);
  /// `roots` are the nodes whose values will be asked for.
  void classify(std::span<const Id> roots);

  const Value& operator[](Id id) const { return values_[id]; }
  /// The nodes that matter, operands first.
  const std::vector<Id>& order() const { return order_; }

  /// The node that has the same entries, without reshapes, transfers and copies.
  Id alias(Id id) const;
  /// The same, also without Op::finite, which is applied wherever an entry is read.
  Id core(Id id) const;

  /// Makes members of those factors that are too costly to compute again for each tile.
  void prepare_factors(const Contraction& contraction, const Division& division);

 private:
  void find_rows();
  void classify(Id id);
  std::optional<Contraction> contraction_of(Id id) const;
  int cost_of(Id id) const;

  const Graph& graph_;
  Target target_;
  std::vector<Id> given_, order_;
  std::vector<Value> values_;
};

/// Whether each entry of the node depends on the same entry of its operands alone.
inline bool is_entrywise(const Node& node) { return is_elementwise(node.op) || node.op == Op::cast; }

}  // namespace costate::detail::fused
