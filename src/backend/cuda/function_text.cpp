#include "src/backend/cuda/function_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "src/backend/cuda/function_parts.hpp"
#include "src/backend/cuda/warp_product.hpp"
#include "src/compile/schedule.hpp"
#include "src/compile/source_text.hpp"
#include "src/device/windows.hpp"
#include "src/graph/root.hpp"
#include "src/graph/routine.hpp"

namespace costate::detail {
namespace {

/// Parameters are always finite.
bool needs_no_statement(const Graph& graph, const Node& node) {
  if (node.op == Op::finite) {
    Id from = node.operands[0];
    while (needs_no_statement(graph, graph[from])) from = graph[from].operands[0];
    return graph[from].op == Op::parameter;
  }
  return node.op == Op::reshape || node.op == Op::cast || node.op == Op::transfer ||
         (node.op == Op::map && node.table->is_range());
}

std::string literal(double number) { return fmt::format("T({})", number_text(number)); }

void add_implicit(const Node& node, Effort& effort) {
  const std::size_t unknowns = node.type.shape.rows;
  const Effort inner =
      node.root ? effort_of(*node.root->graph,
                            std::array{node.root->residual, node.root->rounding, node.root->jacobian.entries})
                : Effort();
  const std::size_t entries = (node.root ? node.root->jacobian.pattern : node.pattern)->indices.size();
  effort.operations += inner.operations + 4 * entries;
  effort.statements += inner.statements + entries;
  effort.largest_array = std::max(effort.largest_array, inner.largest_array);
  effort.most_unknowns = std::max({effort.most_unknowns, inner.most_unknowns, unknowns});
}

}  // namespace

std::size_t PackedWeights::place(std::size_t first, int inputs, int outputs, std::ptrdiff_t by_input,
                                 std::ptrdiff_t by_output) {
  const std::size_t next = round_up(parameters_ + sources.size(), 32);
  const auto [entry, is_new] = places_.try_emplace({first, inputs, outputs, by_input, by_output}, next);
  if (!is_new) return entry->second;
  sources.resize(next - parameters_ + packed_size(inputs, outputs), -1);
  for (int k = 0; k < inputs; ++k) {
    for (int n = 0; n < outputs; ++n)
      sources[next - parameters_ + packed_place(k, n, outputs)] =
          static_cast<int>(first + k * by_input + n * by_output);
  }
  scratch = std::max(scratch, 32 * vector_stride(inputs, outputs));
  return next;
}

void FunctionText::bind(std::span<const Expr> inputs, const std::string& pointer) {
  std::size_t offset = 0;
  for (const Expr& input : inputs) {
    places_[id_of(input)] = {pointer, offset};
    offset += input.size();
  }
}

std::string FunctionText::pointer_to(const Expr& value) {
  const std::vector<Id> order = graph_.reachable(std::vector{id_of(value)});
  std::set<Id> needed{id_of(value)};
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    if (needed.contains(*id) && !places_.contains(*id))
      needed.insert(graph_[*id].operands.begin(), graph_[*id].operands.end());
  }
  for (const Id id : order) {
    if (needed.contains(id) && !places_.contains(id) && graph_[id].op != Op::constant) define(id);
  }
  return pointer(id_of(value));
}

void FunctionText::store(std::span<const Expr> values, const std::string& pointer) {
  int offset = 0;
  for (const Expr& value : values) {
    pointer_to(value);
    for_each_entry(value.size(), [&](const std::string& i) {
      return fmt::format("{}[{} + {}] = {};", pointer, offset, i, entry(id_of(value), i));
    });
    offset += value.size();
  }
}

/// A constant gets an array only if something needs its address.
const FunctionText::Place& FunctionText::place_of(Id id) {
  if (!places_.contains(id)) {
    const std::string name = declare(id);
    for_each_entry(graph_[id].size(),
                   [&](const std::string& i) { return fmt::format("{}[{}] = {};", name, i, entry(id, i)); });
  }
  return places_.at(id);
}

std::string FunctionText::pointer(Id id) {
  const auto& [base, offset] = place_of(id);
  return offset == 0 ? base : fmt::format("{} + {}", base, offset);
}

std::string FunctionText::entry(Id id, const std::string& index) {
  if (graph_[id].op == Op::constant) return literal(graph_[id].value);
  const auto& [base, offset] = places_.at(id);
  return offset == 0 ? fmt::format("{}[{}]", base, index) : fmt::format("{}[{} + {}]", base, offset, index);
}

std::string FunctionText::declare(Id id) {
  std::string name = fmt::format("v{}", names_++);
  line(fmt::format("T {}[{}];", name, graph_[id].size()));
  places_[id] = {name};
  return name;
}

void FunctionText::for_each_entry(int size, const std::function<std::string(const std::string&)>& statement) {
  line(size == 1 ? statement("0") : fmt::format("COSTATE_ENTRIES(i, {}) {}", size, statement("i")));
}

void FunctionText::define(Id id) {
  const Node& node = graph_[id];
  const std::vector<Id>& in = node.operands;
  if (node.op == Op::parameter) return void(places_[id] = {"p", node.offset});
  if (needs_no_statement(graph_, node)) {
    Place view = place_of(in[0]);
    view.offset += node.op == Op::map ? node.table->indices[0] : 0;
    return void(places_[id] = view);
  }
  const std::string name = declare(id);
  if (node.op == Op::table) {
    for (int i = 0; i < node.size(); ++i)
      line(fmt::format("{}[{}] = {};", name, i, literal(node.table->values[i])));
  } else if (node.op == Op::map) {
    std::vector<std::vector<std::string>> rows(node.size());
    for (const auto [row, column, weight] : node.table->entries()) {
      rows[row].push_back((weight == 1 ? "" : literal(weight) + " * ") +
                          entry(in[0], std::to_string(column)));
    }
    for (int row = 0; row < node.size(); ++row)
      line(fmt::format("{}[{}] = {}{};", name, row, fmt::join(rows[row], " + "),
                       rows[row].empty() ? "0" : ""));
  } else if (node.op == Op::concat) {
    for (int part = 0, offset = 0; part < std::ssize(in); offset += graph_[in[part++]].size()) {
      for_each_entry(graph_[in[part]].size(), [&](const std::string& i) {
        return fmt::format("{}[{} + {}] = {};", name, offset, i, entry(in[part], i));
      });
    }
  } else if (node.op == Op::solve) {
    solve(id, name);
  } else if (node.op == Op::root) {
    find_root(id, name);
  } else if (node.op == Op::matmul) {
    if (packed_ == nullptr || !multiply_in_warp(id, name)) multiply(id, name);
  } else {
    for_each_entry(node.size(), [&](const std::string& i) {
      std::vector<std::string> operands(in.size());
      std::ranges::transform(in, operands.begin(), [&](Id from) { return entry(from, i); });
      return fmt::format("{}[{}] = op::{}({});", name, i, info(node.op).name, fmt::join(operands, ", "));
    });
  }
}

bool FunctionText::multiply_in_warp(Id id, const std::string& name) {
  Id input = graph_[id].operands[0], weights = graph_[id].operands[1];
  Gemm g = product_of(graph_, id);
  if (g.n == 1) g = g.transposed(), std::swap(input, weights);
  const auto inputs = static_cast<int>(g.k), outputs = static_cast<int>(g.n);
  if (place_of(weights).base != "p" || (g.m > 1 && g.a.column != 1) || !is_warp_product(inputs, outputs))
    return false;
  const std::size_t packed = packed_->place(place_of(weights).offset, inputs, outputs, g.b.row, g.b.column);
  for (std::ptrdiff_t row = 0; row < static_cast<std::ptrdiff_t>(g.m); ++row) {
    line(
        fmt::format("warp_product<{}, {}>(warp, {} + {}, static_cast<const T*>(warp.weights) + {}, {} + {});",
                    inputs, outputs, pointer(input), row * g.a.row, packed, name, row * outputs));
  }
  return true;
}

void FunctionText::multiply(Id id, const std::string& name) {
  const Gemm g = product_of(graph_, id);
  const std::string a = pointer(graph_[id].operands[0]), b = pointer(graph_[id].operands[1]);
  line(fmt::format("small_product<Compact, {}, {}, {}, {}, {}, {}, {}>({}, {}, {});", g.m, g.n, g.k, g.a.row,
                   g.a.column, g.b.row, g.b.column, a, b, name));
}

void FunctionText::spread(const Pattern& pattern, Id entries, const std::string& matrix) {
  const int size = pattern.rows;
  line(fmt::format("COSTATE_ENTRIES(i, {}) {}[i] = 0;", size * size, matrix));
  for (int column = 0, place = 0; column < size; ++column) {
    for (const int row : pattern.column(column))
      line(fmt::format("{}[{}] = {};", matrix, row * size + column, entry(entries, std::to_string(place++))));
  }
}

void FunctionText::solve(Id id, const std::string& name) {
  const Node& node = graph_[id];
  const auto [rows, columns] = node.type.shape;
  for_each_entry(node.size(), [&](const std::string& i) {
    return fmt::format("{}[{}] = {};", name, i, entry(node.operands[1], i));
  });
  line(fmt::format("T {}_matrix[{}];", name, rows * rows));
  spread(*node.pattern, node.operands[0], name + "_matrix");
  line(fmt::format("small_solve<{}, {}>({}_matrix, {}, {});", rows, columns, name, node.transposed.a, name));
}

void FunctionText::find_root(Id id, const std::string& name) {
  const Node& node = graph_[id];
  const RootEquations& own = *node.root;
  FunctionText residual(*own.graph), jacobian(*own.graph);
  for (FunctionText* text : {&residual, &jacobian}) {
    text->bind({&own.unknown, 1}, "z");
    text->bind({&own.arguments, 1}, "arguments");
  }
  residual.store({&own.residual, 1}, "r");
  residual.store({&own.rounding, 1}, "bound");
  jacobian.pointer_to(own.jacobian.entries);
  jacobian.spread(*own.jacobian.pattern, id_of(own.jacobian.entries), "matrix");
  const std::string arguments = pointer(node.operands[1]);
  for_each_entry(node.size(), [&](const std::string& i) {
    return fmt::format("{}[{}] = {};", name, i, entry(node.operands[0], i));
  });
  line(
      fmt::format("small_root<{}>({}, {}, [](const T* z, const T* arguments, T* r, T* bound) {{\n{}    }}, "
                  "[](const T* z, const T* arguments, T* matrix) {{\n{}    }});",
                  node.size(), name, arguments, residual.text(), jacobian.text()));
}

Effort effort_of(const Graph& graph, std::span<const Expr> values) {
  Effort effort;
  for (const Id id : graph.reachable(ids_of(values))) {
    const Node& node = graph[id];
    if (node.op == Op::input || node.op == Op::parameter || node.op == Op::constant ||
        needs_no_statement(graph, node))
      continue;
    const std::size_t operations = node.op == Op::map    ? node.table->indices.size()
                                   : is_product(node.op) ? multiplications(graph, node)
                                                         : node.size();
    effort.operations += operations;
    effort.statements +=
        node.op == Op::matmul && operations > most_unrolled_product ? node.size() : operations;
    effort.multiplies_matrices = effort.multiplies_matrices || is_product(node.op);
    if (is_implicit(node.op)) add_implicit(node, effort);
    if (node.op == Op::convolve)  // Text would need a copy of every window.
      effort.largest_array = std::max(effort.largest_array, node.convolution->window_entries());
    if (node.op != Op::table)
      effort.largest_array = std::max(effort.largest_array, static_cast<std::size_t>(node.size()));
  }
  return effort;
}

std::string obstacle_to_text(const Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_external(graph[id].op))
      return fmt::format("a kernel cannot make the external call '{}'", graph[id].routine->user.name);
  }
  return {};
}

}  // namespace costate::detail
