// Runs a convolution of the graph on the interpreter's values. Lanes that share the kernel go together. With
// a kernel for each lane, as a tangent of the weights is, they go one at a time.
#pragma once

#include "src/device/cpu/convolution.hpp"
#include "src/graph/graph.hpp"

namespace costate::detail {

class LaneConvolution {
 public:
  /// Scratch that the convolutions of a program share.
  struct Room {
    AlignedDoubles stage, apart;
  };

  LaneConvolution(const Graph& graph, Id id);

  void compute(int lanes, const std::byte* first, const std::byte* second, std::byte* out, Room& room);
  /// Adds the kernels of all lanes to `sum`.
  void add_up(int lanes, const std::byte* first, const std::byte* second, std::byte* sum, Room& room) {
    host_.run(lanes, first, second, sum, room.stage);
  }

 private:
  void compute_together(int lanes, const std::byte* first, const std::byte* second, std::byte* out,
                        Room& room);

  const Node &node_, &first_, &second_;
  HostConvolution host_;
};

}  // namespace costate::detail
