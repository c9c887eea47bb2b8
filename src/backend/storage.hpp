// The memory that the segments of one program share: values, the channels between devices and the sparse
// matrices on GPUs. Each piece is allocated when it is first asked for.
#pragma once

#include "src/backend/external/evaluator.hpp"
#include "src/backend/weight_gradient_buffer.hpp"
#include "src/compile/schedule.hpp"
#include "src/device/transfer.hpp"

namespace costate::detail {

class Factorisation;
class RootEvaluator;

class Storage {
 public:
  /// A sparse matrix on a GPU.
  struct DeviceTable {
    Buffer starts, indices, values;
  };

  /// `is_hot` is that of the program's signature.
  Storage(const Graph& graph, Workspace& workspace, bool is_hot);
  ~Storage();

  /// A shared value, or on a GPU the rows of a per-lane value, one for each lane.
  std::byte* home(Id root);
  Channel& channel(Id transfer);
  const DeviceTable& table(Id map);
  ExternalEvaluator& caller(Id call);
  /// Solves with the same matrix share one.
  Factorisation& factors(Id solve);
  RootEvaluator& finder(Id root);

  /// Drops what was sized for fewer lanes.
  void resize(int lanes);

 private:
  std::size_t entries(const Node& node) const {
    return static_cast<std::size_t>(node.size()) * (node.per_lane ? lanes_ : 1);
  }

  const Graph& graph_;
  Workspace& workspace_;
  bool is_hot_;
  int lanes_ = 0;
  std::map<Id, Buffer> homes_;
  std::map<Id, Channel> channels_;
  std::map<Id, DeviceTable> tables_;
  std::map<const Routine*, ExternalEvaluator> callers_;
  std::map<std::pair<const Pattern*, Id>, std::unique_ptr<Factorisation>> factors_;
  std::map<Id, std::unique_ptr<RootEvaluator>> finders_;
};

/// A copy on `device` of bytes that are part of a program, not values, and so no transfer.
Buffer upload_code(std::span<const std::byte> bytes, Device device);

}  // namespace costate::detail
