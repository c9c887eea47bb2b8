#include "src/backend/llvm/blocks.hpp"

#include <fmt/ranges.h>

#include <climits>
#include <numeric>
#include <utility>

namespace costate::detail {

namespace {

/// Beyond this cost, optimising would take a good part of a second. Such a model is mostly stiff, and gains a
/// tenth.
constexpr std::size_t most_optimised_cost = 8000;

}  // namespace

std::optional<std::size_t> cost_of(const LaneLayout& layout, const Graph& graph, const Step& step) {
  const Node& node = graph[step.node];
  if (step.kind == Step::compute) return layout.cost_of(graph, step.node);
  if (step.kind == Step::accumulate ||
      (step.kind == Step::output && node.size() <= layout.most_listed_entries()))
    return node.size() / layout.entries_in_vector(node.type.precision) + 1;
  return std::nullopt;
}

bool is_one_block(const LaneLayout& layout, const Signature& signature) {
  std::vector<Expr> outputs;
  for (const std::vector<Expr>& group : signature.outputs) outputs = joined(std::move(outputs), group);
  const auto is_written = [&](const Expr& output) {
    return cost_of(layout, *graph_of(output), {Step::output, id_of(output)}).has_value();
  };
  return std::ranges::all_of(outputs, is_written) &&
         layout.cost_of(outputs).value_or(SIZE_MAX) <= most_block_cost;
}

/// Knows where a block finds its matrices.
class CompiledBlocks::BlockWriter {
 public:
  BlockWriter(CompiledBlocks& blocks, const std::map<Id, std::size_t>& offsets, bool has_masks)
      : blocks_(blocks),
        layout_(blocks.layout_),
        graph_(blocks.schedule_.graph),
        offsets_(offsets),
        ir_(blocks.module_.declarations),
        writer_(blocks.module_, ir_, field("ptr", offsetof(Frame, pool)),
                [this](Id id) { return locate(id); }) {
    if (blocks.schedule_.restores) writer_.restored = blocks.schedule_.kept->nodes();
    const bool along_members = layout_.kind == LaneLayout::Kind::members;
    if (along_members) lanes_ = field("i64", offsetof(Frame, lanes));
    if (along_members && layout_.directions > 1) direction_ = field("i64", offsetof(Frame, direction));
    if (along_members || layout_.width < layout_.directions) {
      first_ = field("i64", offsetof(Frame, first));
      if (has_masks) {
        const std::string count = along_members ? lanes_ : std::to_string(layout_.directions);
        counted_ = mask_ = compare_places("sgt", ir_.assign("sub i64 {}, {}", count, first_));
      } else {
        counted_ = compare_places("sle", field("i64", offsetof(Frame, done)));
      }
    }
  }

  void write(const Step& step) {
    if (step.kind == Step::accumulate) return accumulate(step);
    const Signature& signature = blocks_.signature_;
    if (step.kind == Step::output) {
      const int common = common_rows(signature.outputs, signature.tangent_outputs, step.target);
      const Matrix matrix = in_group(offsetof(Frame, outputs), step.target, step.row, common);
      return writer_.entries.store(writer_.array_of(step.node), matrix, 0);
    }
    writer_.compute(step.node);
    if (offsets_.contains(step.node))
      writer_.entries.store(writer_.array_of(step.node), locate(step.node), 0);
  }

  const IrText& ir() const { return ir_; }

  std::optional<Padding> padding() const {
    if (!mask_.empty()) return std::nullopt;
    return Padding(read_, written_, layout_.width);
  }

 private:
  std::string invariant(std::string_view type, const std::string& pointer, std::size_t offset) {
    const auto [found, is_new] = loaded_.try_emplace({pointer, offset});
    if (is_new)
      found->second = ir_.assign("load {}, ptr {}, !invariant.load !{{}}", type, ir_.offset(pointer, offset));
    return found->second;
  }

  std::string field(std::string_view type, std::size_t offset) { return invariant(type, "%frame", offset); }

  /// Compares a number with each place in a vector.
  std::string compare_places(std::string_view comparison, const std::string& number) {
    const int width = layout_.width;
    std::vector<int> places(width);
    std::iota(places.begin(), places.end(), 0);
    const std::string one = ir_.assign("insertelement <{} x i64> poison, i64 {}, i32 0", width, number);
    const std::string all = ir_.assign(
        "shufflevector <{0} x i64> {1}, <{0} x i64> poison, <{0} x i32> zeroinitializer", width, one);
    return ir_.assign("icmp {} <{} x i64> {}, <i64 {}>", comparison, width, all, fmt::join(places, ", i64 "));
  }

  /// The rows of a group that all directions share.
  int common_rows(const std::vector<std::vector<Expr>>& groups, const std::vector<int>& tangents,
                  int group) const {
    return layout_.directions == 1 || group >= std::ssize(tangents)
               ? INT_MAX
               : rows_of(groups[group]) - tangents[group];
  }

  /// The rows that begin at `start` + `bytes` * lanes, and are `row_step` rows apart.
  Matrix rows_from(const std::string& start, std::size_t bytes, int row_step, Precision precision) {
    const std::size_t entry = bytes_of(precision);
    const std::string base =
        first_ == "0" ? start : ir_.offset(start, ir_.assign("mul i64 {}, {}", first_, entry));
    const auto address = [this, base, bytes, step = entry * row_step](int row) {
      const std::size_t offset = bytes + row * step;
      return lanes_ == "1" ? ir_.offset(base, offset)
                           : ir_.offset(base, ir_.assign("mul i64 {}, {}", lanes_, offset));
    };
    return {precision, address, mask_};
  }

  /// A value of the caller's, in a group whose first `common` rows all directions share.
  Matrix in_group(std::size_t groups, int group, int row, int common) {
    std::string start = invariant("ptr", field("ptr", groups), group * sizeof(double*));
    if (row < common && layout_.kind == LaneLayout::Kind::directions) {
      const auto address = [this, start, row](int i) {
        return ir_.offset(start, (row + i) * sizeof(double));
      };
      return {.address = address, .has_one_lane = true};
    }
    const int copies = row < common ? 1 : layout_.directions;
    if (copies > 1 && direction_ != "0") {
      const std::string skipped = ir_.assign("mul i64 {}, {}", direction_, lanes_);
      start = ir_.assign("getelementptr double, ptr {}, i64 {}", start, skipped);
    }
    const int first_row = row < common ? row : common + (row - common) * copies;
    Matrix matrix = rows_from(start, first_row * sizeof(double), copies, Precision::f64);
    if (layout_.kind != LaneLayout::Kind::members) return matrix;
    std::set<Padding::Row>* used = groups == offsetof(Frame, inputs) ? &read_ : &written_;
    matrix.address = [=, address = std::move(matrix.address)](int i) {
      for (int copy = 0; copy < copies; ++copy) used->emplace(group, first_row + i * copies + copy);
      return address(i);
    };
    return matrix;
  }

  Matrix locate(Id id) {
    const auto input = blocks_.inputs_.find(id);
    if (input == blocks_.inputs_.end())
      return rows_from(field("ptr", offsetof(Frame, scratch)), offsets_.at(id), 1, graph_[id].type.precision);
    const auto [group, row] = input->second;
    const Signature& signature = blocks_.signature_;
    return in_group(offsetof(Frame, inputs), group, row,
                    common_rows(signature.inputs, signature.tangent_inputs, group));
  }

  /// The sums lie in the order in which the registers have the entries, whatever that is.
  void accumulate(const Step& step) {
    const Array terms = writer_.array_of(step.node);
    Sum sum{&graph_[step.target], blocks_.sum_rows_, std::vector<int>(terms.size())};
    std::iota(sum.entries.begin(), sum.entries.end(), 0);
    std::ranges::stable_sort(sum.entries, {}, [&](int entry) { return terms[entry]; });
    Array sorted(terms.size());
    std::ranges::transform(sum.entries, sorted.begin(), [&](int entry) { return terms[entry]; });
    const std::string start =
        ir_.offset(field("ptr", offsetof(Frame, sums)), sizeof(double) * sum.first_row * layout_.width);
    writer_.accumulate(sorted, graph_[step.node].type.precision,
                       writer_.entries.packed_at(start, Precision::f64), counted_);
    blocks_.sum_rows_ += static_cast<int>(terms.size());
    blocks_.targets_.push_back(std::move(sum));
  }

  CompiledBlocks& blocks_;
  const LaneLayout& layout_;
  const Graph& graph_;
  const std::map<Id, std::size_t>& offsets_;
  IrText ir_;
  std::map<std::pair<std::string, std::size_t>, std::string> loaded_;
  NodeWriter writer_;
  std::string lanes_ = "1", first_ = "0", direction_ = "0";
  std::string mask_, counted_;  // The places that are loaded and stored, and those that are summed.
  std::set<Padding::Row> read_, written_;
};

CompiledBlocks::CompiledBlocks(const Schedule& schedule, const Signature& signature, LaneLayout layout,
                               Storage& storage)
    : schedule_(schedule),
      signature_(signature),
      layout_(layout),
      storage_(storage),
      module_{schedule.graph, layout_, pool_} {
  for (int group = 0; group < std::ssize(signature.inputs); ++group) {
    int row = 0;
    for (const Expr& input : signature.inputs[group]) {
      inputs_[id_of(input)] = {group, row};
      row += input.size();
    }
  }
}

int CompiledBlocks::add(std::span<const Step> steps, const std::map<Id, std::size_t>& offsets) {
  const auto is_in_scratch = [&](Id id) {
    return schedule_.graph[id].per_lane && offsets.contains(id) && !inputs_.contains(id);
  };
  const bool uses_scratch = std::ranges::any_of(steps, [&](const Step& step) {
    return is_in_scratch(step.node) || std::ranges::any_of(schedule_.reads(step), is_in_scratch);
  });
  BlockWriter writer(*this, offsets, uses_scratch || vector_bytes() == 64);
  for (const Step& step : steps) {
    writer.write(step);
    cost_ += cost_of(layout_, schedule_.graph, step).value_or(0);
  }
  module_.define(fmt::format("@block{}", blocks_), "ptr %frame", writer.ir());
  paddings_.push_back(writer.padding());
  return blocks_++;
}

void CompiledBlocks::run_vectors(int block, const Call& call, std::byte* scratch) {
  const auto function = code_->function<void(const Frame*)>(block);
  const bool along_members = layout_.kind == LaneLayout::Kind::members;
  const int width = layout_.width, count = along_members ? call.lanes : layout_.directions;
  std::optional<Padding>& padding = paddings_[block];
  const bool pads = padding && count < width;
  const Call wide = pads ? padding->widen(call) : call;
  Frame frame{wide.inputs, wide.outputs, pool_.data(), scratch, sums_.data(), wide.lanes};
  for (; frame.direction < (along_members ? layout_.directions : 1); ++frame.direction) {
    for (int first = 0; first < count; first += width) {
      frame.done = padding ? std::max(first + width - count, 0) : 0;
      frame.first = pads ? 0 : first - frame.done;
      function(&frame);
    }
  }
  if (pads) padding->narrow(call);
}

void CompiledBlocks::compile() {
  if (blocks_ == 0) return;
  std::vector<int> numbers(blocks_);
  std::iota(numbers.begin(), numbers.end(), 0);
  code_.emplace(fmt::format("{}\n{}{} = constant [{} x ptr] [ptr @block{}]\n",
                            fmt::join(module_.declarations, "\n"), std::exchange(module_.text, {}),
                            MachineCode::table_name, blocks_, fmt::join(numbers, ", ptr @block")),
                cost_ <= most_optimised_cost);
  pool_.allocate([&](Id root) { return storage_.home(root); });
  sums_.resize(static_cast<std::size_t>(sum_rows_) * layout_.width);
}

void CompiledBlocks::finish_gradient(Workspace& workspace) {
  for (const Sum& sum : targets_) {
    const Numbers target = workspace.gradient_of(*sum.leaf, Device::cpu());
    with_type(target.precision, [&]<class T>(T) {
      const double* row = &sums_[static_cast<std::size_t>(sum.first_row) * layout_.width];
      for (const int entry : sum.entries) {
        target.as<T>()[entry] += static_cast<T>(std::accumulate(row, row + layout_.width, 0.0));
        row += layout_.width;
      }
    });
  }
  discard_gradient();
}

}  // namespace costate::detail
