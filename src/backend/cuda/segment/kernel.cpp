#include "src/backend/cuda/segment/kernel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "src/backend/cuda/segment/tile.hpp"
#include "src/compile/source_text.hpp"

namespace costate::detail::gpu {
namespace {

bool needs_control(const Instruction& i) {
  return std::ranges::any_of(std::array{i.out, i.a, i.b, i.c}, [](const Operand& operand) {
    return operand.space == Space::kept || operand.space == Space::deferred;
  });
}

class Writer {
 public:
  explicit Writer(const KernelCode& code) : code_(code) {}

  KernelSource write() {
    bool has_control = code_.control != ControlFrom::host;
    if (code_.control == ControlFrom::relay && code_.needs_control()) line("lane.control = *launch.relay;");
    if (!has_control)
      line(fmt::format("__shared__ Control control;\n  fetch_control(launch, {}, control);",
                       code_.needs_control()));
    const Instruction* previous = nullptr;
    for (const Instruction& i : code_.instructions) {
      const bool takes_control = !has_control && needs_control(i);
      const bool follows = previous == nullptr || (receives_tiled(*previous) && receives_tiled(i)) ||
                           (previous->is_private && i.is_private && previous->size == i.size &&
                            previous->is_double == i.is_double);
      if (takes_control || !follows) line("__syncthreads();");
      if (takes_control) line("lane.control = control;");
      has_control = has_control || takes_control;
      statement(i);
      previous = &i;
    }
    const std::string serve = std::exchange(body_, {});
    if (code_.request_words > 0) {
      line("Lane lane = lane_of(launch.request, threadIdx.y);");
      for (const Instruction& i : code_.prologue) statement(i);
      line(fmt::format(R"(__shared__ Request request;
  take_first_request(launch, {0}, request);
  unsigned serial = launch.serial;
  do serve(request);
  while (await_request(launch, ++serial, {0}, request));)",
                       code_.request_words));
    } else {
      line("serve(launch.request);");
    }
    const Grid& grid = code_.grid;
    return {fmt::format(R"(#include "src/backend/cuda/segment/block.cuh"
using namespace costate::detail;
using namespace costate::detail::gpu;
struct Arguments {{ Launch launch; long long at[{0}]; }};
extern "C" __global__ void __launch_bounds__({1}, 1) segment(const __grid_constant__ Arguments arguments) {{
  extern __shared__ __align__(16) double shared[];
  const Launch& launch = arguments.launch;
  const long long* at = arguments.at;
  const Threads<{2}> team(shared);
  const auto lane_of = [&](const Request& request, int number) {{ return find_lane<{2}, {3}>(request, shared, {4}, number); }};
  const auto serve = [&](const Request& request) {{
  Lane lane = lane_of(request, threadIdx.y);
{5}  }};
{6}}}
)",
                        pad_addresses(), code_.tiled ? tile_threads : 1024, grid.threads_x, grid.blocks_y,
                        code_.local_bytes, serve, body_),
            addresses_};
  }

 private:
  void line(std::string_view text) { body_ += fmt::format("  {}\n", text); }

  /// Different warps take these, so that they wait for the bus together.
  bool receives_tiled(const Instruction& i) const { return code_.tiled && i.a.space == Space::mapped; }

  /// The argument's size is a multiple of its alignment.
  std::size_t pad_addresses() {
    addresses_.resize(round_up(addresses_.size() + 1, 2));
    return addresses_.size();
  }

  std::string operand(const Operand& operand) {
    std::string at = std::to_string(operand.at);
    if (operand.space == Space::global || operand.space == Space::mapped ||
        operand.space == Space::deferred) {
      if (std::ranges::find(addresses_, operand.at) == addresses_.end()) addresses_.push_back(operand.at);
      at = fmt::format("at[{}]", std::ranges::find(addresses_, operand.at) - addresses_.begin());
    }
    return fmt::format("{{{}, {}, Space({}), {}}}", at, operand.stride, static_cast<int>(operand.space),
                       number_text(operand.number));
  }

  std::string text_of(const Instruction& i) {
    std::string text = fmt::format("{{Action({}), Share({}), {}", static_cast<int>(i.action),
                                   static_cast<int>(i.share), i.size);
    for (const Operand& each : {i.out, i.a, i.b, i.c, i.d}) text += ", " + operand(each);
    const Sums& s = i.sums;
    return text + fmt::format(", {{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}}}", s.group, s.across, s.depth,
                              s.columns, s.a_row, s.a_column, s.b_row, s.b_column, s.edge, s.aligned);
  }

  void statement(const Instruction& i) {
    if (i.action == Action::barrier) return line("barrier(launch);");
    if (i.action == Action::funnel) return line("if (!funnel(launch)) return;");
    const std::string text = text_of(i);
    const char *type = i.is_double ? "double" : "float", *other = i.is_double ? "float" : "double";
    if (i.action == Action::tiles)
      return line(fmt::format("multiply_tiles<{}>(lane, {}, launch.lanes);", i.sums.edge, text));
    if (i.action == Action::stash) {
      return line(fmt::format("stash<{}>(Regrouped<{}>(), lane, {});", type,
                              code_.grid.threads_x * code_.grid.threads_y, text));
    }
    std::string guard = code_.tiled ? "if (lane.index < launch.lanes) " : "", who = "team, lane";
    if (code_.tiled && (i.a.space == Space::mapped || i.out.space == Space::mapped)) {
      const int size = static_cast<int>(std::bit_ceil(std::min<unsigned>(i.size, code_.grid.threads_x)));
      const int threads = std::max(size * tiled_lanes, 32);
      if (next_thread_ + threads > tile_threads) next_thread_ = 0;
      guard = fmt::format(
          "if (const Regrouped<{}, {}> few; few.number < {} && blockIdx.x * {} + few.number < launch.lanes) ",
          size, next_thread_, tiled_lanes, tiled_lanes);
      next_thread_ += threads;
      who = "few, lane_of(request, few.number)";
    }
    if (i.action == Action::map || i.action == Action::product)
      return line(fmt::format("{}sums<{}>({}, {});", guard, type, who, text));
    line(fmt::format(
        "{0}elementwise<{1}, {2}>({3}, {4}, []({1} a, {1} b, {1} c) {{ return op::{5}(a, b, c); }});", guard,
        type, i.action == Action::convert ? other : type, who, text, info(i.op).name));
  }

  const KernelCode& code_;
  int next_thread_ = 0;
  std::string body_;
  std::vector<long long> addresses_;
};

}  // namespace

bool KernelCode::needs_control() const { return std::ranges::any_of(instructions, gpu::needs_control); }

KernelSource write_kernel(const KernelCode& code) { return Writer(code).write(); }

}  // namespace costate::detail::gpu
