#pragma once

#include <functional>
#include <map>
#include <string>
#include <tuple>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// Copies of matrices of parameters, stored the other way round, which a CPU keeps after the parameters.
class Transposes {
 public:
  explicit Transposes(std::size_t parameters) : end_(parameters) {}

  /// Where the copy of the row-major matrix at `offset` lies.
  std::size_t place(std::size_t offset, int rows, int columns);
  /// Of the parameters with the copies.
  std::size_t size() const { return end_; }
  /// Statements that make the copies in `p`.
  const std::string& text() const { return text_; }

 private:
  std::map<std::tuple<std::size_t, int, int>, std::size_t> places_;
  std::size_t end_;
  std::string text_;
};

/// Writes one lane's computation as C++ statements over a type T and a constant `Compact`, with the
/// parameters in `p`. Casts and transfers vanish. Names are numbered, so nothing that a user wrote appears.
/// With `in_lanes`, all but the parameters are vectors of a type V; see simd_operations.hpp.
class FunctionText {
 public:
  FunctionText(const Graph& graph, Transposes& transposes, bool in_lanes)
      : graph_(graph), transposes_(transposes), in_lanes_(in_lanes) {}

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
  const Place& place_of(Id id);
  std::string pointer(Id id);
  std::string entry(Id id, const std::string& index);
  std::string declare(Id id);
  std::string literal(double number) const;
  std::string spread(const std::string& number) const;
  void for_each_entry(int size, const std::function<std::string(const std::string&)>& statement);

  const Graph& graph_;
  Transposes& transposes_;
  bool in_lanes_;
  std::map<Id, Place> places_;
  int names_ = 0;
  std::string text_;
};

/// What computing some values takes in one lane.
struct Effort {
  std::size_t operations = 0, arrays = 0;
  std::size_t exponentials = 0;  ///< A CPU inlines these, as dozens of instructions each.
  int largest_array = 0;
  bool multiplies_matrices = false;
};

Effort effort_of(const Graph& graph, std::span<const Expr> values);

/// What `derivatives` read of the work for `values`, and could not form again without a matrix product.
std::vector<Expr> activations(Graph& graph, std::span<const Expr> values, std::span<const Expr> derivatives);

/// Why the graph cannot be written as text, or nothing.
std::string obstacle_to_text(const Graph& graph);

}  // namespace costate::detail
