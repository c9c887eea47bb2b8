// The interface of libcostate-llvm.so, the only part of costate that contains LLVM.
//
// The library loads it on first use, and works without it. It exports one symbol, so it cannot clash with the
// LLVM of PyTorch, JAX or Numba. Only plain C types cross, and one thread calls it at a time.
#pragma once

#include <cstddef>

namespace costate::detail {

struct LlvmModule {
  /// A result's bytes, or a message if the call has failed. They last until the next call.
  struct Reply {
    bool ok;
    const char* bytes;
    std::size_t size;
  };

  /// An object file that has been linked into the process.
  struct Linked {
    void* handle;
    const void* symbol;
  };

  /// Names the release of LLVM, the processor and its features: all that an object file depends on.
  Reply (*describe_target)();

  /// Compiles LLVM's textual IR, which ends with a zero byte, to an object file for this processor.
  Reply (*compile)(const char* text, std::size_t size, bool optimises);

  /// Links an object file, and finds a symbol in it. No other linked file may define that symbol.
  Reply (*link)(const char* object, std::size_t size, const char* symbol, Linked* linked);

  void (*unlink)(void* handle);
};

/// The name under which the module exports its LlvmModule. The number changes with the struct.
constexpr const char* llvm_module_symbol = "costate_llvm_module_1";

}  // namespace costate::detail
