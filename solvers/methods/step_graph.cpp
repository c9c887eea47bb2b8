#include "solvers/methods/step_graph.hpp"

namespace costate::detail {

namespace {

constexpr std::size_t most_separate_leaves = 8;

}  // namespace

StateParts::StateParts(const Exprs& leaves, int tangent_rows)
    : graph_(*graph_of(leaves[0])), rows_(rows_of(leaves)) {
  if (leaves.size() <= most_separate_leaves) {
    for (const Expr& leaf : leaves) sizes_.push_back(leaf.size());
  } else {
    sizes_ = {rows_ - tangent_rows};
    if (tangent_rows > 0) sizes_.push_back(tangent_rows);
  }
  for (int rows = 0; rows < rows_ - tangent_rows; ++of_state_) rows += sizes_[of_state_];
}

StateParts::Exprs StateParts::inputs() const {
  Exprs parts(sizes_.size());
  std::ranges::transform(sizes_, parts.begin(), [&](int size) { return graph_.input({size, 1}); });
  return parts;
}

StateParts::Exprs StateParts::zeros() const {
  Exprs parts(sizes_.size());
  std::ranges::transform(sizes_, parts.begin(), [&](int size) {
    return graph_.constant(0, {.shape = {size, 1}});
  });
  return parts;
}

StateParts::Exprs StateParts::among(const Expr& array, int first) const {
  return split_like(array, zeros(), first);
}

std::optional<std::size_t> StateParts::cost_of_sums(const Tableau& method, const LaneLayout& layout) const {
  if (std::ranges::max(sizes_) > layout.most_entries()) return std::nullopt;
  constexpr std::size_t for_the_error = 20;
  std::size_t weights = for_the_error, vectors = 0;
  for (int s = 1; s <= method.last; ++s)
    weights += 1 + std::ranges::count_if(method.a[s], [](double weight) { return weight != 0; });
  const int together = layout.entries_in_vector(Precision::f64);
  for (const int size : sizes_) vectors += (size + together - 1) / together;
  return weights * vectors;
}

Expr largest_entry(std::span<const Expr> arrays) {
  if (arrays.size() > 1) {
    const std::size_t half = arrays.size() / 2;
    return max(largest_entry(arrays.first(half)), largest_entry(arrays.subspan(half)));
  }
  Expr rest = arrays[0];
  while (rest.size() > 1) {
    const int half = (rest.size() + 1) / 2;
    rest = max(entries_of(rest, 0, half), entries_of(rest, rest.size() - half, half));
  }
  return rest;
}

}  // namespace costate::detail
