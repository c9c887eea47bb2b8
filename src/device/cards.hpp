// What differs between GPUs, and what follows from it. Nothing here needs CUDA, so tests can ask about any
// card.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace costate::detail {

/// Turing, as in a T4. cmake/toolchain.cmake compiles for it and all later ones.
inline constexpr int oldest_architecture = 75;

struct Limits {
  int processors = 1;
  std::size_t shared_bytes = 0;  ///< For one block.
  int architecture = 0;          ///< 90 for compute capability 9.0.
  /// It drives a display, so a kernel that runs for seconds is killed.
  bool has_watchdog = false;
  /// The CPU may touch unified memory while a kernel runs. Under WSL and on some Jetsons that is a fault.
  bool shares_unified_memory = true;
  /// The program had begun to use it before it called the library.
  bool is_callers = false;
};

/// What to compile a kernel to.
struct CodeTarget {
  int architecture = 0;
  bool is_ptx = false;  ///< The driver then compiles it for its card.

  /// As NVRTC takes it: "sm_80" or "compute_120".
  std::string name() const;
};

/// Machine code if the compiler knows the card, and else PTX for the latest earlier one that it knows. Throws
/// if the card is too old.
CodeTarget code_target(int architecture, std::span<const int> known);

}  // namespace costate::detail
