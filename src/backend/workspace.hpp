// What the programs of one solver share: the parameters, their gradient and a queue on each GPU. The vectors
// never move, so compiled programs can hold their addresses. A workspace belongs to one thread at a time.
#pragma once

#include <map>

#include "src/backend/cuda/stream.hpp"
#include "src/device/driver.hpp"
#include "src/graph/graph.hpp"
#include "src/model/vectors.hpp"

namespace costate::detail {

class Workspace {
 public:
  explicit Workspace(std::shared_ptr<const Layout> layout, bool allows_resident = false);

  /// Takes a copy, and throws if an entry is not finite.
  void load(std::string_view where, const Parameters& parameters);
  /// Takes the direction of a jvp, times `factor`.
  void load_direction(std::string_view where, const Parameters& direction, double factor);
  /// Takes both from another workspace, unless it has them already.
  void follow(const Workspace& other);
  /// Changes with each load.
  std::size_t version() const { return version_; }

  const Parameters& values() const { return values_; }
  Parameters& gradient() { return made(gradient_); }
  /// Where a parameter's leaf has its gradient. One of System::computed_weights gets an array on `device`.
  Numbers gradient_of(const Node& leaf, Device device);
  /// Clears those arrays too.
  void zero_gradient();
  Numbers entries_of(const Node& leaf);
  /// Where those lie among the parameters that have the same device and precision.
  std::size_t bytes_before(const Node& leaf) const;

  bool allows_resident() const { return allows_resident_; }
  GpuStream& stream(Place place);
  Queue& queue(Place place) { return stream(place).queue(); }
  /// Ends the resident kernels.
  void dismiss();
  /// Waits for all queued work.
  void wait();
  /// The same before memory is given back, which queued work must no longer use. It reports no fault.
  void settle() noexcept;

  /// The workspaces that use its GPUs at once. Its kernels leave processors for the others.
  int gpu_sharers = 1;

  /// Whether its hot programs are compiled. It must be set before any of them runs.
  bool compiles = false;
  /// The members of a batch are being solved side by side. A single lane then gets the code for several, so
  /// that the rounding of a member's solve does not depend on when the others end.
  bool side_by_side = false;

 private:
  Parameters& made(Parameters& vector);

  Parameters values_, direction_, gradient_;
  std::map<const Node*, Buffer> computed_gradients_;
  std::size_t version_ = 1, followed_ = 0;  // The second is the other one's.
  bool allows_resident_;
  std::map<Place, GpuStream> streams_;
};

}  // namespace costate::detail
