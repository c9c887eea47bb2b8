#include "src/backend/fused/entry_text.hpp"

#include <fmt/format.h>

#include "src/base/fail.hpp"
#include "src/compile/schedule.hpp"
#include "src/compile/source_text.hpp"
#include "src/graph/routine.hpp"

namespace costate::detail::fused {

using fmt::format;

std::string pointer_text(const Location& at, std::string_view type) {
  return format("x.at<{}>({}, {}, {})", type, at.array, at.bytes, at.bytes_for_each);
}

std::string EntryText::functions() const {
  std::string text;
  const auto define = [&](char letter, Id id, const std::string& body, std::string_view index = "Index") {
    text += format("  COSTATE_PORTABLE {} {}{}({} i) const {{ {} }}\n", type_name(graph_[id].type.precision),
                   letter, id, index, body);
  };
  for (const Id id : plan_.values.order()) {
    const Value& value = plan_.values[id];
    if (value.kind == Value::formula) define('v', id, formula(id));
    if (value.kind == Value::member && !value.layer && !is_entrywise(graph_[id]))
      define('f', id, formula(id));
    if (!places_.homes.contains(id)) continue;
    if (value.kind == Value::transformed) {
      define('v', id, format("return {};", transformed(id, "i")));
      continue;
    }
    const std::string body = stored(places_.homes.at(id), graph_[id]);
    define('v', id, body, body.find('%') == std::string::npos ? "unsigned long long" : "Index");
  }
  return text;
}

std::string EntryText::wrapped(Id id, const std::string& core) const {
  return plan_.values.alias(id) == plan_.values.core(id) ? core : format("op::finite({})", core);
}

std::string EntryText::entry(Id id, const std::string& index) const {
  return wrapped(id, format("v{}({})", plan_.values.core(id), index));
}

std::string EntryText::entry_in_lanes(Id id, const std::string& index) const {
  const Value& value = plan_.values[plan_.values.core(id)];
  const int size = graph_[id].size();
  const bool repeats = value.kind == Value::formula && value.copies &&
                       size % (std::int64_t{value.copies->run} * value.copies->count) == 0;
  return entry(id, graph_[id].per_lane || repeats || plan_.target.lanes == 1
                       ? index
                       : format("({}) % {}", index, size));
}

std::string EntryText::computed(Id id, const std::string& index) { return format("f{}({})", id, index); }

std::string EntryText::applied(const Node& node, const std::vector<std::string>& operands) const {
  return node.op == Op::cast ? format("{}({})", type_name(node.type.precision), operands[0])
                             : format("op::{}({})", info(node.op).name, fmt::join(operands, ", "));
}

std::string EntryText::element(const Location& at, const Node& node, bool per_lane,
                               const std::string& index) const {
  const bool is_dense =
      !per_lane || plan_.target.lanes == 1 || at.stride == static_cast<std::size_t>(node.size());
  return format("{}[{}]", pointer_text(at, type_name(node.type.precision)),
                is_dense ? index : format("({0}) / {1} * {2} + ({0}) % {1}", index, node.size(), at.stride));
}

std::string EntryText::transformed(Id id, const std::string& index) const {
  const Fourier& fourier = graph_[id].routine->fourier.value();
  return format("{}[place_in_batch<{}, {}, {}, Index>({}, {})]", pointer_text(places_.homes.at(id), "double"),
                fourier.before, fourier.length, fourier.after, index, graph_[id].per_lane ? "x.lanes" : "1");
}

std::string EntryText::stored(const Location& at, const Node& node) const {
  return format("return sum_of_parts<{}>(&{}, {});", at.parts, element(at, node, node.per_lane, "i"),
                Extent{static_cast<std::size_t>(node.size()), node.per_lane}.text());
}

std::string EntryText::own_entry(const Node& node) const {
  return node.per_lane && plan_.target.lanes > 1 ? format("i % {}", node.size()) : "i";
}

std::string EntryText::base(const Node& node, Id operand) const {
  return graph_[operand].per_lane && plan_.target.lanes > 1
             ? format("i / {} * {}", node.size(), graph_[operand].size())
             : "0";
}

std::string EntryText::row_bounds(Id map, std::string_view row) const {
  const Places::Table& table = places_.tables.at(map);
  return table.length > 0 ? format("const unsigned first = {0} * {1}, end = first + {1};", row, table.length)
                          : format("const unsigned first = *({0} + {1}), end = *({0} + {1} + 1);",
                                   pointer_text(table.starts, "unsigned"), row);
}

std::string EntryText::term(Id map, std::string_view base, std::string_view at) const {
  const Node& node = graph_[map];
  const Places::Table& table = places_.tables.at(map);
  const std::string value =
      entry(node.operands[0], format("{} + *({} + {})", base, pointer_text(table.indices, "unsigned"), at));
  return node.table->values.empty()
             ? value
             : format("*({} + {}) * {}", pointer_text(table.weights, type_name(node.type.precision)), at,
                      value);
}

std::string EntryText::map_formula(Id id) const {
  const Node& node = graph_[id];
  const Id from = node.operands[0];
  if (const std::optional<AxisPattern>& copies = plan_.values[id].copies) {
    const std::string wraps = copies->count * std::int64_t{copies->run} < node.size() || !node.per_lane
                                  ? format(" % {}", copies->count)
                                  : "";
    return format("return {};", entry(from, format("{} + {} + {} / {}{}", base(node, from), copies->first,
                                                   own_entry(node), copies->run, wraps)));
  }
  return format("{} {} sum = 0; for (unsigned k = 0; k < end - first; ++k) sum += {}; return sum;",
                row_bounds(id, own_entry(node)), type_name(node.type.precision),
                term(id, base(node, from), "first + k"));
}

std::string EntryText::formula(Id id) const {
  const Node& node = graph_[id];
  const std::vector<Id>& in = node.operands;
  const char* type = type_name(node.type.precision);
  const auto of = [&](Id from, const std::string& at) {
    return entry(from, format("{} + {}", base(node, from), at));
  };
  if (plan_.values[id].contraction) return stored(places_.contractions.at(id), node);
  if (is_entrywise(node)) {
    std::vector<std::string> operands(in.size());
    std::ranges::transform(in, operands.begin(), [&](Id from) {
      return node.per_lane ? entry_in_lanes(from, "i") : entry(from, "i");
    });
    return format("return {};", applied(node, operands));
  }
  std::string text = format("const Index e = {}; ", own_entry(node));
  switch (node.op) {
    case Op::constant: return format("return {}({});", type, number_text(node.value));
    case Op::map: return map_formula(id);
    case Op::lookup:
      return format("const double at = {}; return at >= 0 && at < {} ? {} : 0;", entry_in_lanes(in[1], "i"),
                    graph_[in[0]].size(), entry(in[0], "Index(at)"));
    case Op::concat:
      for (int part = 0, first = 0; part < std::ssize(in); first += graph_[in[part++]].size()) {
        if (part + 1 < std::ssize(in)) text += format("if (e < {}) ", first + graph_[in[part]].size());
        text += format("return {}; ", of(in[part], format("e - {}", first)));
      }
      return text;
    case Op::matmul: {
      const Gemm g = product_of(graph_, id);
      return text + format("{} sum = 0; COSTATE_ENTRIES(k, {}) sum += {} * {}; return sum;", type, g.k,
                           of(in[0], format("e / {} * {} + k * {}", g.n, g.a.row, g.a.column)),
                           of(in[1], format("k * {} + e % {} * {}", g.b.row, g.n, g.b.column)));
    }
    default: fail("a fused program cannot compute node {}", id);
  }
}

}  // namespace costate::detail::fused
