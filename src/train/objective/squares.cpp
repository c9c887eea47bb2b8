// The term is linear in its squares. So the walk is that of a vjp which stops at each square: the cotangent
// that arrives there is its weight.
#include "src/train/objective/squares.hpp"

#include <algorithm>
#include <map>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {
namespace {

/// For each node, whether a parameter can change its value.
std::vector<bool> moved_nodes(const System& system) {
  const Graph& graph = *system.graph;
  std::vector<bool> moved(graph.size());
  for (const Id id : ids_of(system.state)) moved[id] = true;
  for (const System::Trainable& parameter : system.trainable) moved[id_of(parameter.leaf)] = true;
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id from : graph[id].operands)
      moved[id] = moved[id] || (moved[from] && graph[id].op != Op::detach);
  }
  return moved;
}

class Walk {
 public:
  Walk(const System& system, std::string_view name) : name_(name), moved_(moved_nodes(system)) {}

  Squares from(const Expr& term) {
    pass(term, typed_like(1, term));
    while (!pending_.empty()) {  // Users come before their operands, so each weight is complete.
      const auto last = pending_.extract(std::prev(pending_.end()));
      if (!is_zero(last.mapped())) visit(graph_of(term)->expr(last.key()), last.mapped());
    }
    return std::move(squares_);
  }

 private:
  bool moves(const Expr& value) const { return moved_[id_of(value)]; }

  void pass(const Expr& value, const Expr& weight) {
    if (moves(value)) pending_[id_of(value)] += weight;
  }

  void add_square(const Expr& root, const Expr& weight) {
    if (constant_value(weight).value_or(0) < 0) refuse_as_squares(name_, "it subtracts a square");
    squares_.roots.push_back(on_host(root));
    squares_.weights.push_back(broadcast(weight, root.shape()));
  }

  /// Moves the factors of `value` that stand still into the weight, and returns the rest.
  Expr without_factors(Expr value, Expr& weight) const {
    for (;;) {
      const Op op = node_of(value).op;
      if (op == Op::negate) {
        weight = -weight;
        value = operand(value, 0);
        continue;
      }
      if (op != Op::multiply && op != Op::divide) return value;
      Expr kept = operand(value, 0), factor = operand(value, 1);
      if (op == Op::multiply && moves(factor)) std::swap(kept, factor);
      if (moves(factor)) return value;
      weight = scale(weight, op == Op::divide ? 1 / on_host(factor) : on_host(factor));
      value = kept;
    }
  }

  void visit(const Expr& value, Expr weight) {
    if (const Expr rest = without_factors(value, weight); !same(rest, value)) return pass(rest, weight);
    const Node& node = node_of(value);
    const auto at = [&](int index) { return operand(value, index); };
    switch (node.op) {
      case Op::square: return add_square(at(0), weight);
      case Op::multiply: {
        const Expr root = without_factors(at(0), weight);
        if (same(root, without_factors(at(1), weight))) return add_square(root, weight);
        refuse_as_squares(name_, "it has a product of two factors that both depend on parameters");
      }
      case Op::add:
      case Op::subtract: pass(at(0), weight); return pass(at(1), node.op == Op::add ? weight : -weight);
      case Op::select:
        if (moves(at(0))) refuse_as_squares(name_, "it has a condition that depends on parameters");
        pass(at(1), select(on_host(at(0)), weight, 0));
        return pass(at(2), select(on_host(at(0)), 0, weight));
      case Op::reshape:
      case Op::cast:
      case Op::transfer: return pass(at(0), reshape(weight, at(0).shape()));
      case Op::map: return pass(at(0), apply_map(node.table->transposed(), weight, at(0).shape()));
      case Op::concat:
        for (int i = 0, first = 0; i < std::ssize(node.operands); first += at(i++).size())
          pass(at(i), reshape(slice(weight, first, at(i).size()), at(i).shape()));
        return;
      case Op::matmul:
        if (value.size() == 1 && same(unshaped(at(0)), unshaped(at(1)))) return add_square(at(0), weight);
        [[fallthrough]];
      default:
        refuse_as_squares(
            name_,
            fmt::format("it depends on parameters outside a square{}",
                        is_elementwise(node.op) ? fmt::format(", through {}", info(node.op).name) : ""));
    }
  }

  static Expr unshaped(const Expr& value) {
    return node_of(value).op == Op::reshape ? operand(value, 0) : value;
  }

  std::string_view name_;
  std::vector<bool> moved_;
  std::map<Id, Expr> pending_;
  Squares squares_;
};

}  // namespace

Squares squares_of(const System& system, std::string_view name, const Expr& term) {
  return Walk(system, name).from(term);
}

void refuse_as_squares(std::string_view name, std::string_view reason) {
  throw NoSquares(fmt::format(
      "{} is not a sum of squares: {}. Least squares takes terms such as square(r) or squared_error, with "
      "weights that no parameter moves; for any other loss use L-BFGS",
      name, reason));
}

}  // namespace costate::detail
