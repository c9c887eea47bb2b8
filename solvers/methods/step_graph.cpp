#include "solvers/methods/step_graph.hpp"

#include <algorithm>

namespace costate::detail {

namespace {

constexpr std::size_t most_separate_leaves = 8;

}  // namespace

StateParts::StateParts(const Exprs& leaves, int tangent_rows, const Exprs& rates)
    : graph_(*graph_of(leaves[0])), rows_(rows_of(leaves)) {
  const std::size_t moving = leaves.size() - std::ranges::count_if(rates, is_zero);
  int row = 0;
  for (std::size_t i = 0; i < leaves.size(); row += leaves[i++].size()) {
    const bool is_still = !rates.empty() && is_zero(rates[i]);
    if (i > 0 && row != rows_ - tangent_rows && is_still == still_.back() &&
        (is_still || moving > most_separate_leaves)) {
      sizes_.back() += leaves[i].size();
      continue;
    }
    sizes_.push_back(leaves[i].size());
    still_.push_back(is_still);
    of_state_ += row < rows_ - tangent_rows ? 1 : 0;
  }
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
  for (int i = 0; i < count(); ++i) vectors += still_[i] ? 0 : (sizes_[i] + together - 1) / together;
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
