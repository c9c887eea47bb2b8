// The loops of the CPU interpreter. A per-lane value is stored entry by entry with its lanes contiguous,
// so every loop vectorises over lanes, or with one lane over entries.
#pragma once

#include "src/device/cpu/gemm.hpp"
#include "src/graph/operations.hpp"
#include "src/graph/sparse_matrix.hpp"

namespace costate::detail {

using ElementwiseLoop = void (*)(std::size_t count, void* out, const void* a, const void* b, const void* c);

/// The fastest loop that this processor has for an operation. Op::cast converts to `precision`.
ElementwiseLoop elementwise_loop(Op op, Precision precision);

/// The address of a function T(T, T, T) that gives the operation's value, for compiled code to call.
const void* scalar_function(Op op, Precision precision);

void map_lanes(Precision precision, const SparseMatrix& table, bool is_gather, std::size_t lanes,
               const void* in, void* out);

/// `gemm` describes one lane's product. A factor that is not per lane is the same in all.
void multiply_lanes(const Gemm& gemm, bool a_per_lane, bool b_per_lane, std::ptrdiff_t lanes);

/// Copies a row-major matrix into its transpose.
void transpose(Precision precision, std::size_t rows, std::size_t columns, const void* in, void* out);

/// Repeats each of `size` entries `lanes` times.
void spread(Precision precision, std::size_t size, std::size_t lanes, const void* in, void* out);

}  // namespace costate::detail
