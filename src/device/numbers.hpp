// Arrays whose precision is known only at run time.
#pragma once

#include <costate/buffer.hpp>
#include <cstddef>

namespace costate::detail {

constexpr std::size_t bytes_of(Precision precision) { return precision == Precision::f32 ? 4 : 8; }

constexpr std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

/// Calls `body` with a zero of the type that `precision` names.
template <class Body>
decltype(auto) with_type(Precision precision, Body&& body) {
  return precision == Precision::f32 ? body(0.0F) : body(0.0);
}

/// A view of numbers on some device.
struct Numbers {
  void* data = nullptr;
  std::size_t size = 0;
  Precision precision = Precision::f64;
  Device device;

  std::size_t bytes() const { return size * bytes_of(precision); }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  Numbers part(std::size_t offset, std::size_t count) const {
    return {as<std::byte>() + offset * bytes_of(precision), count, precision, device};
  }
};

inline Numbers numbers(const Buffer& buffer) {
  return {const_cast<void*>(buffer.data()), buffer.size(), buffer.precision(), buffer.device()};
}

inline Numbers numbers(std::span<const double> values) {
  return {const_cast<double*>(values.data()), values.size(), Precision::f64, Device::cpu()};
}

}  // namespace costate::detail
