#include "src/graph/analysis/signs.hpp"

#include <algorithm>
#include <cmath>

#include "src/graph/analysis/structure.hpp"

namespace costate::detail {
namespace {

using enum Sign;

Sign either(Sign a, Sign b) { return static_cast<Sign>(static_cast<int>(a) | static_cast<int>(b)); }
Sign opposite(Sign a) { return a == plus ? minus : a == minus ? plus : a; }
Sign times(Sign a, Sign b) {
  if (a == zero || b == zero) return zero;
  return a == plus ? b : a == minus ? opposite(b) : any;
}
Sign sign_of(double number) { return number > 0 ? plus : number < 0 ? minus : zero; }
Sign sign_of(const std::vector<double>& numbers) {
  Sign result = numbers.empty() ? plus : zero;
  for (const double number : numbers) result = either(result, sign_of(number));
  return result;
}

bool is_never_negative(Op op) {
  return op == Op::exp || op == Op::cosh || op == Op::sigmoid || op == Op::softplus || op == Op::square ||
         op == Op::abs || op == Op::relu || op == Op::sqrt || op == Op::hypot || is_comparison(op);
}

/// It has the sign of its operand, and rises with it.
bool is_odd(Op op) {
  return is_identity(op) || op == Op::finite || op == Op::log1p || op == Op::atan || op == Op::sinh ||
         op == Op::tanh || op == Op::asinh || op == Op::expm1 || op == Op::elu || op == Op::erf ||
         op == Op::sign;
}

bool mixes_entries(Op op) { return op == Op::map || is_product(op) || op == Op::concat; }

/// A square matrix that is negative on its diagonal alone, as that of diffusion is.
bool only_passes_on(const SparseMatrix& table) {
  return table.rows() == table.columns && std::ranges::all_of(table.entries(), [](const SparseEntry& entry) {
           return entry.row == entry.column ? entry.value <= 0 : entry.value >= 0;
         });
}

}  // namespace

Signs::Signs(const Graph& graph, std::span<const Expr> changing, std::span<const Expr> positive)
    : graph_(graph),
      changes_(graph.dependents(ids_of(changing))),
      general_(graph.size(), plus),
      slope_(graph.size(), zero),
      visits_(graph.size()),
      budget_(1'000'000 + std::ptrdiff_t{20} * graph.size()) {
  for (const Id id : ids_of(changing)) general_[id] = any;
  for (const Id id : ids_of(positive)) general_[id] = plus;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::input || node.op == Op::parameter) continue;
    general_[id] = value_of(node, general_);
    if (!changes_[id] && general_[id] == any) general_[id] = plus;
  }
  value_ = general_;
}

Sign Signs::value_of(const Node& node, const std::vector<Sign>& known) const {
  if (node.op == Op::constant) return sign_of(node.value);
  if (node.op == Op::table) return sign_of(node.table->values);
  const Sign a = known[node.operands.front()], b = known[node.operands.back()];
  switch (node.op) {
    case Op::negate: return opposite(a);
    case Op::add: return either(a, b);
    case Op::subtract: return either(a, opposite(b));
    case Op::multiply:
    case Op::scale:
    case Op::damp:
    case Op::matmul:
    case Op::convolve: return times(a, b);
    case Op::divide: return times(a, b == zero ? plus : b);
    case Op::select: return either(known[node.operands[1]], b);
    case Op::max:
      if (a == zero || b == zero) return either(a, b) == minus || a == b ? zero : plus;
      return a == plus || b == plus ? plus : either(a, b);
    case Op::min: return either(a, b) == plus && (a == zero || b == zero) ? zero : either(a, b);
    case Op::square:
    case Op::abs:
    case Op::relu:
    case Op::sqrt: return a == zero ? zero : plus;
    case Op::sin:
    case Op::tan: return a == zero ? zero : any;
    case Op::pow:
      if (a == zero && b == plus) return zero;
      return is_whole_power(graph_, node) && std::fmod(graph_[node.operands[1]].value, 2) != 0 && a != zero
                 ? a
                 : plus;
    case Op::map: return times(sign_of(node.table->values), a);
    default: break;
  }
  if (is_never_negative(node.op)) return plus;
  if (!is_odd(node.op) && !rearranges(node.op)) return any;
  Sign result = zero;
  for (const Id from : node.operands) result = either(result, known[from]);
  return result;
}

Sign Signs::slope_of(const Node& node, const std::vector<Sign>& values) const {
  Sign all = zero;
  for (const Id from : node.operands) all = either(all, slope_[from]);
  if (all == zero || is_comparison(node.op) || node.op == Op::floor) return zero;
  const Sign a = values[node.operands.front()], b = values[node.operands.back()];
  const Sign da = slope_[node.operands.front()], db = slope_[node.operands.back()];
  switch (node.op) {
    case Op::negate: return opposite(da);
    case Op::subtract: return either(da, opposite(db));
    case Op::multiply:
    case Op::scale:
    case Op::damp:
    case Op::matmul:
    case Op::convolve: return either(times(da, b), times(a, db));
    case Op::divide: return either(times(da, b == zero ? plus : b), opposite(times(a, db)));
    case Op::square:
    case Op::cosh: return times(a, da);
    case Op::abs: return times(a == zero ? plus : a, da);
    case Op::pow: return db == zero ? times(b, da) : any;
    case Op::sin:
    case Op::tan: return a == zero ? da : any;
    case Op::cos: return a == zero ? zero : any;
    case Op::hypot: return either(times(a == zero ? plus : a, da), times(b == zero ? plus : b, db));
    case Op::tanh_slope:
    case Op::lgamma:
    case Op::polygamma: return any;
    case Op::map: return times(sign_of(node.table->values), da);
    default: return is_opaque(node.op) || node.op == Op::lookup ? any : all;
  }
}

/// The changing nodes below a root, and the atoms next to them, in order.
std::vector<Id> Signs::read(Id root, bool only_decisive) {
  std::vector<Id> found{root};
  visits_[root] = ++visit_;
  for (std::size_t next = 0; next < found.size(); ++next) {
    const Id id = found[next];
    const Node& node = graph_[id];
    if (!changes_[id] || (only_decisive && (value_[id] == zero || is_never_negative(node.op)))) continue;
    for (std::size_t i = only_decisive && node.op == Op::select ? 1 : 0; i < node.operands.size(); ++i) {
      const Id from = node.operands[i];
      // A power is not negative whatever its exponent, nor is the larger of two numbers if one is not.
      const bool is_idle = (node.op == Op::pow && i == 1) || (node.op == Op::max && value_[from] == any);
      if (visits_[from] == visit_ || (only_decisive && is_idle)) continue;
      visits_[from] = visit_;
      found.push_back(from);
    }
  }
  budget_ -= std::ssize(found);
  std::ranges::sort(found);
  return found;
}

Signs::AtZero Signs::at_zero(const Expr& state, const Expr& rate) {
  if (budget_ < 0) return {};
  AtZero result;
  for (const Id id : read(id_of(rate), false)) {
    const Node& node = graph_[id];
    if (!changes_[id]) continue;
    if (node.operands.empty()) {
      value_[id] = id == id_of(state) ? zero : general_[id];
      slope_[id] = id == id_of(state) ? plus : zero;
      result.leaves.push_back(id);
    } else if (node.op == Op::map && node.operands[0] == id_of(state) && only_passes_on(*node.table)) {
      value_[id] = plus;
      slope_[id] = minus;
    } else {
      // While one entry of an array is zero, the others need not be.
      const std::vector<Sign>& known = state.size() > 1 && mixes_entries(node.op) ? general_ : value_;
      value_[id] = value_of(node, known);
      slope_[id] = slope_of(node, known);
    }
  }
  result.rate = value_[id_of(rate)];
  result.slope = slope_[id_of(rate)];
  return result;
}

std::vector<Id> Signs::assumptions(const Expr& rate) {
  std::vector<Id> found = read(id_of(rate), true);
  std::erase_if(found, [&](Id id) {
    const Node& node = graph_[id];
    return value_[id] == zero || node.op == Op::constant || (changes_[id] && !node.operands.empty());
  });
  return found;
}

}  // namespace costate::detail
