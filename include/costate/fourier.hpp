// The discrete Fourier transform, for spectral methods and neural operators. It follows NumPy's conventions.
#pragma once

#include <costate/tensor.hpp>
#include <utility>

namespace costate {

/// An array of complex numbers. Its two parts are broadcast against each other.
struct Complex {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Complex(Tensor real, Tensor imaginary = 0) : real(std::move(real)), imaginary(std::move(imaginary)) {}

  friend Complex operator+(const Complex& a, const Complex& b) {
    return {a.real + b.real, a.imaginary + b.imaginary};
  }
  friend Complex operator-(const Complex& a, const Complex& b) {
    return {a.real - b.real, a.imaginary - b.imaginary};
  }
  friend Complex operator*(const Complex& a, const Complex& b) {
    return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
  }

  Tensor real, imaginary;
};

/// Entry k along the axis is the sum over j of x[j] exp(-2 pi i j k / n). The length n may be any.
Complex fft(const Complex& x, int axis = -1);
/// The inverse of that.
Complex ifft(const Complex& x, int axis = -1);

}  // namespace costate
