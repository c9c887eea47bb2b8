// Writes the instructions for a graph's nodes, one node after the other, within one function.
#pragma once

#include <unordered_map>

#include "src/backend/llvm/entries.hpp"

namespace costate::detail {

/// What the functions of one text share.
struct IrModule {
  /// The name of the function for what an Op::call calls, which is written when it is first asked for. Its
  /// arguments are the constant pool, its inputs and its outputs.
  const std::string& function_for(const Callee& callee);

  /// Adds a function that is not seen from outside.
  void define(std::string_view name, std::string_view arguments, const IrText& body);

  const Graph& graph;
  const LaneLayout& layout;
  ConstantPool& pool;
  std::set<std::string> declarations{};
  std::map<const Callee*, std::string> callees{};
  std::string text{};
};

class NodeWriter {
 public:
  /// Gives the matrix in which a per-lane node lies that this function does not compute.
  using Locate = std::function<Matrix(Id)>;

  /// `pool_address` is the register that holds ConstantPool::data.
  NodeWriter(IrModule& module, IrText& ir, const std::string& pool_address, Locate locate);

  /// Its operands must have been computed, or be shared, or have a matrix.
  void compute(Id id);

  Array array_of(Id id) { return part_of(id, 0, graph_[id].size()); }

  /// sums += terms, in double. Lanes that are outside `mask` add nothing.
  void accumulate(const Array& terms, Precision precision, const Matrix& sums, const std::string& mask);

  Entries entries;
  /// Nodes that have a matrix of their own even if they are views: activations that are restored. Sorted.
  std::span<const Id> restored;

 private:
  Array part_of(Id id, int first, int count);
  /// Builds an array from one register for each run of entries that share a vector.
  Array in_vectors(int size, Precision precision, const std::function<Register(int first, int count)>& write);
  Register sum_of_products(std::span<const std::pair<Array, Array>> factors, Precision precision);

  Array elementwise(const Node& node);
  Array by_library(const Node& node, const std::vector<Array>& operands);
  Array converted(const Node& node);
  Array mapped(const Node& node);
  Array product(Id id);
  Entry inner_product(const Array& a, const Array& b, Precision precision);
  Array called(const Node& node);

  IrModule& module_;
  const Graph& graph_;
  const LaneLayout& layout_;
  IrText& ir_;
  std::string pool_address_;
  Locate locate_;
  std::unordered_map<Id, Array> arrays_;
  std::unordered_map<Id, int> located_;  // The Entry::source of each node's matrix.
};

}  // namespace costate::detail
