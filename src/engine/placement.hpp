// Device::automatic(). The choice follows from sizes, never from timing, so that runs repeat.
#pragma once

#include <costate/loss.hpp>
#include <costate/model.hpp>
#include <costate/options.hpp>

namespace costate::detail {

/// A model and its options, with every automatic device chosen for a number of members.
struct Placement {
  Placement(Model declared, const Loss& loss, Options given, std::size_t members);

  /// For two placements of one model: whether what was prepared for one serves the other.
  bool agrees_with(const Placement& other) const { return chosen == other.chosen; }

  Model model;
  Options options;
  std::size_t members;
  std::vector<Device> chosen;
  std::string reason;  ///< Empty if nothing was automatic.
};

}  // namespace costate::detail
