#include "src/backend/interpreter/loops.hpp"

#include <algorithm>
#include <cstring>

#include "src/backend/interpreter/vector_functions.hpp"
#include "src/base/isa.hpp"
#include "src/device/numbers.hpp"

namespace costate::detail {
namespace {

template <class T, T (*Function)(T, T, T)>
COSTATE_PORTABLE void each(std::size_t count, void* __restrict out, const void* a, const void* b,
                           const void* c) {
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] =
        Function(static_cast<const T*>(a)[i], static_cast<const T*>(b)[i], static_cast<const T*>(c)[i]);
  }
}

template <class To, class From>
COSTATE_PORTABLE void convert(std::size_t count, void* __restrict out, const void* a, const void* /*b*/,
                              const void* /*c*/) {
  for (std::size_t i = 0; i < count; ++i)
    static_cast<To*>(out)[i] = static_cast<To>(static_cast<const From*>(a)[i]);
}

template <class T>
COSTATE_PORTABLE void map_rows(const SparseMatrix& table, bool is_gather, std::size_t lanes, const T* in,
                               T* __restrict out) {
  if (lanes == 1 && is_gather) {
    for (std::size_t row = 0; row < table.indices.size(); ++row) out[row] = in[table.indices[row]];
    return;
  }
  const bool weighted = !table.values.empty();
  for (int row = 0; row < table.rows(); ++row, out += lanes) {
    const int first = table.starts[row], last = table.starts[row + 1];
    if (lanes == 1) {
      T sum = 0;
      for (int at = first; at < last; ++at)
        sum += (weighted ? static_cast<T>(table.values[at]) : 1) * in[table.indices[at]];
      *out = sum;
      continue;
    }
    std::fill_n(out, lanes, T(0));
    for (int at = first; at < last; ++at) {
      const T weight = weighted ? static_cast<T>(table.values[at]) : 1;
      const T* from = in + table.indices[at] * lanes;
      for (std::size_t lane = 0; lane < lanes; ++lane) out[lane] += weight * from[lane];
    }
  }
}

/// The transpose of a few rows. Their count is a constant so that this vectorises.
template <std::size_t Rows, class T>
void interleave(std::size_t columns, const T* from, T* __restrict to) {
  for (std::size_t j = 0; j < columns; ++j) {
    for (std::size_t i = 0; i < Rows; ++i) to[j * Rows + i] = from[i * columns + j];
  }
}

/// And of a few columns.
template <std::size_t Columns, class T>
void separate(std::size_t rows, const T* from, T* __restrict to) {
  for (std::size_t i = 0; i < rows; ++i) {
    for (std::size_t j = 0; j < Columns; ++j) to[j * rows + i] = from[i * Columns + j];
  }
}

/// Four rows by four columns at a time, in registers.
template <class T>
COSTATE_PORTABLE void transpose_in_blocks(std::size_t rows, std::size_t columns, const T* from,
                                          T* __restrict to) {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef T Four __attribute__((vector_size(4 * sizeof(T))));
  constexpr std::size_t band = 16;
  const std::size_t whole_rows = rows / 4 * 4, whole_columns = columns / 4 * 4;
  for (std::size_t top = 0; top < whole_rows; top += band) {
    for (std::size_t j = 0; j < whole_columns; j += 4) {
      for (std::size_t i = top; i < std::min(whole_rows, top + band); i += 4) {
        Four block[4];
        for (std::size_t k = 0; k < 4; ++k)
          std::memcpy(&block[k], from + (i + k) * columns + j, sizeof(Four));
        for (int round = 0; round < 2; ++round) {
          const Four a = block[0], b = block[1], c = block[2], d = block[3];
          block[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5);
          block[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
          block[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5);
          block[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
        }
        for (std::size_t k = 0; k < 4; ++k) std::memcpy(to + (j + k) * rows + i, &block[k], sizeof(Four));
      }
    }
  }
  for (std::size_t i = 0; i < rows; ++i) {
    for (std::size_t j = i < whole_rows ? whole_columns : 0; j < columns; ++j)
      to[j * rows + i] = from[i * columns + j];
  }
}

/// Both factors differ from lane to lane.
template <class T>
COSTATE_PORTABLE void multiply_each(const Gemm& g, std::ptrdiff_t lanes) {
  for (std::ptrdiff_t i = 0; i < g.m; ++i) {
    for (std::ptrdiff_t j = 0; j < g.n; ++j) {
      T* __restrict c = static_cast<T*>(g.c.data) + (i * g.n + j) * lanes;
      std::fill_n(c, lanes, T(0));
      for (std::ptrdiff_t p = 0; p < g.k; ++p) {
        const T* a = static_cast<const T*>(g.a.data) + (i * g.a.row + p * g.a.column) * lanes;
        const T* b = static_cast<const T*>(g.b.data) + (p * g.b.row + j * g.b.column) * lanes;
        for (std::ptrdiff_t lane = 0; lane < lanes; ++lane) c[lane] += a[lane] * b[lane];
      }
    }
  }
}

/// softplus and elu are relu(x) + f(g(x)). They go in slices, so that f, which is the library's, can take
/// whole vectors.
template <class T, Op Which>
COSTATE_PORTABLE void rounded_relu_loop(std::size_t count, void* out, const void* a, const void* /*b*/,
                                        const void* /*c*/) {
  constexpr bool is_elu = Which == Op::elu;
  static const ElementwiseLoop f =
      elementwise_loop(is_elu ? Op::expm1 : Op::log1p, sizeof(T) == 4 ? Precision::f32 : Precision::f64);
  constexpr std::size_t slice = 128;
  for (std::size_t first = 0; first < count; first += slice) {
    const std::size_t size = std::min(slice, count - first);
    const T* x = static_cast<const T*>(a) + first;
    T *y = static_cast<T*>(out) + first, g[slice];
    for (std::size_t i = 0; i < size; ++i)
      g[i] = is_elu ? op::min(x[i], T(0)) : elementary::exp(-std::abs(x[i]));
    f(size, y, g, g, g);
    for (std::size_t i = 0; i < size; ++i) y[i] += op::relu(x[i]);
  }
}

}  // namespace

#define COSTATE_LOOP(name, ...) \
  case Op::name: return Versions<each<T, op::name<T>>>::best();

ElementwiseLoop elementwise_loop(Op op, Precision precision) {
  if (const ElementwiseLoop loop = vector_function_loop(op, precision)) return loop;
  return with_type(precision, [&]<class T>(T) -> ElementwiseLoop {
    if (op == Op::softplus) return Versions<rounded_relu_loop<T, Op::softplus>>::best();
    if (op == Op::elu) return Versions<rounded_relu_loop<T, Op::elu>>::best();
    switch (op) {
      COSTATE_OPERATIONS(COSTATE_LOOP)
      default: return Versions<convert<T, std::conditional_t<sizeof(T) == 4, double, float>>>::best();
    }
  });
}

#undef COSTATE_LOOP

#define COSTATE_FUNCTION(name, ...) \
  case Op::name: return reinterpret_cast<const void*>(Versions<op::name<T>>::best());
const void* scalar_function(Op op, Precision precision) {
  return with_type(precision, [&]<class T>(T) -> const void* {
    switch (op) {
      COSTATE_OPERATIONS(COSTATE_FUNCTION)
      default: return nullptr;
    }
  });
}
#undef COSTATE_FUNCTION

void map_lanes(Precision precision, const SparseMatrix& table, bool is_gather, std::size_t lanes,
               const void* in, void* out) {
  with_type(precision, [&]<class T>(T) {
    Versions<map_rows<T>>::best()(table, is_gather, lanes, static_cast<const T*>(in), static_cast<T*>(out));
  });
}

void multiply_lanes(const Gemm& gemm, bool a_per_lane, bool b_per_lane, std::ptrdiff_t lanes) {
  if (lanes == 1) return host_gemm(gemm);
  if (a_per_lane && b_per_lane) {
    return with_type(gemm.precision, [&]<class T>(T) { Versions<multiply_each<T>>::best()(gemm, lanes); });
  }
  // With the shared factor on the left, each column of the other is a matrix with a column for each lane.
  const Gemm g = b_per_lane ? gemm : gemm.transposed();
  const auto column = [&](const Strided& matrix, std::ptrdiff_t j) {
    const auto entry = static_cast<std::ptrdiff_t>(bytes_of(g.precision));
    return Strided{static_cast<std::byte*>(matrix.data) + j * matrix.column * lanes * entry,
                   matrix.row * lanes, 1};
  };
  // Where those matrices lie side by side, as a convolution's do, they are one.
  if (g.b.column == 1 && g.c.column == 1)
    return host_gemm({g.precision, g.m, g.n * lanes, g.k, g.a, column(g.b, 0), column(g.c, 0)});
  for (std::ptrdiff_t j = 0; j < g.n; ++j)
    host_gemm({g.precision, g.m, lanes, g.k, g.a, column(g.b, j), column(g.c, j)});
}

void transpose(Precision precision, std::size_t rows, std::size_t columns, const void* in, void* out) {
  with_type(precision, [&]<class T>(T) {
    const T* from = static_cast<const T*>(in);
    T* to = static_cast<T*>(out);
    if (rows == 1 || columns == 1) return void(std::copy_n(from, rows * columns, to));
    if (rows == 2) return interleave<2>(columns, from, to);
    if (rows == 3) return interleave<3>(columns, from, to);
    if (rows == 4) return interleave<4>(columns, from, to);
    if (columns == 2) return separate<2>(rows, from, to);
    if (columns == 3) return separate<3>(rows, from, to);
    if (columns == 4) return separate<4>(rows, from, to);
    Versions<transpose_in_blocks<T>>::best()(rows, columns, from, to);
  });
}

void spread(Precision precision, std::size_t size, std::size_t lanes, const void* in, void* out) {
  with_type(precision, [&]<class T>(T) {
    for (std::size_t i = 0; i < size; ++i)
      std::fill_n(static_cast<T*>(out) + i * lanes, lanes, static_cast<const T*>(in)[i]);
  });
}

}  // namespace costate::detail
