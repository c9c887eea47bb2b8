#include <atomic>
#include <charconv>
#include <costate/device.hpp>
#include <ostream>

#include "src/base/fail.hpp"
#include "src/device/cpu/host_driver.hpp"
#include "src/device/driver.hpp"

namespace costate {

Device Device::cuda(int index) {
  if (index < 0) detail::fail("Device::cuda: the index is {}, but GPUs count from 0", index);
  Device device;
  device.index_ = index;
  return device;
}

Device Device::automatic() {
  Device device;
  device.index_ = -2;
  return device;
}

Device Device::parse(std::string_view text) {
  if (text == "auto") return automatic();
  if (text == "cpu") return cpu();
  if (text == "cuda") return cuda();
  constexpr std::string_view prefix = "cuda:";
  if (text.starts_with(prefix)) {
    int index = -1;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + prefix.size(), end, index);
    if (error == std::errc() && stop == end && index >= 0) return cuda(index);
  }
  detail::fail("'{}' is not a device; write cpu, cuda, cuda:N or auto", text);
}

std::string Device::name() const {
  return is_cpu() ? "cpu" : is_automatic() ? "auto" : fmt::format("cuda:{}", index_);
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << device.name(); }

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found{detail::host_driver().describe(0)};
  detail::Driver& driver = detail::gpu_driver();
  for (int index = 0; index < driver.count(); ++index)
    if (detail::gpu_objection(index).empty()) found.push_back(driver.describe(index));
  return found;
}

namespace detail {
namespace {
std::atomic<Driver*> replacement{nullptr};
}

Driver& gpu_driver() {
  Driver* driver = replacement.load();
  return driver != nullptr ? *driver : cuda_driver();
}

void replace_gpu_driver(Driver* driver) {
  release_cached_memory();
  replacement = driver;
}

void require_definite(Device device) {
  if (!device.is_automatic()) return;
  fail(
      "Device::automatic() is for Model::network, the transfer of a model and Ensemble::devices; here, name "
      "the CPU or a GPU");
}

void require_present(Device device) {
  if (device.is_cpu()) return;
  require_definite(device);
  const int count = gpu_driver().count();
  if (count == 0) fail("{} is not available: {}", device.name(), gpu_driver().absence());
  if (device.index() >= count) {
    fail("{} is not available: the last GPU of this machine is cuda:{}", device.name(), count - 1);
  }
}

std::string gpu_objection(int index) {
  Driver& driver = gpu_driver();
  const int architecture = driver.limits_of(index).architecture;
  try {
    driver.code_target(architecture);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

void require_usable(Device device) {
  require_present(device);
  if (device.is_cpu()) return;
  if (const std::string objection = gpu_objection(device.index()); !objection.empty())
    fail("{} is not usable: {}", device.name(), objection);
}

OnDevice::OnDevice(Device device) : driver_(device.is_cpu() ? &host_driver() : &gpu_driver()) {
  if (device.is_cpu()) return;
  require_present(device);
  const int previous = driver_->current();
  if (previous == device.index()) return;
  driver_->select(device.index());
  restore_ = previous;
}

OnDevice::~OnDevice() {
  if (restore_ < 0) return;
  try {
    driver_->select(restore_);
  } catch (const std::exception&) {  // A device that cannot be selected says so in its owner's next call.
  }
}

}  // namespace detail
}  // namespace costate
