// The seam between costate and hardware. Everything that touches a GPU goes through a Driver, so tests
// can put simulated GPUs in its place. The CPU has a Driver too, which makes vector code device-blind.
#pragma once

#include <compare>
#include <costate/device.hpp>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "src/device/cards.hpp"
#include "src/device/cpu/gemm.hpp"
#include "src/device/numbers.hpp"
#include "src/device/summary.hpp"
#include "src/device/vector_math.hpp"

namespace costate::detail {

struct Grid {
  int blocks_x = 1, blocks_y = 1;
  int threads_x = 1, threads_y = 1;
  std::size_t shared_bytes = 0;
  bool cooperative = false;  ///< The blocks wait for each other, so all must be resident.
};

/// A kernel that takes one struct, and its plain CPU twin.
struct Kernel {
  const void* entry = nullptr;
  std::function<void(const Grid& grid, const void* argument)> twin;
  /// It begins with `follow_earlier_kernel`, so it can be started while the one before it is still running.
  bool starts_early = false;
};

/// Fourier transforms in place, of complex doubles whose two parts are adjacent. None divides by the length.
struct FourierBatch {
  int length;
  std::size_t count;
  bool is_strided;  ///< The array is [length, count], and not [count, length].

  auto operator<=>(const FourierBatch&) const = default;
};

/// Work that runs in order on one GPU, which must be current in every call.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void launch(const Kernel& kernel, const Grid& grid, std::span<const std::byte> argument) = 0;
  virtual void gemm(const Gemm& gemm) = 0;
  /// Each call of the result enqueues the transforms, with that sign of the exponent.
  virtual std::function<void(void* data, int sign)> plan(const FourierBatch& batch) = 0;
  /// Captures what `enqueue` asks of this queue. Each call of the result enqueues all of it at once. The
  /// first `gemm` of a queue cannot be captured, and `enqueue` may be called twice.
  virtual std::function<void()> record(const std::function<void()>& enqueue) = 0;
  virtual bool idle() = 0;
  virtual void wait() = 0;
};

/// Calls act on the current device and return when their work is done.
class Driver {
 public:
  virtual ~Driver() = default;

  /// How many devices there are; if none, `absence` says why.
  virtual int count() = 0;
  virtual std::string absence() { return {}; }
  virtual DeviceInfo describe(int index) = 0;
  virtual int current() = 0;
  virtual void select(int index) = 0;

  /// Null if there is no room.
  virtual void* allocate(std::size_t bytes, Memory memory) = 0;
  virtual void release(void* data, Memory memory) noexcept = 0;
  virtual void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) = 0;
  virtual void zero(void* data, std::size_t bytes) = 0;

  /// y = a x + b y
  virtual void combine(double a, Numbers x, double b, Numbers y) = 0;
  virtual double dot(Numbers x, Numbers y) = 0;
  /// Infinite if any entry is not finite.
  virtual double largest(Numbers x) = 0;
  virtual void adam(const AdamCoefficients& coefficients, Numbers gradient, Numbers mean, Numbers variance,
                    Numbers parameters) = 0;
  /// Turns a gradient that lies entry after entry into one that lies member after member, with zero for NaN.
  virtual void by_member(Numbers from, std::size_t members, Numbers to) = 0;
  /// Means, variances and quantiles of a table's columns.
  virtual void summarise(const Summary& task) = 0;

  virtual Limits limits_of(int index) = 0;
  Limits limits() { return limits_of(current()); }
  /// Throws, with the reason, if no kernel can be compiled for such a GPU.
  virtual CodeTarget code_target(int /*architecture*/) { return {}; }
  /// If not, it runs the kernels' twins.
  virtual bool loads_code() { return false; }
  /// For a driver that loads no code: a twin for a kernel that the library has only as text.
  virtual decltype(Kernel::twin) twin_of(const std::string& /*source*/, const std::string& /*name*/) {
    return nullptr;
  }
  /// The entry of a kernel in compiled code. It stays loaded.
  virtual const void* load(const std::string& code, const char* name) = 0;
  virtual std::unique_ptr<Queue> open_queue() = 0;
};

/// CUDA's driver, or in a build without CUDA one that has no devices.
Driver& cuda_driver();

/// The driver of all GPUs: `cuda_driver`, unless it was replaced.
Driver& gpu_driver();

/// Puts `driver` in CUDA's place, or with null puts CUDA back. No GPU memory may be in use.
void replace_gpu_driver(Driver* driver);

/// Throws unless `device` is there.
void require_present(Device device);
/// Why no kernel can be compiled for a GPU that is there, or nothing.
std::string gpu_objection(int index);
/// Throws unless `device` is there, and has no such objection.
void require_usable(Device device);
/// Throws if it is Device::automatic().
void require_definite(Device device);

/// Makes a device current, and restores the caller's on leaving the scope.
class OnDevice {
 public:
  explicit OnDevice(Device device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

  Driver* operator->() const { return driver_; }

 private:
  Driver* driver_;
  int restore_ = -1;
};

}  // namespace costate::detail
