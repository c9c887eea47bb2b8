// The kernels that move numbers: moves to the GPU, findings to the host, and rows between matrices.
// Freestanding; arrays.hpp describes a kernel.
#pragma once

#include "solvers/drivers/device/kernels/arrays.hpp"

namespace costate::detail::on_gpu {

/// Reads the moves from the host's memory once, so that no other kernel has to.
struct FetchMoves {
  static constexpr const char* name = "FetchMoves";
  static constexpr unsigned words = sizeof(Move) / sizeof(Size);

  COSTATE_PORTABLE Size threads(int /*warp*/) const { return Size(lanes) * words; }

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size i) const {
    const Size word = to[i] = from[i];
    if (i % words == 0) times[i / words] = word;
    if (i == 0) *current_frame = frame;
  }

  unsigned lanes;
  const Size* from;
  Size *to, *times;  ///< The second gets each Move::t.
  char *frame, **current_frame;
};

/// Joins the findings of each lane's warps.
struct JoinFindings : Lanes {
  static constexpr const char* name = "JoinFindings";

  COSTATE_PORTABLE Size threads(int warp) const { return Size(lanes) * warp; }

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    report(share_of(findings, parts, thread), thread, joined);
  }

  Findings* joined;
};

/// Gives each of `count` items `width` entries of an item of another matrix.
struct CopyItems {
  static constexpr const char* name = "CopyItems";

  COSTATE_PORTABLE Size threads(int /*warp*/) const { return count * width; }

  template <const Tableau&>
  COSTATE_PORTABLE void run(Size thread) const {
    const Size item = thread / width, entry = thread % width;
    double& target = to[item * to_stride + entry];
    if (sources != nullptr && sources[item] < 0) {
      target = COSTATE_NAN;
      return;
    }
    const Size at =
        (sources != nullptr ? static_cast<Size>(sources[item]) : (first + item) % period) * from_stride +
        entry;
    target = is_float ? static_cast<const float*>(from)[at] : static_cast<const double*>(from)[at];
  }

  Size count = 0, width = 0;
  const void* from = nullptr;
  Size from_stride = 0;
  double* to = nullptr;
  Size to_stride = 0;
  const double* sources = nullptr;    ///< The number of each item there, or -1 for NaN.
  Size first = 0, period = ~Size(0);  ///< Without those, the items follow one another, and may repeat.
  bool is_float = false;
};

}  // namespace costate::detail::on_gpu
