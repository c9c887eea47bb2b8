#include "src/graph/fourier.hpp"

#include <bit>
#include <complex>
#include <costate/fourier.hpp>
#include <numbers>

#include "src/base/fail.hpp"
#include "src/graph/build.hpp"
#include "src/graph/routine.hpp"

namespace costate {
namespace detail {
namespace {

using Number = std::complex<double>;

/// A stage is a dense product of about this order at most.
constexpr int largest_radix = 32;
/// Above this, a prime length is cheaper as a convolution than as a product.
constexpr int largest_dense_prime = 256;
/// Up to this length a product is compiled with what surrounds it, which is faster than any call.
constexpr int longest_without_library = 8;

/// exp(2 pi i turns / length)
Number root_of_unity(std::int64_t turns, std::int64_t length) {
  return std::polar(1.0,
                    2 * std::numbers::pi * static_cast<double>(turns % length) / static_cast<double>(length));
}

/// Builds a sparse complex matrix, for vectors that have all real parts before the imaginary ones.
class ComplexMap {
 public:
  ComplexMap(int rows, const Expr& x) : rows_(rows), x_(x) { check_shape("fft", {rows, 4}); }

  void add(int row, int column, Number value) {
    const int columns = x_.size() / 2;
    entries_.insert(entries_.end(), {{row, column, value.real()},
                                     {row, columns + column, -value.imag()},
                                     {rows_ + row, column, value.imag()},
                                     {rows_ + row, columns + column, value.real()}});
  }
  Expr product() const { return sparse_matmul(2 * rows_, entries_, x_); }

 private:
  int rows_;
  Expr x_;
  std::vector<SparseEntry> entries_;
};

/// The largest factor that suits a stage, of those that leave the later stages no larger; or else the least
/// one.
int radix_of(int length) {
  const double stages = std::ceil(std::log(length) / std::log(largest_radix) - 1e-9);
  const int even = std::min(static_cast<int>(1.5 * std::pow(length, 1 / stages)), largest_radix);
  for (int radix = even; radix > 1; --radix) {
    if (length % radix == 0) return radix;
  }
  for (int radix = even; radix <= length / radix; ++radix) {
    if (length % radix == 0) return radix;
  }
  return length;
}

// Each of these transforms the columns of a complex matrix with `length` rows.
Expr of_columns(const Expr& x, int length, int sign);

Expr as_product(const Expr& x, int length, int sign) {
  std::vector<double> matrix;
  for (int row = 0; row < 2 * length; ++row) {
    for (int column = 0; column < 2 * length; ++column) {
      const Number root = root_of_unity(std::int64_t{sign} * row * column, length);
      const bool is_diagonal_block = (row < length) == (column < length);
      matrix.push_back(is_diagonal_block ? root.real() : row < length ? -root.imag() : root.imag());
    }
  }
  return matmul(graph_of(x)->table(std::move(matrix), type_of(x).with({2 * length, 2 * length})),
                reshape(x, {2 * length, x.size() / (2 * length)}));
}

/// Bluestein's: with the chirp c(j) = exp(sign pi i j^2 / length), entry k is c(k) times the convolution of x
/// c with 1 / c. That is taken by transforms whose length is a power of two.
Expr as_convolution(const Expr& x, int length, int sign) {
  const int padded = static_cast<int>(std::bit_ceil(2U * length)), width = x.size() / (2 * length);
  const auto chirp = [&](std::int64_t j) { return root_of_unity(sign * j * j, std::int64_t{2} * length); };
  const auto chirped = [&](const Expr& values, int rows, double factor) {
    ComplexMap map(rows * width, values);
    for (int i = 0; i < length * width; ++i) map.add(i, i, factor * chirp(i / width));
    return map.product();
  };
  check_shape("fft", {padded, 2 * width});
  std::vector<double> filter(std::size_t{2} * padded);
  for (int j = 1 - length; j < length; ++j) {
    filter[(j + padded) % padded] = chirp(j).real();
    filter[padded + (j + padded) % padded] = -chirp(j).imag();
  }
  const auto spectrum = [&](const Expr& values) -> Complex {
    const Tensor parts(of_columns(values, padded, -1), {2, padded, values.size() / (2 * padded)});
    return {parts.slice(0, 0, 1), parts.slice(0, 1, 1)};
  };
  const Complex product = spectrum(chirped(x, padded, 1)) *
                          spectrum(graph_of(x)->table(std::move(filter), type_of(x).with({2 * padded, 1})));
  return chirped(of_columns(concat({product.real.entries(), product.imaginary.entries()}), padded, 1), length,
                 1.0 / padded);
}

/// Cooley and Tukey's: transforms over a factor of the length, turns their results, and transforms over the
/// rest.
Expr of_columns(const Expr& x, int length, int sign) {
  if (length == 1) return x;
  const int radix = radix_of(length), rest = length / radix, width = x.size() / (2 * length);
  Expr first = radix > largest_dense_prime ? as_convolution(x, radix, sign) : as_product(x, radix, sign);
  if (rest == 1) return first;
  ComplexMap turned(length * width, first);
  for (int j = 0; j < rest; ++j) {
    for (int k = 0; k < radix; ++k) {
      const Number twiddle = root_of_unity(std::int64_t{sign} * j * k, length);
      for (int i = 0; i < width; ++i)
        turned.add((j * radix + k) * width + i, (k * rest + j) * width + i, twiddle);
    }
  }
  return of_columns(turned.product(), rest, sign);
}

Complex transform(std::string_view where, const Complex& x, int axis, int sign) {
  const auto first = [](const Expr& a, const Expr& b) {
    return graph_of(a) == nullptr && graph_of(b) == nullptr ? a : a + 0 * b;
  };
  const Tensor real = x.real.map(x.imaginary, first), imaginary = x.imaginary.map(x.real, first);
  const std::vector<int>& extents = real.extents();
  const int rank = static_cast<int>(extents.size());
  if (axis < -rank || axis >= rank) fail("{}: an array of rank {} has no axis {}", where, rank, axis);
  Fourier fourier{.sign = sign};
  for (int i = 0; i < rank; ++i) {
    const int order = i - (axis + rank) % rank;
    (order < 0 ? fourier.before : order == 0 ? fourier.length : fourier.after) *= extents[i];
  }
  const Expr parts = concat({real.entries(), imaginary.entries()});
  const bool calls =
      type_of(parts) == Type{parts.shape()} && fourier.length > longest_without_library && has_fftw();
  const Expr result =
      (calls ? call_fftw(fourier, parts) : in_stages(fourier, parts)) * (sign > 0 ? 1.0 / fourier.length : 1);
  return {{slice(result, 0, fourier.size()), extents},
          {slice(result, fourier.size(), fourier.size()), extents}};
}

}  // namespace

Expr call_fftw(const Fourier& fourier, const Expr& x) {
  if (is_zero(x)) return x;
  const auto value = [fourier](External::In in, External::Out out) {
    fftw_transform(fourier, in, out);
    return true;
  };
  const auto routine = std::make_shared<Routine>(External{"fft", x.size(), x.size(), value});
  routine->fourier = fourier;
  return call_routine(Op::external, routine, {x}, x.shape());
}

Expr in_stages(const Fourier& fourier, const Expr& x) {
  const auto [before, length, after, sign] = fourier;
  const Expr columns = Tensor(x, {2, before, length, after}).permute({0, 2, 1, 3}).entries();
  return Tensor(of_columns(columns, length, sign), {2, length, before, after})
      .permute({0, 2, 1, 3})
      .entries();
}

}  // namespace detail

Complex fft(const Complex& x, int axis) { return detail::transform("fft", x, axis, -1); }
Complex ifft(const Complex& x, int axis) { return detail::transform("ifft", x, axis, 1); }

}  // namespace costate
