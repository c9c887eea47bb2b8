#include "src/backend/llvm/node_writer.hpp"

#include <fmt/ranges.h>
#include <bit>
#include "src/backend/interpreter/loops.hpp"
#include "src/backend/llvm/traced.hpp"
#include "src/compile/schedule.hpp"

namespace costate::detail {

namespace {

std::span<const Entry> part(const Array& array, int first, int count) {
  return std::span(array).subspan(first, count);
}

/// `count` entries of an array, from `first` on and `stride` apart.
Array strided(const Array& array, std::ptrdiff_t first, std::ptrdiff_t stride, int count) {
  Array result(count);
  for (int i = 0; i < count; ++i) result[i] = array[first + i * stride];
  return result;
}

}  // namespace

void IrModule::define(std::string_view name, std::string_view arguments, const IrText& body) {
  // Without these attributes, LLVM splits the widest vectors in two on some processors.
  text += fmt::format(
      "define internal void {}({}) nounwind \"min-legal-vector-width\"=\"512\" "
      "\"prefer-vector-width\"=\"512\" "
      "{{\n{}ret void\n}}\n",
      name, arguments, body.text());
}

const std::string& IrModule::function_for(const Callee& callee) {
  const auto [found, is_new] = callees.try_emplace(&callee, fmt::format("@callee{}", callees.size()));
  if (!is_new) return found->second;

  IrText ir(declarations);
  NodeWriter writer(*this, ir, "%pool", [&](Id input) {
    std::size_t rows = 0;
    for (auto id = callee.inputs.begin(); *id != input; ++id) rows += graph[*id].size();
    return writer.entries.packed_at(ir.offset("%in", rows * layout.width * sizeof(double)), Precision::f64);
  });
  for (const Id id : graph.reachable(callee.outputs)) {
    if (graph[id].per_lane && graph[id].op != Op::input && !is_view(graph[id])) writer.compute(id);
  }
  int row = 0;
  for (const Id id : callee.outputs) {
    writer.entries.store(writer.array_of(id), writer.entries.packed_at("%out", Precision::f64), row);
    row += graph[id].size();
  }
  define(found->second, "ptr %pool, ptr noalias %in, ptr noalias %out", ir);
  return found->second;
}

NodeWriter::NodeWriter(IrModule& module, IrText& ir, const std::string& pool_address, Locate locate)
    : entries(ir, module.layout, module.pool, pool_address),
      module_(module),
      graph_(module.graph),
      layout_(module.layout),
      ir_(ir),
      pool_address_(pool_address),
      locate_(std::move(locate)) {}

Array NodeWriter::part_of(Id id, int first, int count) {
  const Node& node = graph_[id];
  if (const auto found = arrays_.find(id); found != arrays_.end())
    return strided(found->second, first, 1, count);
  if (is_view(node) && !std::ranges::binary_search(restored, id))
    return part_of(node.operands[0], first + (node.op == Op::map ? node.table->indices[0] : 0), count);
  if (node.per_lane && !located_.contains(id)) located_[id] = entries.of_matrix(locate_(id), 0, 1)[0].source;

  Array array(count, node.op == Op::constant ? entries.of_number(node.value) : Entry{});
  for (int i = 0; node.op != Op::constant && i < count; ++i)
    array[i] = node.per_lane ? Entry{Entry::in_memory, located_[id], first + i}
                             : Entry{Entry::shared, id, first + i};
  return array;
}

void NodeWriter::compute(Id id) {
  const Node& node = graph_[id];
  Array array;
  switch (node.op) {
    case Op::concat:
      for (const Id from : node.operands) std::ranges::copy(array_of(from), std::back_inserter(array));
      break;
    case Op::cast: array = converted(node); break;
    case Op::map: array = mapped(node); break;
    case Op::matmul: array = product(id); break;
    case Op::call: array = called(node); break;
    default: array = elementwise(node);
  }
  arrays_[id] = std::move(array);
}

Array NodeWriter::in_vectors(int size, Precision precision,
                             const std::function<Register(int first, int count)>& write) {
  Array result;
  const int together = layout_.entries_in_vector(precision);
  for (int first = 0; first < size; first += together)
    entries.append(write(first, std::min(together, size - first)), result);
  return result;
}

Array NodeWriter::elementwise(const Node& node) {
  std::vector<Array> operands;
  operands.reserve(node.operands.size());
  for (const Id from : node.operands) operands.push_back(array_of(from));
  if (!is_written_out(node.op)) return by_library(node, operands);
  return in_vectors(node.size(), node.type.precision, [&](int first, int count) {
    std::vector<Register> values;
    values.reserve(3);
    for (const Array& operand : operands)
      values.push_back(entries.fetch(part(operand, first, count), node.type.precision));
    values.resize(3, Register(values[0]));
    return write_operation(ir_, node.op, values);
  });
}

/// Functions such as exp and sin take dozens of instructions. Calling the interpreter's keeps compiling
/// quick.
Array NodeWriter::by_library(const Node& node, const std::vector<Array>& operands) {
  const Precision precision = node.type.precision;
  const int size = node.size();
  std::vector<std::string> arguments;
  if (size * layout_.width == 1) {
    for (const Array& operand : operands) arguments.push_back(entries.fetch(operand, precision).typed());
    arguments.resize(3, std::string(arguments[0]));
    Register value{"", precision};
    value.name =
        ir_.assign("call {} {}({})", value.type(),
                   entries.fetch_function(scalar_function(node.op, precision)), fmt::join(arguments, ", "));
    Array result;
    entries.append(value, result);
    return result;
  }
  for (const Array& operand : operands) {
    const Matrix room = entries.on_stack(size, precision);
    // The loop reads whole vectors, and would have to wait for numbers that were stored one by one.
    const Array joined = in_vectors(size, precision, [&](int first, int count) {
      return entries.fetch(part(operand, first, count), precision);
    });
    entries.store(joined, room, 0);
    arguments.push_back("ptr " + room.address(0));
  }
  arguments.resize(3, std::string(arguments[0]));
  const Matrix result = entries.on_stack(size, precision);
  const std::string loop =
      entries.fetch_function(reinterpret_cast<const void*>(elementwise_loop(node.op, precision)));
  const std::string out = result.address(0);
  ir_.line("call void {}(i64 {}, ptr {}, {})", loop, size * layout_.width, out, fmt::join(arguments, ", "));
  return entries.of_matrix(result, 0, size);
}

Array NodeWriter::converted(const Node& node) {
  const Array from = array_of(node.operands[0]);
  return in_vectors(node.size(), Precision::f64, [&](int first, int count) {
    return ir_.convert(entries.fetch(part(from, first, count), graph_[node.operands[0]].type.precision),
                       node.type.precision);
  });
}

/// Each product waits for the sum before it, so a long sum is split into parts that grow side by side.
Register NodeWriter::sum_of_products(std::span<const std::pair<Array, Array>> factors, Precision precision) {
  const std::size_t parts = factors.size() >= 12 ? 4 : factors.size() >= 6 ? 2 : 1;
  std::vector<Register> sums;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    const auto& [a, b] = factors[i];
    Register term = entries.fetch(a, precision);
    if (!b.empty()) term = ir_.arithmetic("fmul", term, entries.fetch(b, precision));
    if (i < parts) {
      sums.push_back(term);
    } else {
      sums[i % parts] = ir_.arithmetic("fadd", term, sums[i % parts]);
    }
  }
  for (std::size_t half = parts / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) sums[i] = ir_.arithmetic("fadd", sums[i], sums[i + half]);
  }
  return sums[0];
}

/// The rows that share a vector are summed together, the shorter ones filled up with zeros.
Array NodeWriter::mapped(const Node& node) {
  const SparseMatrix& table = *node.table;
  const Array from = array_of(node.operands[0]);
  if (table.is_gather()) {
    Array result;
    for (const int column : table.indices) result.push_back(from[column]);
    return result;
  }
  const Entry zero = entries.of_number(0);
  return in_vectors(node.size(), node.type.precision, [&](int first, int count) {
    std::vector<std::pair<Array, Array>> factors;
    const Array weights(table.values.empty() ? 0 : count, zero);
    factors.emplace_back(Array(count, zero), weights);
    for (int i = 0; i < count; ++i) {
      for (int at = table.starts[first + i], term = 0; at < table.starts[first + i + 1]; ++at, ++term) {
        if (term == std::ssize(factors)) factors.emplace_back(Array(count, zero), weights);
        factors[term].first[i] = from[table.indices[at]];
        if (!weights.empty()) factors[term].second[i] = entries.of_number(table.values[at]);
      }
    }
    return sum_of_products(factors, node.type.precision);
  });
}

/// Vectors lie along the result's rows or along its columns, whichever are longer; or if both are short,
/// along the sums.
Array NodeWriter::product(Id id) {
  const Node& node = graph_[id];
  const Precision precision = node.type.precision;
  Array a = array_of(node.operands[0]), b = array_of(node.operands[1]);
  Gemm g = product_of(graph_, id);
  if (g.m > g.n && g.n < layout_.entries_in_vector(precision)) {
    g = g.transposed();
    std::swap(a, b);
  }
  const int columns = static_cast<int>(g.n), depth = static_cast<int>(g.k);
  const bool along_sums = layout_.entries_in_vector(precision) > 1 && columns < 4 && depth >= 8;

  Array result(node.size());
  for (std::ptrdiff_t i = 0; i < g.m; ++i) {
    const Array left = strided(a, i * g.a.row, g.a.column, depth);
    Array row;
    for (int j = 0; along_sums && j < columns; ++j)
      row.push_back(inner_product(left, strided(b, j * g.b.column, g.b.row, depth), precision));
    if (!along_sums) {
      row = in_vectors(columns, precision, [&](int first, int count) {
        std::vector<std::pair<Array, Array>> factors(depth);
        for (int p = 0; p < depth; ++p)
          factors[p] = {Array(count, left[p]),
                        strided(b, p * g.b.row + first * g.b.column, g.b.column, count)};
        return sum_of_products(factors, precision);
      });
    }
    for (int j = 0; j < columns; ++j) result[i * g.c.row + j * g.c.column] = row[j];
  }
  return result;
}

Entry NodeWriter::inner_product(const Array& a, const Array& b, Precision precision) {
  const int size = static_cast<int>(a.size());
  int width = std::min(layout_.entries_in_vector(precision), static_cast<int>(std::bit_floor(a.size())));
  const int whole = size / width * width;
  std::vector<std::pair<Array, Array>> factors;
  for (int first = 0; first < whole; first += width)
    factors.emplace_back(strided(a, first, 1, width), strided(b, first, 1, width));
  for (;;) {
    Array sums;
    entries.append(sum_of_products(factors, precision), sums);
    if (width == 1) return sums[0];
    width /= 2;
    factors = {{strided(sums, 0, 1, width), {}}, {strided(sums, width, 1, width), {}}};
    for (int i = whole; width == 1 && i < size; ++i) factors.push_back({{a[i]}, {b[i]}});
  }
}

Array NodeWriter::called(const Node& node) {
  const Callee& callee = *node.callee;
  const Array arguments = array_of(node.operands[0]);
  const Matrix in = entries.on_stack(static_cast<int>(arguments.size()), Precision::f64),
               out = entries.on_stack(node.size(), Precision::f64);
  entries.store(arguments, in, 0);
  const std::string in_address = in.address(0), out_address = out.address(0);
  ir_.line("call void {}(ptr {}, ptr {}, ptr {})", module_.function_for(callee), pool_address_, in_address,
           out_address);
  return entries.of_matrix(out, 0, node.size());
}

void NodeWriter::accumulate(const Array& terms, Precision precision, const Matrix& sums,
                            const std::string& mask) {
  const Array before = entries.of_matrix(sums, 0, static_cast<int>(terms.size()));
  for (int first = 0, count = 0; first < std::ssize(terms); first += count) {
    count = entries.together(std::span(terms).subspan(first), Precision::f64);
    Register term = ir_.convert(entries.fetch(part(terms, first, count), precision), Precision::f64);
    if (!mask.empty()) term = ir_.select(mask, term, literal(0, Precision::f64, term.width));
    const Register sum =
        ir_.arithmetic("fadd", term, entries.fetch(part(before, first, count), Precision::f64));
    ir_.store(sum, sums.address(first));
  }
}

}  // namespace costate::detail
