#include "src/backend/fused/function.hpp"

#include "src/backend/fused/map_pattern.hpp"
#include "src/device/numbers.hpp"
#include "src/graph/build.hpp"

namespace costate::detail::fused {
namespace {

std::vector<Expr> with_even_maps(std::span<const Expr> values) {
  return rewrite(values, [](const Expr& y, const std::vector<Expr>& operands) -> std::optional<Expr> {
    if (node_of(y).op != Op::map) return std::nullopt;
    const SparseMatrix& map = *node_of(y).table;
    const std::size_t longest = longest_row(map);
    if (longest <= longest_short_row || longest * map.rows() <= 8 * map.indices.size()) return std::nullopt;

    std::vector<SparseEntry> of_short, of_long;
    std::vector<int> long_rows;
    for (const SparseEntry& entry : map.entries()) {
      const bool is_long = map.starts[entry.row + 1] - map.starts[entry.row] > longest_short_row;
      if (is_long && (long_rows.empty() || long_rows.back() != entry.row)) long_rows.push_back(entry.row);
      (is_long ? of_long : of_short)
          .push_back(
              {is_long ? static_cast<int>(long_rows.size()) - 1 : entry.row, entry.column, entry.value});
    }
    const int count = static_cast<int>(long_rows.size());
    const Expr sums =
        apply_map(SparseMatrix::from_entries(count, map.columns, of_long), operands[0], {count, 1});
    return apply_map(SparseMatrix::from_entries(map.rows(), map.columns, of_short), operands[0], y.shape()) +
           reshape(scatter_add(sums, long_rows, map.rows()), y.shape());
  });
}

}  // namespace

Function& Function::bind(std::vector<Binding>& bindings, std::span<const Expr> values, std::size_t stride) {
  Location at{array_matrices + matrices++, 0, 0, stride > 0 ? stride : rows_of(values)};
  for (const Expr& value : values) {
    bindings.push_back({id_of(value), at});
    at.bytes += value.size() * bytes_of(type_of(value).precision);
  }
  return *this;
}

void Function::keep_for(const Function& pullback) {
  for (const Binding& output : pullback.wanted) later.push_back(output.node);
  for (const ParameterCotangent& gradient : pullback.gradients) later.push_back(id_of(gradient.cotangent));
}

void Function::even_out_maps(Graph& graph) {
  std::vector<Expr> roots;
  roots.reserve(wanted.size() + gradients.size() + later.size());
  for (const Binding& output : wanted) roots.push_back(graph.expr(output.node));
  for (const ParameterCotangent& gradient : gradients) roots.push_back(gradient.cotangent);
  for (const Id id : later) roots.push_back(graph.expr(id));
  roots = with_even_maps(roots);
  auto next = roots.begin();
  for (Binding& output : wanted) output.node = id_of(*next++);
  for (ParameterCotangent& gradient : gradients) gradient.cotangent = *next++;
  for (Id& id : later) id = id_of(*next++);
}

}  // namespace costate::detail::fused
