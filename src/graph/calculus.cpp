// The derivatives that users write in their equations, in terms of the graph's own jvp and vjp.
#include <algorithm>
#include <array>
#include <costate/derivatives.hpp>
#include <map>
#include <set>

#include "src/base/fail.hpp"
#include "src/graph/analysis/inner_layers.hpp"
#include "src/graph/analysis/sparsity.hpp"
#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"

namespace costate {
namespace detail {
namespace {

using Exprs = std::vector<Expr>;

/// A divergence takes a closed form that spares so many. Below that it gains little, and its matrix would
/// keep the model out of an ensemble's kernel.
constexpr int least_spared_multiplications = 4000;

/// An entry of a node.
using Entry = std::pair<Id, int>;

/// The entries of leaves and variables that `x` consists of. Any other node may be simplified away in what is
/// computed from it, so a derivative by it could miss a part.
std::vector<Entry> sources_of(std::string_view where, const Graph& graph, Id x) {
  const Node& node = graph[x];
  std::vector<Entry> entries;
  if (node.op == Op::input || node.op == Op::parameter || node.op == Op::copy) {
    for (int i = 0; i < node.size(); ++i) entries.emplace_back(x, i);
  } else if (node.op == Op::map && node.table->is_gather()) {
    const std::vector<Entry> all = sources_of(where, graph, node.operands[0]);
    for (const int index : node.table->indices) entries.push_back(all[index]);
  } else if (node.op == Op::concat || node.op == Op::reshape || node.op == Op::cast ||
             node.op == Op::transfer) {
    for (const Id part : node.operands)
      std::ranges::copy(sources_of(where, graph, part), std::back_inserter(entries));
  } else {
    fail(
        "{}: the second argument must be states, parameters or other symbols, or entries of them; to "
        "differentiate by a computed value, pass it through variable() before you use it",
        where);
  }
  return entries;
}

/// Rules take two shortcuts that suit only a derivative which is computed beside its function. They set
/// factors that are not finite to zero, and they hide the jump in the slope of a relu.
Expr as_equation(const Expr& derivative) {
  return rewrite({&derivative, 1}, [](const Expr& y, const Exprs& operands) -> std::optional<Expr> {
    const Op op = node_of(y).op;
    if (op == Op::finite) return operands[0];
    if (op == Op::copy) return y;
    if (op != Op::select || node_of(operands[0]).op != Op::relu) return std::nullopt;
    return select(operand(operands[0], 0) > 0, operands[1], operands[2]);
  })[0];
}

/// The derivative of f by x.
class Derivative {
 public:
  Derivative(std::string_view where, const Expr& f, const Expr& x) : where_(where), x_(x) {
    if (graph_of(x) == nullptr)
      fail("{}: the second argument is a plain number, and no symbol of a model", where);
    f_ = own(f);
    const Graph& graph = *graph_of(x);
    const std::vector<Entry> sources = sources_of(where, graph, id_of(x));
    std::map<Id, int> firsts;
    for (const auto& [leaf, entry] : sources) {
      if (firsts.try_emplace(leaf, size_).second)
        size_ += leaves_.emplace_back(graph_of(x)->expr(leaf)).size();
      columns_.push_back(firsts[leaf] + entry);
    }
    if (std::set(columns_.begin(), columns_.end()).size() < columns_.size())
      fail("{}: the second argument has an entry twice", where);
    const std::vector<bool> moves = graph.dependents(ids_of(leaves_));
    for (const Expr& leaf : leaves_) {
      if (node_of(leaf).op == Op::copy && moves[node_of(leaf).operands[0]])
        fail("{}: the second argument has both a variable and something that it is computed from", where);
    }
  }

  Expr forward(const Expr& direction) const {
    const Expr all = scatter_add(shaped("direction", direction, x_), columns_, size_);
    Exprs tangents;
    for (int first = 0; const Expr& leaf : leaves_) {
      tangents.push_back(like(reshape(slice(all, first, leaf.size()), leaf.shape()), leaf));
      first += leaf.size();
    }
    return tangent(f_, tangents);
  }

  Expr backward(const Expr& weights) const {
    const Expr cotangent = like(shaped("weights", weights, f_), f_);
    Exprs parts = vjp({&f_, 1}, leaves_, {&cotangent, 1});
    for (Expr& part : parts) part = like(part, x_);
    return as_equation(reshape(gather(concat(parts), columns_), x_.shape()));
  }

  /// By rows or by columns, whichever takes fewer products.
  Expr matrix() const {
    const Shape shape{f_.size(), x_.size()};
    check_shape(where_, shape);
    const Pattern by_columns = pattern();
    const Pattern by_rows = by_columns.transposed();
    const Pattern of_columns = colour_columns(by_columns), of_rows = colour_columns(by_rows);
    const bool is_forward = of_columns.columns() <= of_rows.columns();
    const Pattern& colours = is_forward ? of_columns : of_rows;
    const Pattern& lines = is_forward ? by_columns : by_rows;
    Exprs products;
    std::vector<SparseEntry> places;
    for (int colour = 0; colour < colours.columns(); ++colour) {
      products.push_back(is_forward ? along(colours.column(colour))
                                    : like(against(colours.column(colour)), f_));
      for (const int line : colours.column(colour)) {
        for (const int other : lines.column(line)) {
          const int place = is_forward ? other * shape.columns + line : line * shape.columns + other;
          places.push_back({place, colour * lines.rows + other, 1});
        }
      }
    }
    if (places.empty()) return graph_of(f_)->constant(0, type_of(f_).with(shape));
    const Expr all = concat(products);
    return apply_map(SparseMatrix::from_entries(shape.size(), all.size(), places), all, shape);
  }

  Expr trace() const {
    require_square();
    const Pattern colours = colour_columns(pattern().with_diagonal());
    Expr total;
    Exprs held;
    for (const InnerLayer& layer : inner_layers(f_, leaves_)) {
      if ((colours.columns() - 1LL) * layer.matrix.size() < least_spared_multiplications) continue;
      if (const std::optional<Expr> share = trace_through(layer)) {
        total = *share;
        held = {layer.product};
        break;
      }
    }
    for (int colour = 0; colour < colours.columns(); ++colour) {
      const std::span<const int> entries = colours.column(colour);
      total += sum(gather(tangent(f_, seeds(entries), held), {entries.begin(), entries.end()}));
    }
    return total;
  }

  Expr estimate_of_trace(const Expr& noise) const {
    require_square();
    if (noise.shape() != x_.shape())
      fail("{}: the noise is {}, but the second argument is {}", where_, describe(noise.shape()),
           describe(x_.shape()));
    const Expr signs = sign(own(noise));
    return like(dot(like(signs, x_), backward(reshape(signs, f_.shape()))), f_);
  }

 private:
  static Expr like(const Expr& value, const Expr& other) { return placed_like(value, node_of(other)); }

  Expr own(const Expr& value) const {
    if (graph_of(value) == nullptr)
      return graph_of(x_)->constant(Access::number(value), type_of(x_).with({}));
    if (graph_of(value) != graph_of(x_))
      fail("{}: the arguments are expressions of different models", where_);
    return value;
  }

  Expr shaped(std::string_view what, const Expr& value, const Expr& other) const {
    if (value.size() != 1 && value.shape() != other.shape())
      fail("{}: the {} must be {}, and not {}", where_, what, describe(other.shape()),
           describe(value.shape()));
    return broadcast(own(value), other.shape());
  }

  void require_square() const {
    if (f_.size() != x_.size())
      fail("{}: the function has {} entries, but the second argument has {}", where_, f_.size(), x_.size());
  }

  /// Nothing passes through the nodes that are `held`.
  Expr tangent(const Expr& value, Exprs of_leaves, const Exprs& held = {}) const {
    of_leaves.resize(leaves_.size() + held.size());
    return as_equation(jvp({&value, 1}, joined(leaves_, held), of_leaves)[0]);
  }

  /// The sum of some columns of the Jacobian.
  Expr along(std::span<const int> entries) const { return tangent(f_, seeds(entries)); }

  /// The tangents of the leaves, if these entries of x have 1. Each leaf has a table of its own, so that its
  /// zeros fold.
  Exprs seeds(std::span<const int> entries) const {
    std::vector<double> seed(size_);
    for (const int entry : entries) seed[columns_[entry]] = 1;
    Exprs tangents;
    for (auto first = seed.begin(); const Expr& leaf : leaves_) {
      tangents.push_back(graph_of(leaf)->table({first, first + leaf.size()}, type_of(leaf)));
      first += leaf.size();
    }
    return tangents;
  }

  /// A cotangent of f, in which these entries are 1.
  Expr ones_at(std::span<const int> entries) const {
    std::vector<double> seed(f_.size());
    for (const int entry : entries) seed[entry] = 1;
    return graph_of(f_)->table(std::move(seed), type_of(f_));
  }

  /// The sum of some rows.
  Expr against(std::span<const int> entries) const { return backward(ones_at(entries)); }

  /// What passes through the layer is B diag(s) W diag(r) A, with the slopes r and s of its activations. Its
  /// trace is s' (W * (A B)') r, where * is entrywise. That takes one product in place of one for each entry
  /// of x, provided that all lanes share A and B, as they do in a network with two hidden layers.
  std::optional<Expr> trace_through(const InnerLayer& layer) const {
    Exprs columns, rows;
    for (int i = 0; i < x_.size(); ++i) {
      columns.push_back(tangent(layer.before, seeds({&i, 1})));
      rows.push_back(as_equation(vjp({&f_, 1}, {&layer.after, 1}, std::array{ones_at({&i, 1})})[0]));
      if (node_of(columns.back()).per_lane || node_of(rows.back()).per_lane) return std::nullopt;
    }
    const auto stacked = [&](const Exprs& parts) {
      return reshape(concat(parts), {x_.size(), parts[0].size()});
    };
    const auto slope = [](const Expr& value, const Expr& by) {
      return as_equation(jvp({&value, 1}, {&by, 1}, std::array{Expr(1)})[0]);
    };
    if (!layer.has_row_for_each_output) std::swap(rows, columns);
    const Expr matrix = layer.matrix * matmul(stacked(rows), stacked(columns), {.a = true});
    const Expr r = reshape(slope(layer.vector, layer.before), {1, layer.vector.size()});
    return like(dot(slope(layer.after, layer.product),
                    reshape(matmul(r, matrix, {.b = layer.has_row_for_each_output}), layer.after.shape())),
                f_);
  }

  Pattern pattern() const {
    const std::optional<Pattern> of_leaves = jacobian_pattern({&f_, 1}, leaves_, true);
    if (!of_leaves) {
      check_shape(where_, {f_.size(), x_.size()});
      return Pattern::full(f_.size(), x_.size());
    }
    Pattern result{f_.size()};
    for (const int column : columns_) {
      std::ranges::copy(of_leaves->column(column), std::back_inserter(result.indices));
      result.starts.push_back(static_cast<int>(result.indices.size()));
    }
    return result;
  }

  std::string_view where_;
  Expr x_, f_;
  Exprs leaves_;
  int size_ = 0;              // Of all leaves.
  std::vector<int> columns_;  // For each entry of x, its place among those of the leaves.
};

Expr gradient_of(std::string_view where, const Expr& scalar, const Expr& x) {
  if (scalar.size() != 1)
    fail("{}: the first argument is an array of {}, but must be one number; take its sum, or its jacobian",
         where, describe(scalar.shape()));
  return Derivative(where, scalar, x).backward(1);
}

}  // namespace
}  // namespace detail

using detail::Derivative;

Expr variable(const Expr& value) {
  detail::Graph* graph = detail::graph_of(value);
  if (graph == nullptr) detail::fail("variable: a plain number belongs to no model; use Model::array");
  return graph->add({.op = detail::Op::copy,
                     .type = detail::type_of(value),
                     .operands = {detail::id_of(value)},
                     .symbol = graph->new_symbol()});
}

Expr grad(const Expr& scalar, const Expr& x) { return detail::gradient_of("grad", scalar, x); }

Expr jvp(const Expr& f, const Expr& x, const Expr& direction) {
  return Derivative("jvp", f, x).forward(direction);
}

Expr vjp(const Expr& f, const Expr& x, const Expr& weights) {
  return Derivative("vjp", f, x).backward(weights);
}

Expr jacobian(const Expr& f, const Expr& x) { return Derivative("jacobian", f, x).matrix(); }

Expr hessian(const Expr& scalar, const Expr& x) {
  return Derivative("hessian", detail::gradient_of("hessian", scalar, x), x).matrix();
}

Expr divergence(const Expr& f, const Expr& x) { return Derivative("divergence", f, x).trace(); }

Expr divergence(const Expr& f, const Expr& x, const Expr& noise) {
  return Derivative("divergence", f, x).estimate_of_trace(noise);
}

}  // namespace costate
