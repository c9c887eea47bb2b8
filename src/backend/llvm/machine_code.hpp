// LLVM's textual IR, compiled and linked into this process.
//
// Equal texts share one copy of their code while it is in use, and the kernel cache keeps it for later
// processes.
#pragma once

#include <string>

namespace costate::detail {

/// Why nothing can be compiled for the CPU, or an empty text. The first call loads the module with LLVM.
const std::string& obstacle_to_compiling();

/// The functions that one text defines.
class MachineCode {
 public:
  /// What the text calls its array of functions. It defines no other symbol that is seen from outside.
  static constexpr std::string_view table_name = "@table";

  /// Throws if LLVM fails. Code that it `optimises` is faster, and takes longer to compile.
  MachineCode(std::string text, bool optimises);
  MachineCode(const MachineCode&) = delete;
  MachineCode& operator=(const MachineCode&) = delete;
  ~MachineCode();

  template <class Function>
  Function* function(std::size_t index) const {
    return static_cast<Function* const*>(table_)[index];
  }

 private:
  const std::string* key_;
  const void* table_;
};

}  // namespace costate::detail
