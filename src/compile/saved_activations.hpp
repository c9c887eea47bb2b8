// Activations that a forward pass keeps, each on its own device, so that the pullback need not compute
// them again.
#pragma once

#include <map>

#include "src/device/arena.hpp"
#include "src/graph/graph.hpp"

namespace costate::detail {

/// Where one call's activations are: an address for each place.
using SavedActivations = std::byte* const*;

/// The number of lanes that a GPU works on when it is given `lanes`. Few sizes mean few CUDA graphs.
int padded_lanes(int lanes);

/// Which values are kept, and where each lies in a lane's record.
class ActivationLayout {
 public:
  /// Keeps what `reverse` reads directly of `forward`, if that took a product or an external call to
  /// compute.
  ActivationLayout(const Graph& graph, std::span<const Id> forward, std::span<const Id> reverse);

  const std::vector<Id>& nodes() const { return nodes_; }
  bool contains(Id id) const { return offsets_.contains(id); }
  std::size_t offset(Id id) const { return offsets_.at(id); }
  /// The bytes of one lane's record, by place.
  const std::vector<std::size_t>& record() const { return record_; }

 private:
  std::vector<Id> nodes_;
  std::map<Id, std::size_t> offsets_;
  std::vector<std::size_t> record_;
};

class ActivationStore {
 public:
  /// `budget` is in bytes for each device.
  ActivationStore(const ActivationLayout& layout, std::size_t budget);

  /// Room for one call. Null if there is nothing to keep, or no room.
  SavedActivations take(int lanes);
  /// Gives back `first` and all that was taken after it.
  void give_back(SavedActivations first);
  void clear();
  std::size_t bytes_on_host() const {
    return addresses_.used() + (arenas_.empty() ? 0 : arenas_[host].used());
  }

 private:
  std::vector<std::size_t> record_;
  std::size_t budget_;
  std::vector<Arena> arenas_;  // By place.
  Arena addresses_;
};

}  // namespace costate::detail
