// What all work on a batch shares whose states lie on a GPU: the memory, the kernels, and the two routes by
// which the host steers them. Moves go to the GPU, and findings come back. The GPU must be current in every
// call.
#pragma once

#include <list>
#include <map>
#include <utility>

#include "solvers/drivers/device/home.hpp"
#include "solvers/drivers/device/kernels/copies.hpp"
#include "src/backend/fused/program.hpp"
#include "src/device/transfer.hpp"
#include "src/system/system.hpp"

namespace costate::detail {

class GpuSpace {
 public:
  /// Launches that are recorded once for each count of lanes, and then made all at once.
  using Recordings = std::map<unsigned, std::function<void()>>;

  /// For up to `capacity` lanes, and for the kind of steps that the home's job takes now.
  GpuSpace(const System& system, GpuHome& home, std::size_t capacity);

  /// Turns to the members of these timelines.
  void begin(std::span<const Timeline> timelines);
  const on_gpu::Lanes& lanes() const { return lanes_; }
  /// Lanes::parts times the lanes is at most this.
  std::size_t most_parts() const;

  /// Zeros, which last as long as this does.
  template <class T = double>
  T* take(std::size_t count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }
  /// A matrix with so many rows.
  double* matrix(std::size_t rows) { return take(rows * capacity); }
  template <class T>
  const T* keep(const std::vector<T>& values) {
    T* copy = take<T>(values.size());
    upload(values, copy);
    return copy;
  }
  /// Gives an array at least so many entries, and drops its values if it has to grow.
  void* grow(Buffer& array, std::size_t size, Precision precision = Precision::f64);
  /// Of all these arrays and of the programs.
  std::size_t bytes() const { return bytes_; }

  // These wait for the queued work first.
  template <class T>
  void upload(const std::vector<T>& from, T* to) {
    move(words(from.data(), from.size() * sizeof(T), Device::cpu()),
         words(to, from.size() * sizeof(T), device));
  }
  void download(const double* from, std::span<double> to) { move(on_device(from, to.size()), numbers(to)); }
  /// A matrix as the host has it, with a column for each lane.
  std::vector<double> as_columns(const double* matrix, std::size_t rows);
  void move(Numbers from, Numbers to);
  Numbers on_device(const double* values, std::size_t size) const {
    return {const_cast<double*>(values), size, Precision::f64, device};
  }

  /// Programs and kernels that are asked for together are compiled side by side.
  fused::Program& compile(fused::Function function) { return compile(std::move(function), capacity); }
  fused::Program& compile(fused::Function function, std::size_t lanes);
  template <class... Kernels>
  void want() {
    want({Kernels::name...});
  }
  template <class Kernel>
  void launch(const Kernel& kernel) {
    launch(Kernel::name, kernel.threads(32), bytes_of_argument(kernel));
  }
  void copy(const double* from, double* to, std::size_t size) {
    launch(on_gpu::CopyItems{size, 1, from, 1, to, 1});
  }
  /// The programs that `enqueue` calls must be prepared.
  void replay(Recordings& recordings, const std::function<void()>& enqueue);
  void wait() { workspace.queue(place_).wait(), sent_ = 0; }

  /// Makes `moves` and a frame the current ones.
  void send(char* frame = nullptr);
  const double* times() const { return times_; }  ///< Each Move::t.
  char* const* frame() const { return frame_; }
  /// Must follow a kernel that gives findings.
  void join_findings();
  /// After that. It waits for them.
  std::span<const on_gpu::Findings> findings();
  template <class Kernel>
  std::span<const on_gpu::Findings> find(const Kernel& kernel) {
    return launch(kernel), join_findings(), findings();
  }

  const System& system;
  GpuHome& home;
  Workspace& workspace;
  const Device device;
  const std::size_t capacity;
  const bool is_implicit;
  const Tableau& method;
  std::vector<on_gpu::Move> moves;  ///< One for each lane.

 private:
  static Numbers words(const void* data, std::size_t bytes, Device where) {
    return {const_cast<void*>(data), bytes / 4, Precision::f32, where};
  }
  void* take_bytes(std::size_t bytes);
  void want(std::initializer_list<const char*> names);
  void launch(std::string_view name, std::size_t threads, std::span<const std::byte> argument);

  const Place place_;
  std::size_t bytes_ = 0;
  std::vector<Buffer> arrays_;
  KernelSet kernels_{device};
  std::map<std::string_view, std::size_t> numbers_;  // Of the kernels.
  std::list<fused::Program> programs_;

  // The host may be several moves ahead of the GPU, so it has room for as many.
  const std::size_t most_sent_;
  std::size_t sent_ = 0;
  Channel moves_, findings_;
  on_gpu::Lanes lanes_;
  on_gpu::Findings* parts_;
  double* times_;
  char** frame_;

  Buffer output_times_, output_places_;
};

}  // namespace costate::detail
