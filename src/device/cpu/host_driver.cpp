#include "src/device/cpu/host_driver.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

template <class Body>
void for_each_index(std::size_t size, Body body) {
  for (std::size_t i = 0; i < size; ++i) body(i);
}

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace

DeviceInfo HostDriver::describe(int /*index*/) {
  return {
      Device::cpu(), processor_name(),
      static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE))};
}

void* HostDriver::allocate(std::size_t bytes, Memory /*memory*/) {
  return std::aligned_alloc(64, round_up(bytes, 64));
}

void HostDriver::release(void* data, Memory /*memory*/) noexcept { std::free(data); }

void HostDriver::copy(void* to, Device /*to_device*/, const void* from, Device /*from_device*/,
                      std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

void HostDriver::zero(void* data, std::size_t bytes) { std::memset(data, 0, bytes); }

void HostDriver::combine(double a, Numbers x, double b, Numbers y) {
  with_type(y.precision, [&]<class T>(T) {
    for_each_index(y.size, Combine<T>{static_cast<T>(a), static_cast<T>(b), x.as<T>(), y.as<T>()});
  });
}

double HostDriver::dot(Numbers x, Numbers y) {
  double sum = 0;
  with_type(x.precision, [&]<class T>(T) {
    for_each_index(x.size, [&, term = Times<T>{x.as<T>(), y.as<T>()}](std::size_t i) { sum += term(i); });
  });
  return sum;
}

double HostDriver::largest(Numbers x) {
  double most = 0;
  with_type(x.precision, [&]<class T>(T) {
    for_each_index(x.size,
                   [&, term = Magnitude<T>{x.as<T>()}](std::size_t i) { most = std::max(most, term(i)); });
  });
  return most;
}

void HostDriver::adam(const AdamCoefficients& coefficients, Numbers gradient, Numbers mean, Numbers variance,
                      Numbers parameters) {
  with_type(parameters.precision, [&]<class T>(T) {
    for_each_index(parameters.size, AdamUpdate<T>{coefficients, gradient.as<T>(), mean.as<T>(),
                                                  variance.as<T>(), parameters.as<T>()});
  });
}

void HostDriver::by_member(Numbers from, std::size_t members, Numbers to) {
  with_type(to.precision, [&]<class T>(T) {
    for_each_index(to.size, ByMember<T>{from.as<T>(), members, to.size / members, to.as<T>()});
  });
}

void HostDriver::summarise(const Summary& task) {
  with_type(task.table.precision, [&]<class T>(T) {
    const auto select_ranks = [&](T* values) {
      std::size_t settled = 0;
      for (const double level : std::span(task.levels.as<double>(), task.levels.size)) {
        const summary::Rank rank(level, task.rows);
        for (const std::size_t at : {rank.below, rank.above}) {
          if (at < settled) continue;
          T* const end = values + task.rows;
          at == settled ? std::iter_swap(values + at, std::min_element(values + at, end))
                        : std::nth_element(values + settled, values + at, end);
          settled = at + 1;
        }
      }
    };
    summary::run<T>(
        task, [](std::size_t size, auto body) { for_each_index(size, body); }, select_ranks);
  });
}

std::unique_ptr<Queue> HostDriver::open_queue() { fail("the CPU has no queue"); }

Driver& host_driver() {
  static auto* const driver = new HostDriver;  // Never destroyed: static buffers may outlive it otherwise.
  return *driver;
}

}  // namespace costate::detail
