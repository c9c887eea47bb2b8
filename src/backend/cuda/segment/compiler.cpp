#include "src/backend/cuda/segment/compiler.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <climits>

#include <optional>
#include <utility>

#include "src/backend/cuda/segment/tile.hpp"
#include "src/base/fail.hpp"

namespace costate::detail::gpu {
namespace {

enum class Mode { fused, tiled, batched, wide };

constexpr int most_fused_lanes = 4;
constexpr int most_threads = 1024;
constexpr std::size_t most_instructions = 150;       // Their addresses must fit a kernel's argument.
constexpr int largest_local_value = 16384;           // Entries. Beyond this one block is too few.
constexpr int largest_tiled_value = 2048;            // Beyond this one warp is too few.
constexpr std::ptrdiff_t most_tiled_work = 1 << 29;  // Multiply-adds. Beyond this launches hardly count.

int floor_to_power(int value) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(value, 1))));
}
int ceil_to_power(int value) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(value, 1))));
}
int divide_up(int value, int by) { return (value - 1) / by + 1; }

// NOLINTNEXTLINE(performance-no-int-to-ptr)
void* address(const Operand& operand) { return reinterpret_cast<void*>(operand.at); }

/// Neighbouring threads follow the larger factor through memory.
Sums sums_of(const Gemm& g) {
  const auto narrow = [](std::ptrdiff_t number) { return static_cast<int>(number); };
  return {1,
          (g.n >= g.m ? g.b.row : g.a.column) != 1,
          narrow(g.k),
          narrow(g.n),
          narrow(g.a.row),
          narrow(g.a.column),
          narrow(g.b.row),
          narrow(g.b.column)};
}

/// The edge with which the blocks should finish a product soonest. Smaller tiles keep more of them busy, but
/// read more, and each has a fixed cost.
int best_edge(const Gemm& gemm, int processors) {
  return std::ranges::min(std::array{64, 32, 16}, {}, [&](int edge) {
    const int tiles = divide_up(static_cast<int>(gemm.m), edge) * divide_up(static_cast<int>(gemm.n), edge);
    const std::ptrdiff_t cycles = 3000 + gemm.k * std::max(edge * edge / 80, 3 * edge / 5);
    return divide_up(tiles, processors) * cycles;
  });
}

class Compiler {
 public:
  Compiler(const Schedule& schedule, const Segment& segment, int lanes, Mode mode, Storage& storage,
           WeightGradientBuffer& deferred, int sharers)
      : schedule_(schedule),
        graph_(schedule.graph),
        place_(segment.place),
        lanes_(lanes),
        mode_(mode),
        storage_(storage),
        deferred_(deferred),
        limits_(OnDevice(device_of(place_))->limits()),
        own_processors_(std::max(limits_.processors / sharers, 1)) {
    order(segment);
  }

  /// Nothing if the segment does not fit this mode.
  std::optional<Compiled> compile(bool may_reside) {
    for (std::size_t i = 0; i < items_.size(); ++i) {
      const Item& item = items_[i];
      if (mode_ == Mode::fused) {
        if (item.step.defines() && item.step.kind != Step::restore && schedule_.escapes[item.step.node])
          return std::nullopt;
        if (item.stage % 2 == 0 && item.stage > 0 && items_[i - 1].stage != item.stage) {
          code_.push_back({.action = item.stage == last_stage_ ? Action::funnel : Action::barrier});
        }
      }
      if (is_convolution(item.step)) {
        if (mode_ <= Mode::tiled) return std::nullopt;
        emit_convolution(item);
      } else if (mode_ == Mode::fused || item.stage % 2 == 0) {
        translate(item);
      } else if (mode_ != Mode::tiled) {
        emit_gemm(item);
      } else if (!emit_tiles(item)) {
        return std::nullopt;
      }
      const bool is_last = i + 1 == items_.size();
      if (!is_last && items_[i + 1].unit == item.unit) continue;
      if (mode_ == Mode::tiled && !is_last) {
        code_.push_back({.action = Action::barrier});
      } else if (!finish_kernel(item)) {
        return std::nullopt;
      }
    }
    route_control();
    if (may_reside && mode_ <= Mode::tiled && out_.work.size() == 1)
      make_resident(std::get<KernelCode>(out_.work[0]), argument_bytes(),
                    {own_processors_, limits_.shared_bytes});
    return std::move(out_);
  }

 private:
  struct Item {
    Step step;
    int stage;          ///< Odd for large products, even for what lies between them.
    int unit;           ///< Within one, a value can stay in shared memory.
    bool late = false;  ///< It comes after the outputs.
  };

  bool is_convolution(const Step& step) const {
    return step.kind == Step::compute && graph_[step.node].op == Op::convolve;
  }

  /// Whether the node is a product that is worth all of the GPU, and one GEMM over all lanes.
  bool is_large(const Step& step) const {
    const Node& node = graph_[step.node];
    if (step.kind != Step::compute || node.op != Op::matmul) return is_convolution(step);
    const Gemm g = product_of(graph_, step.node);
    const std::ptrdiff_t work = g.m * g.n * g.k;
    if (mode_ == Mode::fused) return work >= 32768 && node.size() >= 32;
    const Id a = node.operands[0], b = node.operands[1];
    if (!node.per_lane) return work >= 32768;
    if (work < 4096 || g.k < 16 || graph_[a].per_lane == graph_[b].per_lane) return false;
    if (graph_[b].per_lane) return g.n == 1 && g.m >= 16;
    return g.n >= 16 && (g.m == 1 || (!node.transposed.a && is_whole(a)));
  }

  /// The host need not wait for what only later calls will read.
  void mark_late_items() {
    std::vector<bool> urgent = schedule_.escapes;
    for (auto item = items_.rbegin(); item != items_.rend(); ++item) {
      const Step& step = item->step;
      item->late = step.kind == Step::keep || step.kind == Step::defer ||
                   (step.kind == Step::compute && is_elementwise(graph_[step.node].op) && !urgent[step.node]);
      for (const Id root : schedule_.reads(step)) urgent[root] = urgent[root] || !item->late;
    }
  }

  /// Sorts the steps so that large products which do not depend on each other come together.
  void order(const Segment& segment) {
    std::map<Id, int> ready;
    for (const Step& step : segment.steps) {
      int stage = 0;
      for (const Id root : schedule_.reads(step)) stage = std::max(stage, ready[root]);
      if (is_large(step)) ++stage;
      if (step.defines()) ready[step.node] = stage + stage % 2;
      last_stage_ = std::max(last_stage_, stage + stage % 2);
      items_.push_back({step, stage, 0});
    }
    if (mode_ == Mode::tiled) mark_late_items();
    // Inputs come first and outputs last, so that the host, seeing the outputs, may write the next inputs.
    // Crossing the bus a few bytes at a time is slow, so with many lanes each crossing gets a launch of its
    // own.
    const int apart = mode_ == Mode::batched && lanes_ >= 64 ? 2 : 0;
    for (Item& item : items_) {
      if (item.step.kind == Step::receive) item.stage = -apart;
      if (item.step.kind == Step::send || item.late) item.stage = last_stage_ + apart;
    }
    std::ranges::stable_sort(items_, {}, [&](const Item& item) {
      return std::tuple(item.stage, item.late, item.step.kind == Step::send, item.step.kind != Step::receive);
    });
    for (std::size_t i = 0; i < items_.size(); ++i) {
      Item& item = items_[i];
      item.unit = mode_ == Mode::fused ? 0 : mode_ == Mode::wide ? static_cast<int>(i) : item.stage;
      for (const Id root : schedule_.reads(item.step)) readers_[root].push_back(&item);
    }
  }

  Operand rows(const void* at, Id id, Space space = Space::global) const {
    const std::size_t stride = graph_[id].per_lane || space == Space::deferred ? bytes_of(graph_[id]) : 0;
    if (stride > UINT_MAX) fail("a value of {} bytes for each member is too large for a GPU", stride);
    return {reinterpret_cast<long long>(at), static_cast<unsigned>(stride), space};
  }

  Operand kept(Id id) const {
    return {static_cast<long long>(schedule_.kept->offset(id)),
            static_cast<unsigned>(schedule_.kept->record()[place_]), Space::kept};
  }

  Operand source(Id id) {
    const auto [root, first] = schedule_.views[id];
    Operand operand;
    if (placed_.contains(root)) {
      operand = placed_.at(root);
    } else {
      operand = schedule_.is_restored(root) ? kept(root) : rows(storage_.home(root), root);
    }
    operand.at += first * static_cast<long long>(bytes_of(graph_[id].type.precision));
    return operand;
  }

  Operand elementwise_source(Id id) {
    const Node& node = graph_[id];
    return node.op == Op::constant ? Operand{.number = node.value} : source(id);
  }

  /// Whether the value is all of its root.
  bool is_whole(Id id) const { return graph_[schedule_.views[id].root].size() == graph_[id].size(); }

  Operand destination(const Step& step) {
    if (step.kind == Step::keep) return kept(step.node);
    if (step.kind == Step::defer) return rows(deferred_.rows(step.target), step.node, Space::deferred);
    Channel& channel = storage_.channel(step.target);
    return rows(channel.entrance(), step.node, space_of(channel));
  }

  static Space space_of(const Channel& channel) { return channel.direct() ? Space::mapped : Space::global; }

  std::size_t argument_bytes() const {
    return out_.arguments.empty() ? 0
                                  : round_up(out_.arguments.back().offset + out_.arguments.back().bytes, 8);
  }

  /// Chooses where the value that `item` defines will live.
  Operand place(const Item& item) {
    const Id id = item.step.node;
    const std::vector<const Item*>& readers = readers_[id];
    const auto nearby = [&](const Item* reader) { return reader->unit == item.unit; };
    if (schedule_.escapes[id] || item.stage % 2 == 1 || !std::ranges::all_of(readers, nearby)) {
      return placed_[id] = rows(storage_.home(id), id);
    }
    // If its one use is a copy, write it there.
    if ((mode_ != Mode::tiled || item.late) && item.step.kind == Step::compute && readers.size() == 1 &&
        !readers[0]->step.defines() && readers[0]->stage == item.stage && is_whole(readers[0]->step.node)) {
      written_.push_back(readers[0]);
      return destination(readers[0]->step);
    }
    return placed_[id] = {static_cast<long long>(slots_.take(bytes_of(graph_[id]))), 0, Space::local};
  }

  Instruction& emit(const Item& item, Instruction instruction) {
    instruction.is_double = graph_[item.step.node].type.precision == Precision::f64;
    if (mode_ == Mode::wide || (mode_ == Mode::fused && item.stage % 2 == 1)) {
      instruction.share = Share::split;
    } else if (mode_ == Mode::fused && instruction.out.space != Space::local && item.stage < last_stage_) {
      instruction.share = Share::first;
    }
    return code_.emplace_back(instruction);
  }

  void translate(const Item& item) {
    const Step& step = item.step;
    const int size = graph_[step.node].size();
    if (step.kind == Step::compute) {
      translate_computation(item);
    } else if (step.kind == Step::receive) {
      translate_receipt(item);
    } else if (step.kind != Step::restore && std::ranges::find(written_, &item) == written_.end()) {
      emit(item, {.size = size,
                  .out = destination(step),
                  .a = elementwise_source(step.node),
                  .is_private = is_whole(step.node) && (mode_ != Mode::tiled || step.kind != Step::send)});
    }
    for (const Id root : schedule_.reads(step)) {
      const auto found = placed_.find(root);
      if (found == placed_.end() || found->second.space != Space::local || readers_[root].back() != &item)
        continue;
      slots_.give(found->second.at, bytes_of(graph_[root]));
      placed_.erase(found);
    }
  }

  void translate_receipt(const Item& item) {
    const Id id = item.step.node;
    Channel& channel = storage_.channel(id);
    const std::size_t bytes = bytes_of(graph_[id]) * lanes_;
    const std::size_t offset = argument_bytes();
    if (mode_ == Mode::fused && channel.direct() && offset + bytes <= sizeof(Request::arguments)) {
      out_.arguments.push_back({channel.exit(), offset, bytes});
      placed_[id] = {static_cast<long long>(offset), rows(nullptr, id).stride, Space::argument};
    } else {
      emit(item, {.size = graph_[id].size(),
                  .out = place(item),
                  .a = rows(channel.exit(), id, space_of(channel)),
                  .is_private = mode_ != Mode::tiled});
    }
  }

  void translate_computation(const Item& item) {
    const Id id = item.step.node;
    const Node& node = graph_[id];
    Instruction instruction{.size = node.size(), .out = place(item)};
    if (node.op == Op::concat) {
      for (const Id part : node.operands) {
        emit(item, {.size = graph_[part].size(), .out = instruction.out, .a = elementwise_source(part)});
        instruction.out.at += static_cast<long long>(bytes_of(graph_[part]));
      }
      return;
    }
    if (is_elementwise(node.op)) {
      instruction.op = node.op;
      instruction.is_private = std::ranges::all_of(node.operands, [&](Id from) { return is_whole(from); });
      const std::array operands{&instruction.a, &instruction.b, &instruction.c};
      for (std::size_t i = 0; i < node.operands.size(); ++i)
        *operands.at(i) = elementwise_source(node.operands[i]);
    } else if (node.op == Op::matmul) {
      describe_product(id, instruction);
    } else {
      instruction.action = node.op == Op::cast ? Action::convert : Action::map;
      instruction.a = source(node.operands[0]);
    }
    if (node.op == Op::map) {
      const Storage::DeviceTable& table = storage_.table(id);
      const auto shared = [](const Buffer& buffer) {
        return Operand{reinterpret_cast<long long>(buffer.data()), 0, Space::global};
      };
      instruction.b = shared(table.starts);
      instruction.c = shared(table.indices);
      if (table.values.size() > 0) instruction.d = shared(table.values);
      instruction.sums.depth = static_cast<int>(node.table->indices.size()) / node.size();
    }
    emit(item, instruction);
  }

  void describe_product(Id id, Instruction& instruction) {
    instruction.action = Action::product;
    instruction.a = source(graph_[id].operands[0]);
    instruction.b = source(graph_[id].operands[1]);
    instruction.sums = sums_of(product_of(graph_, id));
  }

  void emit_gemm(const Item& item) {
    const Gemm gemm = over_all_lanes(item);
    finish_kernel(item);
    out_.work.emplace_back(gemm);
  }

  void emit_convolution(const Item& item) {
    FusedNode call;
    const auto bind = [&](Id id, const Operand& at) {
      call.matrices.push_back(address(at));
      return fused::Binding{id,
                            {fused::array_matrices + call.function.matrices++, 0, 0,
                             at.stride / bytes_of(graph_[id].type.precision)}};
    };
    for (const Id from : graph_[item.step.node].operands)
      call.function.given.push_back(bind(from, gemm_source(item, from)));
    call.function.wanted.push_back(bind(item.step.node, place(item)));
    finish_kernel(item);
    out_.work.emplace_back(std::move(call));
  }

  /// False if the product is better left to cuBLAS.
  bool emit_tiles(const Item& item) {
    const std::size_t before = code_.size();
    const Gemm g = over_all_lanes(item);
    if (g.precision != Precision::f32 || g.m * g.n * g.k > most_tiled_work || g.m % lanes_ != 0 ||
        g.a.column != 1 || (g.b.row != 1 && g.b.column != 1))
      return false;
    if (code_.size() > before) code_.push_back({.action = Action::barrier});
    const auto whole = [](void* data) {
      return Operand{reinterpret_cast<long long>(data), 0, Space::global};
    };
    Instruction i{Action::tiles,   Share::each,     graph_[item.step.node].size(),
                  whole(g.c.data), whole(g.a.data), whole(g.b.data)};
    i.sums = sums_of(g);
    i.sums.edge = best_edge(g, own_processors_);
    const bool by_row = g.b.row != 1;
    i.sums.aligned =
        (i.a.at | i.b.at) % 16 == 0 && (g.k | g.a.row | (by_row ? g.n | g.b.row : g.b.column)) % 4 == 0;
    code_.push_back(i);
    return true;
  }

  Gemm over_all_lanes(const Item& item) {
    const Node& node = graph_[item.step.node];
    Gemm gemm = product_of(graph_, item.step.node);
    Operand a = gemm_source(item, node.operands[0]), b = gemm_source(item, node.operands[1]);
    gemm.a.data = address(a);
    gemm.b.data = address(b);
    gemm.c.data = address(place(item));
    if (graph_[node.operands[1]].per_lane) {
      gemm = gemm.transposed();
      a = b;
    }
    if (node.per_lane) {  // Lanes are further rows of the left factor and of the result.
      if (gemm.m == 1)
        gemm.a = {gemm.a.data, static_cast<std::ptrdiff_t>(a.stride / bytes_of(gemm.precision)), 1};
      gemm.c = {gemm.c.data, gemm.n, 1};
      gemm.m *= lanes_;
    }
    return gemm;
  }

  /// cuBLAS and a convolution need an address that is the same in every call.
  Operand gemm_source(const Item& item, Id id) {
    const Operand operand = source(id);
    if (operand.space == Space::global) return operand;
    const Id root = schedule_.views[id].root;
    placed_[root] =
        emit(item, {.size = graph_[root].size(), .out = rows(storage_.home(root), root), .a = kept(root)})
            .out;
    return source(id);
  }

  Grid choose_grid(bool crosses) const {
    int largest = 1, largest_split = 1;
    for (const Instruction& instruction : code_) {
      largest = std::max({largest, instruction.size, instruction.sums.depth});
      if (instruction.share == Share::split) largest_split = std::max(largest_split, instruction.size);
    }
    Grid grid;
    grid.threads_x = std::clamp(ceil_to_power(largest / 4), 32, 256);
    if (mode_ == Mode::fused) {
      grid.threads_y = lanes_;
      grid.threads_x = std::min(floor_to_power(most_threads / lanes_),
                                std::max(ceil_to_power(largest), last_stage_ > 0 ? 256 : 64));
      grid.blocks_y = divide_up(largest_split, 16 * divide_up(largest_split, 16 * own_processors_));
      grid.cooperative = last_stage_ > 2;
    } else if (mode_ == Mode::tiled) {
      grid.threads_y = tiled_lanes;
      grid.threads_x = tile_threads / tiled_lanes;
    } else if (mode_ == Mode::wide) {
      grid.blocks_y = std::min(divide_up(largest_split, 4 * grid.threads_x), 16384);
    } else if (crosses) {  // A thread for each entry, so that neighbouring threads fill a line together.
      grid.threads_x = std::min(ceil_to_power(largest), 256);
      grid.threads_y = std::min(256 / grid.threads_x, 1 << std::countr_zero(static_cast<unsigned>(lanes_)));
    } else {
      const int fitting =
          static_cast<int>(limits_.shared_bytes / 2 / std::max<std::size_t>(slots_.size(), 1));
      grid.threads_y = floor_to_power(std::min({8, most_threads / grid.threads_x, lanes_ / 128, fitting}));
    }
    grid.blocks_x = lanes_ / grid.threads_y;
    grid.shared_bytes = (grid.threads_x * sizeof(double) + slots_.size()) * grid.threads_y;
    for (const Instruction& i : code_) {
      if (i.action != Action::tiles) continue;
      grid.cooperative = true;
      with_tile(i.sums.edge, [&]<class T>(const T* /*kind*/) {
        grid.blocks_x = std::max(grid.blocks_x, std::min(T::count(i, lanes_), own_processors_));
        grid.shared_bytes = std::max<std::size_t>(grid.shared_bytes, T::shared_bytes);
      });
    }
    return grid;
  }

  /// Makes a launch of the instructions so far. False if they do not fit one.
  bool finish_kernel(const Item& last) {
    if (code_.empty()) return true;
    const Grid grid = choose_grid(last.stage < 0 || last.stage > last_stage_);
    bool fits = grid.shared_bytes <= limits_.shared_bytes &&
                (!grid.cooperative || grid.blocks_x <= limits_.processors) &&
                (code_.size() <= most_instructions || mode_ == Mode::wide);
    for (Instruction& instruction : code_) {
      const bool is_split = instruction.share == Share::split;
      const int results = divide_up(instruction.size, is_split ? grid.blocks_y : 1);
      Sums& sums = instruction.sums;
      const int coalesced = !sums.across && sums.depth >= 64 ? 8 : 1;
      sums.group = std::min(std::max(grid.threads_x / ceil_to_power(results), coalesced),
                            floor_to_power(sums.depth / 2));
      fits = fits && (is_split ||
                      instruction.size <= (mode_ == Mode::tiled ? largest_tiled_value : largest_local_value));
    }
    out_.work.emplace_back(
        KernelCode{std::exchange(code_, {}), grid, slots_.size(), ControlFrom::launch, mode_ == Mode::tiled});
    slots_ = {};
    return fits;
  }

  /// In a CUDA graph, the first kernel fetches the control for all.
  void route_control() {
    std::vector<KernelCode*> kernels;
    for (auto& item : out_.work) {
      if (auto* kernel = std::get_if<KernelCode>(&item)) kernels.push_back(kernel);
    }
    if (out_.work.size() == 1 || std::ranges::none_of(kernels, &KernelCode::needs_control)) return;
    for (KernelCode* kernel : kernels)
      kernel->control = kernel == kernels[0] ? ControlFrom::host : ControlFrom::relay;
  }

  const Schedule& schedule_;
  const Graph& graph_;
  Place place_;
  int lanes_;
  Mode mode_;
  Storage& storage_;
  WeightGradientBuffer& deferred_;
  Limits limits_;
  int own_processors_;

  std::vector<Item> items_;
  int last_stage_ = 0;
  std::map<Id, std::vector<const Item*>> readers_;
  std::map<Id, Operand> placed_;
  std::vector<const Item*> written_;
  Slots slots_;
  std::vector<Instruction> code_;
  Compiled out_;
};

}  // namespace

Compiled compile(const Schedule& schedule, const Segment& segment, int lanes, Storage& storage,
                 WeightGradientBuffer& deferred, Tenancy tenancy) {
  for (const Mode mode : {lanes <= most_fused_lanes ? Mode::fused : Mode::tiled, Mode::batched, Mode::wide}) {
    if (auto compiled = Compiler(schedule, segment, lanes, mode, storage, deferred, tenancy.sharers)
                            .compile(tenancy.may_reside))
      return std::move(*compiled);
  }
  fail("an operation has too many operands for {}", device_of(segment.place).name());
}

}  // namespace costate::detail::gpu
