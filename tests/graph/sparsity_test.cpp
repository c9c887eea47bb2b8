#include "src/graph/analysis/sparsity.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <utility>

#include "src/graph/build.hpp"
#include "src/graph/derivatives.hpp"
#include "tests/support/random_graph.hpp"

namespace costate::test {
namespace {

using detail::Pattern;
using Rows = std::vector<std::vector<int>>;

class Sparsity : public testing::Test {
 protected:
  /// The columns in each row. Unused inputs keep the pattern from counting as dense.
  Rows rows_of(const Expr& output, std::vector<Expr> inputs) {
    inputs.push_back(graph->input({100, 1}));
    const Pattern by_rows = detail::jacobian_pattern(std::vector{output}, inputs).value().transposed();
    Rows rows(by_rows.columns());
    for (int i = 0; i < by_rows.columns(); ++i)
      rows[i].assign(by_rows.column(i).begin(), by_rows.column(i).end());
    return rows;
  }

  static std::optional<Pattern> pattern_of(const Expr& output, const Expr& input) {
    return detail::jacobian_pattern(std::vector{output}, std::vector{input});
  }

  Expr weights(Shape shape) {
    return graph->add({.op = detail::Op::parameter, .type = {shape}, .symbol = graph->new_symbol()});
  }

  std::shared_ptr<detail::Graph> graph = std::make_shared<detail::Graph>();
};

Expr shifted(const Expr& u, int by) {
  std::vector<int> indices(u.size());
  for (int i = 0; i < u.size(); ++i) indices[i] = (i + by + u.size()) % u.size();
  return gather(u, indices);
}

/// Checks that each column has one colour, and that the columns of a colour share no row.
int count_colours(const Pattern& pattern) {
  const Pattern colours = detail::colour_columns(pattern);
  std::vector<int> uses(pattern.columns()), last_colour(pattern.rows, -1);
  int clashes = 0;
  for (int colour = 0; colour < colours.columns(); ++colour) {
    for (const int j : colours.column(colour)) {
      ++uses[j];
      for (const int i : pattern.column(j))
        clashes += std::exchange(last_colour[i], colour) == colour ? 1 : 0;
    }
  }
  EXPECT_EQ(clashes, 0);
  EXPECT_EQ(std::ranges::count(uses, 1), pattern.columns());
  return colours.columns();
}

TEST_F(Sparsity, FollowsElementwiseOperationsAndMaps) {
  const Expr x = graph->input({3, 1}), y = graph->input(), other = graph->input();
  EXPECT_EQ(rows_of(sin(x) * y + other, {x, y}), (Rows{{0, 3}, {1, 3}, {2, 3}}));
  EXPECT_EQ(rows_of(concat({y, 1, other, sum(x)}), {x, y}), (Rows{{3}, {}, {}, {0, 1, 2}}));
  EXPECT_EQ(rows_of(scatter_add(x, {2, 0, 2}, 3), {x}), (Rows{{1}, {}, {0, 2}}));
  EXPECT_EQ(rows_of(sparse_matmul(2, {{0, 2, 5}, {0, 1, 0}, {1, 0, -1}}, x), {x}), (Rows{{2}, {0}}));
  EXPECT_EQ(rows_of(reshape(transfer(cast(x, Precision::f32), Device::cuda(0)), {1, 3}), {x}),
            (Rows{{0}, {1}, {2}}));
}

TEST_F(Sparsity, OperandsWithNoDerivativePassNothing) {
  const Expr x = graph->input({3, 1});
  const Expr rates = concat({select(x[0], x[1], x[2]), piecewise(x[1] > 0, x[0], 0), x[0] < x[1],
                             detail::detach(x[0]) * x[1], floor(x[0]) + sign(x[1]), max(x[0], x[2])});
  EXPECT_EQ(rows_of(rates, {x}), (Rows{{1, 2}, {0}, {}, {1}, {}, {0, 2}}));
}

TEST_F(Sparsity, ProductsJoinRowsWithColumns) {
  const Expr a = graph->input({2, 2}), b = graph->input({2, 1}), w = weights({2, 2});
  EXPECT_EQ(rows_of(matmul(a, w), {a}), (Rows{{0, 1}, {0, 1}, {2, 3}, {2, 3}}));
  EXPECT_EQ(rows_of(matmul(w, a), {a}), (Rows{{0, 2}, {1, 3}, {0, 2}, {1, 3}}));
  EXPECT_EQ(rows_of(matmul(w, a, {.b = true}), {a}), (Rows{{0, 1}, {2, 3}, {0, 1}, {2, 3}}));
  EXPECT_EQ(rows_of(matmul(a, b, {.a = true}), {a, b}), (Rows{{0, 2, 4, 5}, {1, 3, 4, 5}}));
}

TEST_F(Sparsity, ZerosOfAConstantFactorPassNothing) {
  const Expr x = graph->input({3, 1}), s = graph->table({1, 0, -1, 0, 2, 0}, {{2, 3}});
  EXPECT_EQ(rows_of(matmul(s, x), {x}), (Rows{{0, 2}, {1}}));
  EXPECT_EQ(rows_of(matmul(x, s, {true, true}), {x}), (Rows{{0, 2}, {1}}));
  EXPECT_EQ(rows_of(matmul(s, slice(x, 0, 2), {.a = true}), {x}), (Rows{{0}, {1}, {0}}));
  EXPECT_EQ(rows_of(matmul(slice(x, 0, 2), s, {.a = true}), {x}), (Rows{{0}, {1}, {0}}));
}

TEST_F(Sparsity, StencilsNeedFewColoursAtAnySize) {
  for (const int side : {20, 317}) {
    const Expr u = graph->input({side * side, 1}), line = shifted(u, -1) + shifted(u, 1) - 2 * u;
    const Pattern one = pattern_of(line, u).value();
    const Pattern two = pattern_of(line + shifted(u, -side) + shifted(u, side), u).value();
    EXPECT_EQ(one.indices.size(), 3 * u.size());
    EXPECT_EQ(two.indices.size(), 5 * u.size());
    // A column shares rows with 4 others, or with 12.
    EXPECT_LE(count_colours(one), 5);
    EXPECT_LE(count_colours(two), 13);
  }
}

TEST_F(Sparsity, NetworkInEachOfManyCellsGivesBlocks) {
  constexpr int cells = 100000;
  const Expr u = graph->input({cells, 2});
  const Expr hidden = tanh(matmul(u, weights({32, 2}), {.b = true}) + weights({1, 32}));
  const Pattern pattern = pattern_of(matmul(hidden, weights({2, 32}), {.b = true}) - u, u).value();
  EXPECT_EQ(pattern.indices.size(), 4 * cells);
  EXPECT_THAT(std::vector(pattern.column(777).begin(), pattern.column(777).end()),
              testing::ElementsAre(776, 777));
  EXPECT_EQ(count_colours(pattern), 2);
}

TEST_F(Sparsity, GivesUpOnDensePatterns) {
  const Expr small = graph->input({3, 1}), u = graph->input({200000, 1});
  EXPECT_FALSE(pattern_of(matmul(weights({3, 3}), small), small));
  EXPECT_FALSE(pattern_of(u * sum(u), u));
  EXPECT_FALSE(pattern_of(u + sum(slice(u, 0, 20000)), u));  // No two rows are alike.
  EXPECT_FALSE(pattern_of(broadcast(sum(slice(u, 0, 20000)), u.shape()), u));
}

TEST_F(Sparsity, OneFullRowIsSparseButNeedsEveryColour) {
  for (const int n : {50, 100000}) {
    const Expr u = graph->input({n, 1});
    const Pattern pattern = pattern_of(concat({sum(u), slice(u, 1, n - 1)}), u).value();
    EXPECT_EQ(pattern.indices.size(), 2 * n - 1);
    EXPECT_EQ(count_colours(pattern), n);
  }
}

TEST_F(Sparsity, DiagonalIsAddedInOrder) {
  const Pattern pattern = Pattern{3, {0, 1, 3, 4}, {2, 0, 2, 2}}.with_diagonal();
  EXPECT_THAT(pattern.starts, testing::ElementsAre(0, 2, 5, 6));
  EXPECT_THAT(pattern.indices, testing::ElementsAre(0, 2, 0, 1, 2, 2));
}

TEST_F(Sparsity, CoversTheNonzerosOfRandomGraphs) {
  std::size_t nonzeros = 0, covered = 0, entries = 0;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    GraphBench bench(2);
    const Expr y = random_graph(bench, seed, 4 + static_cast<int>(seed % 12), {});
    detail::Graph& own = *detail::graph_of(y);
    std::vector<Expr> inputs;
    for (const detail::Id id : own.reachable(std::vector{detail::id_of(y)})) {
      if (own[id].op == detail::Op::input) inputs.push_back(own.expr(id));
    }
    const int columns = concat(inputs).size();
    // Some columns of the Jacobian, spread over all.
    std::vector<int> picked;
    std::vector<Expr> tangents;
    for (int j = 0; j < columns; j += 1 + columns / 8) {
      std::vector<Expr> unit;
      int first = 0;
      for (const Expr& input : inputs) {
        std::vector<double> values(input.size());
        if (j >= first && j < first + input.size()) values[j - first] = 1;
        unit.push_back(own.table(values, {input.shape()}));
        first += input.size();
      }
      picked.push_back(j);
      tangents.push_back(detail::jvp(std::vector{y}, inputs, unit)[0]);
    }
    const std::vector<double> values = bench.values(concat(tangents));

    inputs.push_back(own.input({columns, 1}));
    const Pattern pattern = detail::jacobian_pattern(std::vector{y}, inputs).value();
    count_colours(pattern);
    for (std::size_t at = 0; at < values.size(); ++at) {
      const int i = static_cast<int>(at % y.size()), j = picked[at / y.size() % picked.size()];
      const bool listed = std::ranges::binary_search(pattern.column(j), i);
      ASSERT_TRUE(listed || values[at] == 0) << "seed " << seed << ", row " << i << ", column " << j;
      nonzeros += values[at] != 0 ? 1 : 0;
      covered += listed ? 1 : 0;
      ++entries;
    }
  }
  // Only the sides of kinks that were not taken are listed and zero.
  EXPECT_GT(nonzeros, covered / 2);
  EXPECT_LT(covered, entries / 2);
}

}  // namespace
}  // namespace costate::test
