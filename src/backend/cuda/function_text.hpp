// Writes a graph as the text of a function for one GPU thread.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// The weights of the layers that a warp multiplies together. They follow the parameters, in the order that
/// `warp_product` reads.
class PackedWeights {
 public:
  explicit PackedWeights(std::size_t parameters) : parameters_(parameters) {}

  /// Where those of a layer begin, counted from the first parameter.
  std::size_t place(std::size_t first, int inputs, int outputs, std::ptrdiff_t by_input,
                    std::ptrdiff_t by_output);

  std::vector<int> sources;  ///< The parameter for each place after the last of those, or -1 for zero.
  int scratch = 0;           ///< The numbers that a warp needs for the products.

 private:
  std::size_t parameters_;
  std::map<std::tuple<std::size_t, int, int, std::ptrdiff_t, std::ptrdiff_t>, std::size_t> places_;
};

/// Writes one lane's computation as C++ statements over a type T and a constant `Compact`, with the
/// parameters in `p`. Casts and transfers vanish. Names are numbered, so nothing that a user wrote appears.
class FunctionText {
 public:
  /// With `packed`, the function has a `warp`, whose threads call it together and share its large products.
  explicit FunctionText(const Graph& graph, PackedWeights* packed = nullptr)
      : graph_(graph), packed_(packed) {}

  /// Says that these inputs lie one after the other at `pointer`.
  void bind(std::span<const Expr> inputs, const std::string& pointer);
  /// Computes a value unless that has been done, and returns the text of a pointer to its entries.
  std::string pointer_to(const Expr& value);
  /// Computes values, and stores them one after the other at `pointer`.
  void store(std::span<const Expr> values, const std::string& pointer);
  void line(const std::string& statement) { text_ += "    " + statement + '\n'; }

  const std::string& text() const { return text_; }

 private:
  struct Place {
    std::string base;
    std::size_t offset = 0;
  };

  void define(Id id);
  void multiply(Id id, const std::string& name);
  void solve(Id id, const std::string& name);
  void find_root(Id id, const std::string& name);
  /// Writes a sparse matrix to a dense one, row by row.
  void spread(const Pattern& pattern, Id entries, const std::string& matrix);
  bool multiply_in_warp(Id id, const std::string& name);
  const Place& place_of(Id id);
  std::string pointer(Id id);
  std::string entry(Id id, const std::string& index);
  std::string declare(Id id);
  void for_each_entry(int size, const std::function<std::string(const std::string&)>& statement);

  const Graph& graph_;
  PackedWeights* packed_;
  std::map<Id, Place> places_;
  int names_ = 0;
  std::string text_;
};

/// The matrix of a solve or a root lies in the memory of one thread.
constexpr std::size_t most_small_unknowns = 32;

/// What computing some values takes in one lane.
struct Effort {
  std::size_t operations = 0;
  std::size_t largest_array = 0;
  std::size_t most_unknowns = 0;  ///< Of a solve or a root.
  bool multiplies_matrices = false;
  std::size_t statements = 0;  ///< The operations, where a product that stays a loop counts as one pass.
};

Effort effort_of(const Graph& graph, std::span<const Expr> values);

/// Why the graph cannot be written as text, or nothing.
std::string obstacle_to_text(const Graph& graph);

}  // namespace costate::detail
