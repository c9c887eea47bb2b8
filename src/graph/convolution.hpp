// Convolution as an operation. It is linear in each of its two operands, as a matrix product is, and its
// derivatives are convolutions too.
#pragma once

#include "src/device/windows.hpp"
#include "src/graph/graph.hpp"

namespace costate::detail {

/// Its operands may have any shape with the right entries. The images and the results that it gives have a
/// row for each channel of each image, and a kernel has a row for each output.
///
/// Where it is small enough to be compiled entry by entry, it is written as a matrix product with a copy of
/// every window.
Expr convolve(const Convolution& convolution, const Expr& first, const Expr& second);

/// The cotangent that the convolution y, with cotangent d, passes to its operand number `index`. `other`
/// stands for its other operand.
Expr convolution_cotangent(const Expr& y, int index, const Expr& other, const Expr& d);

/// Whether it gives a kernel from arrays that both differ between lanes. That can be summed over all lanes at
/// once.
bool is_kernel_gradient(const Expr& y);

}  // namespace costate::detail
