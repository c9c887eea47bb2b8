#include "src/backend/interpreter/lane_convolution.hpp"

#include <cstring>
#include <utility>

#include "src/backend/interpreter/loops.hpp"
#include "src/compile/schedule.hpp"

namespace costate::detail {

LaneConvolution::LaneConvolution(const Graph& graph, Id id)
    : node_(graph[id]),
      first_(graph[node_.operands[0]]),
      second_(graph[node_.operands[1]]),
      host_(*node_.convolution, node_.type.precision) {}

void LaneConvolution::compute_together(int lanes, const std::byte* first, const std::byte* second,
                                       std::byte* out, Room& room) {
  if (node_.convolution->gives == Convolution::kernel) std::memset(out, 0, bytes_of(node_));
  host_.run(lanes, first, second, out, room.stage);
}

void LaneConvolution::compute(int lanes, const std::byte* first, const std::byte* second, std::byte* out,
                              Room& room) {
  const Convolution::Array gives = node_.convolution->gives;
  const Node& kernel = gives == Convolution::kernel ? node_ : gives == Convolution::images ? first_ : second_;
  if (lanes == 1 || !kernel.per_lane) return compute_together(lanes, first, second, out, room);

  // Each array gets a copy with one lane after the other.
  const Precision precision = node_.type.precision;
  const auto step = [](const Node& node) { return node.per_lane ? bytes_of(node) : 0; };
  room.apart.resize(
      std::max(room.apart.size(), (step(first_) + step(second_) + step(node_)) * lanes / 8 + 1));
  auto* next = reinterpret_cast<std::byte*>(room.apart.data());
  const auto apart = [&](const Node& node, const std::byte* together) {
    if (!node.per_lane) return together;
    transpose(precision, node.size(), lanes, together, next);
    return static_cast<const std::byte*>(std::exchange(next, next + step(node) * lanes));
  };
  first = apart(first_, first);
  second = apart(second_, second);
  for (int lane = 0; lane < lanes; ++lane)
    compute_together(1, first + lane * step(first_), second + lane * step(second_), next + lane * step(node_),
                     room);
  transpose(precision, lanes, node_.size(), next, out);
}

}  // namespace costate::detail
