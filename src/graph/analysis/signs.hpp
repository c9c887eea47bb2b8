// Arithmetic on signs, to learn what a state's own equation does to it at zero.
//
// A state whose rate is not negative at zero cannot turn negative. One whose rate rises with it there can
// grow from any seed, however small. Both follow from the signs of the factors in the rate. What does not
// change with time is an atom: its sign is guessed from its form, and `assumptions` lists the guesses so that
// they can be checked for each solve.
#pragma once

#include <vector>

#include "src/graph/graph.hpp"

namespace costate::detail {

/// `plus` and `minus` include zero.
enum class Sign : unsigned char { zero = 0, plus = 1, minus = 2, any = 3 };

class Signs {
 public:
  /// The nodes that depend on none of `changing` are atoms. Of those leaves, `positive` are not negative.
  Signs(const Graph& graph, std::span<const Expr> changing, std::span<const Expr> positive);

  struct AtZero {
    Sign rate = Sign::any, slope = Sign::any;  ///< The slope is the rate's derivative by the state.
    std::vector<Id> leaves{};                  ///< All changing leaves that the rate reads.
  };
  /// The work is that of reading the rate. Where rates share so much that reading them all would take a
  /// multiple of the graph's size, the later ones get no answer.
  AtZero at_zero(const Expr& state, const Expr& rate);

  /// The atoms and changing leaves whose signs gave the rate its own, in the latest call of `at_zero`.
  std::vector<Id> assumptions(const Expr& rate);
  Sign of(Id id) const { return general_[id]; }

 private:
  std::vector<Id> read(Id root, bool only_decisive);
  Sign value_of(const Node& node, const std::vector<Sign>& known) const;
  Sign slope_of(const Node& node, const std::vector<Sign>& values) const;

  const Graph& graph_;
  std::vector<bool> changes_;
  std::vector<Sign> general_, value_, slope_;  // The last two are with the latest state at zero.
  std::vector<int> visits_;
  int visit_ = 0;
  std::ptrdiff_t budget_;
};

}  // namespace costate::detail
