#pragma once

#include <map>
#include <vector>

#include "src/backend/weight_gradient_buffer.hpp"
#include "src/base/random.hpp"
#include "src/graph/graph.hpp"

namespace costate::test {

/// The largest difference over the largest expected entry. Infinite if a size differs or an entry is NaN.
double scaled_distance(std::span<const double> actual, std::span<const double> expected);

/// A graph whose leaves have values and seeded tangents, run without a solver. All numbers are listed lane
/// after lane. Two benches that declare leaves of the same sizes draw the same numbers.
class GraphBench {
 public:
  /// A function at the leaves' values, with J v for their tangents v, and J' w for a seeded w.
  struct Linearisation {
    std::vector<double> values, tangents;
    std::vector<double> cotangents;  ///< Of the inputs.
    std::vector<double> gradient;    ///< By the parameters, summed over lanes.
    /// |<w, J v> - <J' w, v>| over the sum of the sizes of the first product's terms.
    double adjoint_defect = 0;
  };

  /// How often a program runs for one result. A GPU records its launches in the second call, so the result
  /// comes from a replay, whose inputs differ from the recorded ones.
  static constexpr unsigned calls = 3;

  explicit GraphBench(int lanes = 1) : lanes_(lanes) {}

  /// With values between -1 and 1.
  Expr input(Shape shape = {}) { return input(draw(lanes_ * shape.size()), shape); }
  Expr input(std::vector<double> values, Shape shape);
  Expr parameter(Shape shape = {}, Device device = {}, Precision precision = Precision::f64);
  const std::vector<double>& given(const Expr& leaf) const { return numbers_.at(detail::id_of(leaf)); }

  std::vector<double> values(const Expr& y) { return run({y}, {}, {lanes_}, 0)[0][0]; }
  /// J v by central differences.
  std::vector<double> differences(const Expr& y);
  Linearisation linearise(const Expr& y) { return linearise(y, {lanes_})[0]; }
  /// One program, run on the first few lanes for each of the counts in turn.
  std::vector<Linearisation> linearise(const Expr& y, const std::vector<int>& counts);

 private:
  struct Leaf {
    Expr value, tangent;
  };
  /// Each output, and then the gradient.
  using Outputs = std::vector<std::vector<double>>;

  std::vector<double> draw(int count);
  Expr define(const Expr& leaf, std::vector<double> values);
  /// The values of all parameters, or of their tangents.
  std::vector<double> flat(Expr Leaf::*which) const;
  /// Runs with every leaf moved by `shift` times its tangent.
  std::vector<Outputs> run(const std::vector<Expr>& outputs,
                           const std::vector<detail::ParameterCotangent>& gradients,
                           const std::vector<int>& counts, double shift);

  int lanes_;
  detail::Random random_{1};
  std::shared_ptr<detail::Graph> graph_ = std::make_shared<detail::Graph>();
  std::vector<Leaf> inputs_, parameters_;
  std::vector<Block> blocks_;
  std::map<detail::Id, std::vector<double>> numbers_;
};

}  // namespace costate::test
