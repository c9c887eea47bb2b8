#include "src/backend/fused/kernel_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "src/backend/fused/device/tiles.hpp"
#include "src/backend/fused/entry_text.hpp"

namespace costate::detail::fused {
namespace {

using fmt::format;

/// The members of a task's struct, the function that runs it, and the shared memory that this takes.
struct TaskText {
  std::string members;
  const char* runner;
  std::size_t shared_bytes;
};

class RowWriter {
 public:
  RowWriter(const Plan& plan, const Places& places, const RowTask& task)
      : plan_(plan), graph_(plan.graph), places_(places), text_(plan, places), task_(task) {}

  TaskText write() {
    for (const Id id : task_.members) define(id);
    for (const Write& write : task_.writes) copy(write);
    for (const OuterSum& sum : task_.sums) add(sum);
    const std::size_t scratch = round_up(scratch_bytes_, 16);
    return {format(R"(  struct Sums {{ {} }};
  static constexpr int scratch_bytes = {};
  static constexpr bool is_collective = {};
  COSTATE_PORTABLE Index count() const {{ return {}; }}
  COSTATE_PORTABLE void compute(Index row, bool present, const Warp& warp, Sums& sums) const {{
{}  }}
  COSTATE_PORTABLE void store(unsigned part, const Warp& warp, Sums& sums) const {{ {} }}
)",
                   sums_, scratch, scratch > 0 || !task_.sums.empty(), task_.rows.text(), body_, stores_),
            "run_rows", scratch * block_warps};
  }

 private:
  int width(Id id) const { return graph_[id].size() / static_cast<int>(task_.rows.each); }
  const char* type(Id id) const { return type_name(graph_[id].type.precision); }
  std::string index(Id id) const { return width(id) == 1 ? "row" : format("row * {} + j", width(id)); }
  void line(const std::string& statement) { body_ += "    " + statement + '\n'; }
  void each(Id id, const std::string& statement) {
    line(format("COSTATE_ENTRIES(j, {}) {}", width(id), statement));
  }
  void need_scratch(Id id, int numbers) {
    scratch_bytes_ = std::max(scratch_bytes_, numbers * bytes_of(graph_[id].type.precision));
  }

  /// Entry j of the thread's row.
  std::string own(Id id) const {
    const Id core = plan_.values.core(id);
    if (std::ranges::binary_search(task_.members, core)) return text_.wrapped(id, format("m{}[j]", core));
    return task_.rows.times_lanes ? text_.entry_in_lanes(id, index(id)) : text_.entry(id, index(id));
  }

  /// The name of a new array with the thread's row.
  std::string row_of(Id id, std::string_view condition = "true") {
    std::string name = format("a{}", arrays_++);
    line(format("{} {}[{}];", type(id), name, width(id)));
    each(id, format("{}[j] = {} ? {} : 0;", name, condition, own(id)));
    return name;
  }

  void define(Id id) {
    const Node& node = graph_[id];
    line(format("{} m{}[{}];", type(id), id, width(id)));
    if (plan_.values[id].layer) {
      multiply(id, *plan_.values[id].layer);
    } else if (is_entrywise(node)) {
      std::vector<std::string> operands(node.operands.size());
      std::ranges::transform(node.operands, operands.begin(), [&](Id from) { return own(from); });
      each(id, format("m{}[j] = {};", id, text_.applied(node, operands)));
    } else {
      each(id, format("m{}[j] = {};", id, EntryText::computed(id, index(id))));
    }
    if (plan_.stored.contains(id)) copy({id, places_.homes.at(id)});
  }

  void multiply(Id id, const DenseLayer& layer) {
    const std::string input = row_of(layer.input);
    if (const auto packed = places_.packed.find(id); packed != places_.packed.end()) {
      need_scratch(id, 32 * vector_stride(layer.inputs, layer.outputs));
      return line(format("warp_product<{}, {}>(warp, {}, {}, m{});", layer.inputs, layer.outputs, input,
                         pointer_text(packed->second, type(id)), id));
    }
    each(id, format("{{ m{0}[j] = 0; COSTATE_ENTRIES(k, {1}) m{0}[j] += {2}[k] * {3}; }}", id, layer.inputs,
                    input,
                    text_.entry(layer.weights, format("k * {} + j * {}", layer.by_input, layer.by_output))));
  }

  void copy(const Write& write) {
    const std::string at = index(write.node);
    std::string target;
    if (places_.packed.contains(write.into)) {
      const DenseLayer& layer = *plan_.values[write.into].layer;
      target = format("{0}[packed_place(({1}) / {2} % {3}, ({1}) / {4} % {5}, {5})]",
                      pointer_text(places_.packed.at(write.into), type(write.node)), at, layer.by_input,
                      layer.inputs, layer.by_output, layer.outputs);
    } else if (write.into >= 0 && plan_.values[write.into].kind == Value::transformed) {
      target = text_.transformed(write.into, at);
    } else {
      Location to = write.into >= 0 ? places_.homes.at(write.into) : write.to;
      to.bytes += write.into >= 0 ? write.to.bytes : 0;
      target = text_.element(to, graph_[write.node], task_.rows.times_lanes, at);
    }
    each(write.node, format("if (present) {} = {};", target, own(write.node)));
  }

  void add(const OuterSum& sum) {
    const bool is_product = sum.right >= 0;
    const std::string left = row_of(sum.left, "present"), right = is_product ? row_of(sum.right) : left;
    const std::string sizes = format("{}, {}", sum.rows, sum.columns);
    need_scratch(sum.left, scratch_for_outer(sum.rows, sum.columns));
    sums_ += format("{} s{}[Tiling({}).size()]; ", type(sum.left), sum.partial, sizes);
    line(format("add_outer<{}, {}>(warp, {}, {}, sums.s{});", sizes, is_product, left, right, sum.partial));
    stores_ += format("store_outer<{}>(warp, sums.s{}, {} + part * {}); ", sizes, sum.partial,
                      pointer_text(places_.partials[sum.partial], "double"), sum.rows * sum.columns);
  }

  const Plan& plan_;
  const Graph& graph_;
  const Places& places_;
  EntryText text_;
  const RowTask& task_;
  std::string body_, sums_, stores_;
  std::size_t scratch_bytes_ = 0;
  int arrays_ = 0;
};

/// With more, a thread finds each cell as it needs it.
constexpr int most_remembered_taps = 32;

/// The members of a contraction for its left factor's window.
std::string window_text(const EntryText& text, const Factor& left) {
  const WindowText& window = *left.window;
  return format(R"(  static constexpr bool has_border = {};
  static constexpr Index channel_stride = {};
  COSTATE_PORTABLE Index cell(Index b, Index position, unsigned tap) const {{ {}return {}; }}
  COSTATE_PORTABLE T under_window(Index cell, Index channel) const {{ return {}; }}
)",
                window.has_border, window.channel_stride, window.statements, window.cell,
                text.entry(left.node, "cell + channel * channel_stride"));
}

TaskText write_contraction(const Plan& plan, const Places& places, const ContractionTask& task,
                           bool has_short_indices) {
  const EntryText text(plan, places);
  const Contraction& c = task.contraction;
  const Division& d = task.division;
  const auto factor = [&](const Factor& f) {
    if (!f.window) return format("return {};", f.node < 0 ? "1" : text.entry(f.node, f.index));
    return format(
        "const Index at = cell(b, {0}, {1} % {2}); return has_border && at == Index(no_cell) ? 0 : "
        "under_window(at, {1} / {2});",
        f.along_depth ? 'k' : 'i', f.along_depth ? 'i' : 'k', f.window->taps);
  };
  const int bytes = static_cast<int>(bytes_of(task.precision));
  TileMemory memory{d.tile_rows, d.tile_columns, bytes, c.left.window ? c.left.window->taps : 0};
  if (memory.taps > most_remembered_taps || !has_short_indices ||
      std::cmp_greater(memory.bytes(), plan.target.shared_bytes))
    memory.taps = 0;
  // A tile works with long indices, unless they have to be divided.
  const auto index_type = [&](const std::string& index) {
    const bool divides = index.find_first_of("/%") != std::string::npos;
    return d.is_tiled && !index.empty() && !divides ? "unsigned long long" : "Index";
  };
  std::string depth = format("return {};", c.depth.text()), left = c.table < 0 ? factor(c.left) : "";
  if (c.table >= 0) {
    depth = text.row_bounds(c.table, "i") + " return end - first;";
    left =
        format("{} return {};", text.row_bounds(c.table, "i"), text.term(c.table, c.left.index, "first + k"));
  }
  const bool is_gradient = task.partial >= 0;
  const Node& result = plan.graph[is_gradient ? plan.partials[task.partial].leaf : task.node];
  const std::string start =
      pointer_text(is_gradient ? places.partials[task.partial] : places.contractions.at(task.node),
                   is_gradient ? type_name(plan.partials[task.partial].precision) : "T");
  const std::string members = format(
      R"(  using T = {};
  static constexpr int parts = {}, tile_rows = {}, tile_columns = {}, slices = {};
  static constexpr bool accumulates = {}, left_along_depth = {}, right_along_depth = {}, along_depth = {}, rows_first = {};
  COSTATE_PORTABLE Index batches() const {{ return {}; }}
  COSTATE_PORTABLE Index rows() const {{ return {}; }}
  COSTATE_PORTABLE Index columns() const {{ return {}; }}
  COSTATE_PORTABLE Index depth(Index i) const {{ {} }}
  COSTATE_PORTABLE T left(Index b, {} i, {} k) const {{ {} }}
  COSTATE_PORTABLE T right(Index b, {} k, {} j) const {{ {} }}
  COSTATE_PORTABLE auto* results() const {{ return {}; }}
  COSTATE_PORTABLE auto result(Index part, Index b, {} i, {} j) const {{ return part * ({}) + {}; }}
  static constexpr int taps = {};
{})",
      type_name(task.precision), d.parts, d.tile_rows, d.tile_columns, d.slices, is_gradient,
      c.left.along_depth, c.right.along_depth, d.along_depth, d.rows_first, c.batches.text(), c.rows.text(),
      c.columns.text(), depth, index_type(c.left.index), index_type(c.left.index), left,
      index_type(c.right.index), index_type(c.right.index), factor(c.right), start, index_type(c.result),
      index_type(c.result), Extent{static_cast<std::size_t>(result.size()), result.per_lane}.text(), c.result,
      memory.taps, c.left.window ? window_text(text, c.left) : "");
  return {members, d.is_tiled ? "run_tiles" : "run_sums",
          static_cast<std::size_t>(d.is_tiled ? memory.bytes() : block_threads * bytes)};
}

/// Whether every index fits 31 bits.
bool has_short_indices(const Plan& plan, const Places& places) {
  std::size_t most = 0;
  for (const Id id : plan.values.order()) {
    const Value& value = plan.values[id];
    most = std::max(
        most, static_cast<std::size_t>(plan.graph[id].size()) * (value.division ? value.division->parts : 1));
  }
  for (const auto& [id, at] : places.homes) most = std::max(most, at.stride * at.parts);
  return 2 * most * plan.target.lanes < std::size_t{1} << 31;
}

}  // namespace

Kernels write_kernels(const Plan& plan, const Places& places, unsigned framed) {
  Kernels kernels;
  const bool is_short = has_short_indices(plan, places);
  kernels.module.common =
      format(R"(#include "src/backend/fused/device/tiles.hpp"
using namespace costate::detail;
using namespace costate::detail::fused;
struct Entries {{
  using Index = {};
  Arrays<Index, {}> x;
{}}};
)",
             is_short ? "unsigned" : "unsigned long long", framed, EntryText(plan, places).functions());

  for (const auto* pass : {&plan.shared_launches, &plan.launches}) {
    for (const std::vector<Task>& tasks : *pass) {
      const std::size_t number = kernels.shared_bytes.size();
      std::size_t& shared_bytes = kernels.shared_bytes.emplace_back();
      std::string structs, calls;
      int least_blocks = 2;
      for (std::size_t i = 0; i < tasks.size(); ++i) {
        const auto* sums = std::get_if<ContractionTask>(&tasks[i]);
        const TaskText task = sums != nullptr ? write_contraction(plan, places, *sums, is_short)
                                              : RowWriter(plan, places, std::get<RowTask>(tasks[i])).write();
        structs += format("struct Task{}_{} : Entries {{\n{}}};\n", number, i, task.members);
        calls += format(
            "  if (const Blocks blocks(launch, {1}); blocks.has_this_one()) "
            "{2}(Task{0}_{1}{{{{{{launch}}}}}}, blocks);\n",
            number, i, task.runner);
        shared_bytes = std::max(shared_bytes, task.shared_bytes);
        if (sums != nullptr && sums->precision == Precision::f32) least_blocks = 3;
      }
      const std::string name = format("fused{}", number);
      kernels.module.kernels.push_back(
          {name, format("{}COSTATE_FUSED_KERNEL({}, {}) {{\n  follow_earlier_kernel();\n{}}}\n", structs,
                        name, least_blocks, calls)});
    }
  }
  return kernels;
}

}  // namespace costate::detail::fused
