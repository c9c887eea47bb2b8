#include "src/linear/supernodal_lu.hpp"

#include <algorithm>

#include "src/device/cpu/gemm.hpp"
#include "src/device/cpu/packs.hpp"

namespace costate::detail {
namespace {

using Index = std::ptrdiff_t;
using Supernode = Supernodes::Node;
using Lanes = Packs<double, sides_together * sizeof(double)>;
using Pack = Lanes::Pack;

/// The three parts of a front, each row by row. `lower` is transposed.
struct Front {
  double *upper, *lower, *update;
};

/// `places` has, for each row of the child's update, its place in the front.
COSTATE_PORTABLE void add_update(const Supernode& node, Front front, const Supernode& child,
                                 const double* update, const int* places) {
  const Index k = node.pivots, line = node.line(), rest = node.padded_rest(), gap = node.padded_pivots() - k;
  const Index count = child.rest, of_pivots = std::lower_bound(places, places + count, k) - places;
  for (Index i = 0; i < count; ++i, update += child.padded_rest()) {
    const Index row = places[i];
    double* left = row < k ? front.upper + row * line : front.lower + row - k;
    const Index step = row < k ? 1 : rest;
    for (Index j = 0; j < of_pivots; ++j) left[places[j] * step] += update[j];
    double* right = row < k ? front.upper + row * line + k + gap : front.update + (row - k) * rest;
    for (Index j = of_pivots; j < count; ++j) right[places[j] - k] += update[j];
  }
}

/// In place, by Gauss-Jordan elimination. Lines are `stride` apart, and padded with zeros to whole packs.
COSTATE_PORTABLE void invert(Index n, double* a, Index stride) {
  for (Index p = 0; p < n; ++p) {
    double* top = a + p * stride;
    const double reciprocal = 1 / top[p];
    Pack scaled[Supernodes::widest / Lanes::width];
    top[p] = 1;
    for (Index j = 0; j < n; j += Lanes::width)
      scaled[j / Lanes::width] = reciprocal * Lanes::at(top + j).all;
    for (Index i = 0; i < n; ++i) {
      double* row = a + i * stride;
      const double factor = row[p];
      for (Index j = 0; j < n; j += Lanes::width)
        Lanes::store(row + j, Lanes::at(row + j).all - factor * scaled[j / Lanes::width]);
      row[p] = -factor * reciprocal;
    }
    for (Index j = 0; j < n; j += Lanes::width) Lanes::store(top + j, scaled[j / Lanes::width]);
  }
}

/// `copies` has room for two blocks like `lower`.
COSTATE_PORTABLE void eliminate(const Supernode& node, Front front, double* copies) {
  const Index k = node.pivots, line = node.line(), rest = node.padded_rest();
  invert(k, front.upper, line);
  if (rest == 0) return;
  double *right = front.upper + node.padded_pivots(), *minus_b = copies, *c = copies + k * rest;
  for (Index i = 0; i < k; ++i) {
    for (Index j = 0; j < rest; ++j) minus_b[i * rest + j] = -right[i * line + j];
  }
  std::copy_n(front.lower, k * rest, c);
  const Strided inverse{front.upper, line, 1}, solved{right, line, 1};
  host_gemm({.m = k, .n = rest, .k = k, .a = inverse, .b = {minus_b, rest, 1}, .c = solved});
  host_gemm({.m = node.rest,
             .n = rest,
             .k = k,
             .a = {c, 1, rest},
             .b = solved,
             .c = {front.update, rest, 1},
             .accumulate = true});
  for (Index i = 0; i < k * rest; ++i) c[i] = -c[i];
  host_gemm(
      {.m = k, .n = rest, .k = k, .a = inverse.transposed(), .b = {c, rest, 1}, .c = {front.lower, rest, 1}});
}

COSTATE_PORTABLE void factor_all(const Supernodes& structure, double* factors, double* scratch) {
  for (const Supernode& node : structure.nodes) {
    double* upper = factors + node.first_value;
    const Front front{upper, upper + Index{node.pivots} * node.line(), scratch + node.update};
    std::fill_n(front.update, Index{node.rest} * node.padded_rest(), 0.0);
    for (const int index : node.children) {
      const Supernode& child = structure.nodes[index];
      add_update(node, front, child, scratch + child.update,
                 structure.in_parent.data() + child.first_row + child.pivots);
    }
    eliminate(node, front, scratch + structure.update_values);
  }
}

/// Some rows of the right-hand sides.
struct Picked {
  double* x;
  const int* rows;

  COSTATE_PORTABLE double* operator[](Index i) const { return x + rows[i] * Lanes::width; }
};

struct Adjacent {
  double* x;

  COSTATE_PORTABLE double* operator[](Index i) const { return x + i * Lanes::width; }
};

template <Index Count, class From, class To>
COSTATE_PORTABLE void add_rows(const double* a, Index down, Index across, Index columns, From from, To to,
                               Index first) {
  Pack sums[Count];
#pragma GCC unroll 8
  for (Index i = 0; i < Count; ++i) sums[i] = Lanes::at(to[first + i]).all;
  for (Index j = 0; j < columns; ++j) {
    const Pack entry = Lanes::at(from[j]).all;
#pragma GCC unroll 8
    for (Index i = 0; i < Count; ++i) sums[i] += a[(first + i) * down + j * across] * entry;
  }
#pragma GCC unroll 8
  for (Index i = 0; i < Count; ++i) Lanes::store(to[first + i], sums[i]);
}

/// to += a from, where entry (i, j) of a is a[i * down + j * across].
template <class From, class To>
COSTATE_PORTABLE void add_product(const double* a, Index down, Index across, Index rows, Index columns,
                                  From from, To to) {
  Index i = 0;
  for (; i + 8 <= rows; i += 8) add_rows<8>(a, down, across, columns, from, to, i);
  for (; i + 4 <= rows; i += 4) add_rows<4>(a, down, across, columns, from, to, i);
  for (; i + 2 <= rows; i += 2) add_rows<2>(a, down, across, columns, from, to, i);
  if (i < rows) add_rows<1>(a, down, across, columns, from, to, i);
}

/// A supernode's blocks, and its rows of the right-hand sides.
struct Part {
  COSTATE_PORTABLE Part(const Supernodes& structure, const Supernode& node, const double* factors, double* x)
      : k(node.pivots),
        m(node.rest),
        line(node.line()),
        lower_line(node.padded_rest()),
        inverse(factors + node.first_value),
        right(inverse + node.padded_pivots()),
        lower(inverse + k * line),
        own{x, structure.rows.data() + node.first_row},
        rest{x, own.rows + k} {}

  /// Moves the pivots' rows to `taken`, and leaves zeros.
  COSTATE_PORTABLE void take_own(Adjacent taken) const {
    for (Index i = 0; i < k; ++i) {
      Lanes::store(taken[i], Lanes::at(own[i]).all);
      Lanes::store(own[i], Pack{});
    }
  }

  Index k, m, line, lower_line;
  const double *inverse, *right, *lower;
  Picked own, rest;
};

COSTATE_PORTABLE void solve_all(const Supernodes& structure, const double* factors, bool transposed,
                                double* x) {
  double room[Supernodes::widest * Lanes::width];
  const Adjacent taken{room};
  for (const Supernode& node : structure.nodes) {
    const Part p(structure, node, factors, x);
    p.take_own(taken);
    if (transposed) {
      add_product(p.inverse, 1, p.line, p.k, p.k, taken, p.own);
      add_product(p.right, 1, p.line, p.m, p.k, taken, p.rest);
    } else {
      add_product(p.inverse, p.line, 1, p.k, p.k, taken, p.own);
      add_product(p.lower, 1, p.lower_line, p.m, p.k, taken, p.rest);
    }
  }
  for (auto node = structure.nodes.rbegin(); node != structure.nodes.rend(); ++node) {
    const Part p(structure, *node, factors, x);
    add_product(transposed ? p.lower : p.right, transposed ? p.lower_line : p.line, 1, p.k, p.m, p.rest,
                p.own);
  }
}

}  // namespace

void supernodal_factor(const Supernodes& structure, std::span<const double> entries, AlignedDoubles& factors,
                       AlignedDoubles& scratch) {
  std::size_t largest = 0;
  for (const Supernode& node : structure.nodes)
    largest = std::max(largest, static_cast<std::size_t>(node.pivots) * node.padded_rest());
  scratch.resize(structure.update_values + 2 * largest);
  factors.assign(structure.values, 0);
  for (std::size_t i = 0; i < entries.size(); ++i) factors[structure.places[i]] = entries[i];
  Versions<factor_all>::best()(structure, factors.data(), scratch.data());
}

void supernodal_solve(const Supernodes& structure, const double* factors, bool transposed, double* x) {
  Versions<solve_all>::best()(structure, factors, transposed, x);
}

}  // namespace costate::detail
