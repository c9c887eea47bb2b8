#include "src/runtime/gpu_kernel.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "src/runtime/source_text.hpp"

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
      const bool follows =
          previous == nullptr || (previous->is_private && i.is_private && previous->size == i.size &&
                                  previous->is_double == i.is_double);
      if (takes_control || !follows) line("__syncthreads();");
      if (takes_control) line("lane.control = control;");
      has_control = has_control || takes_control;
      statement(i);
      previous = &i;
    }
    return {fmt::format(R"(#include "src/runtime/gpu_block.cuh"
using namespace costate::detail;
using namespace costate::detail::gpu;
struct Arguments {{ Launch launch; long long at[{0}]; }};
extern "C" __global__ void __launch_bounds__(1024) segment(const __grid_constant__ Arguments arguments) {{
  extern __shared__ double shared[];
  const Launch& launch = arguments.launch;
  const long long* at = arguments.at;
  const Threads<{1}> team(shared);
  Lane lane = find_lane<{1}, {2}>(launch, shared, {3});
{4}}}
)",
                        pad_addresses(), code_.grid.threads_x, code_.grid.blocks_y, code_.local_bytes, body_),
            addresses_};
  }

 private:
  void line(std::string_view text) { body_ += fmt::format("  {}\n", text); }

  /// The argument's size is a multiple of its alignment.
  std::size_t pad_addresses() {
    addresses_.resize(round_up(addresses_.size() + 1, 2));
    return addresses_.size();
  }

  std::string operand(const Operand& operand) {
    std::string at = std::to_string(operand.at);
    if (operand.space == Space::global || operand.space == Space::deferred) {
      if (std::ranges::find(addresses_, operand.at) == addresses_.end()) addresses_.push_back(operand.at);
      at = fmt::format("at[{}]", std::ranges::find(addresses_, operand.at) - addresses_.begin());
    }
    return fmt::format("{{{}, {}, Space({}), {}}}", at, operand.stride, static_cast<int>(operand.space),
                       number_text(operand.number));
  }

  void statement(const Instruction& i) {
    const int blocks = code_.grid.blocks_y;
    if (i.action == Action::barrier) return line(fmt::format("barrier(launch, {});", ++barriers_ * blocks));
    if (i.action == Action::funnel) return line(fmt::format("if (!funnel(launch, {})) return;", blocks));
    std::string text = fmt::format("{{Action({}), Share({}), {}", static_cast<int>(i.action),
                                   static_cast<int>(i.share), i.size);
    for (const Operand& each : {i.out, i.a, i.b, i.c, i.d}) text += ", " + operand(each);
    const char *type = i.is_double ? "double" : "float", *other = i.is_double ? "float" : "double";
    if (i.action == Action::elementwise || i.action == Action::convert) {
      return line(fmt::format(
          "elementwise<{0}, {1}>(team, lane, {2}}}, []({0} a, {0} b, {0} c) {{ return op::{3}(a, b, c); }});",
          type, i.action == Action::convert ? other : type, text, info(i.op).name));
    }
    const Sums& s = i.sums;
    line(fmt::format("sums<{}>(team, lane, {}, {{{}, {}, {}, {}, {}, {}, {}, {}}}}});", type, text, s.group,
                     s.across, s.depth, s.columns, s.a_row, s.a_column, s.b_row, s.b_column));
  }

  const KernelCode& code_;
  std::string body_;
  std::vector<long long> addresses_;
  int barriers_ = 0;
};

}  // namespace

bool KernelCode::needs_control() const { return std::ranges::any_of(instructions, gpu::needs_control); }

KernelSource write_kernel(const KernelCode& code) { return Writer(code).write(); }

}  // namespace costate::detail::gpu
