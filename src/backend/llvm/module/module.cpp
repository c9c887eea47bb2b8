// This uses only LLVM's C interface, which changes least between its releases.
#include "src/backend/llvm/module/module.hpp"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/Config/llvm-config.h>

#include <llvm-c/Support.h>
#include <array>
#include <string>

namespace costate::detail {

namespace {

using Reply = LlvmModule::Reply;

/// It is never destroyed, since another thread may still run its code while the program exits.
struct State {
  std::string triple, processor, features;
  std::array<LLVMTargetMachineRef, 2> machines{};  ///< Without and with optimisation.
  LLVMOrcLLJITRef jit = nullptr;
  std::string reply;
};

std::string taken(char* message) {
  std::string text = message != nullptr ? message : "";
  LLVMDisposeMessage(message);
  return text;
}

State& state() {
  static State* const only = [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
    // Scheduling instructions adds a fifth to the time of compiling, and the processor reorders them anyway.
    // This LLVM is the module's own, so its options touch no other.
    constexpr std::array options{"costate", "-enable-misched=false"};
    LLVMParseCommandLineOptions(options.size(), options.data(), nullptr);
    auto* made = new State;
    made->triple = taken(LLVMGetDefaultTargetTriple());
    made->processor = taken(LLVMGetHostCPUName());
    made->features = taken(LLVMGetHostCPUFeatures());
    return made;
  }();
  return *only;
}

Reply reply(bool ok, std::string bytes) {
  state().reply = std::move(bytes);
  return {ok, state().reply.data(), state().reply.size()};
}

Reply failure(LLVMErrorRef error) {
  char* message = LLVMGetErrorMessage(error);
  const Reply result = reply(false, message);
  LLVMDisposeErrorMessage(message);
  return result;
}

Reply describe_target() {
  return reply(true, "LLVM " LLVM_VERSION_STRING " " + state().triple + " " + state().processor + " " +
                         state().features);
}

/// The graph has already shared equal nodes and folded constants, and the text has no loops and no branches.
/// So LLVM's passes over the IR would find nothing, and only its code generator runs.
Reply emit_object(LLVMModuleRef module, bool optimises) {
  State& all = state();
  LLVMTargetMachineRef& machine = all.machines[optimises ? 1 : 0];
  char* message = nullptr;
  if (machine == nullptr) {
    LLVMTargetRef target = nullptr;
    if (LLVMGetTargetFromTriple(all.triple.c_str(), &target, &message) != 0)
      return reply(false, taken(message));
    machine = LLVMCreateTargetMachine(target, all.triple.c_str(), all.processor.c_str(), all.features.c_str(),
                                      optimises ? LLVMCodeGenLevelLess : LLVMCodeGenLevelNone, LLVMRelocPIC,
                                      LLVMCodeModelSmall);
  }
  LLVMSetTarget(module, all.triple.c_str());
  LLVMMemoryBufferRef object = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, LLVMObjectFile, &message, &object) != 0)
    return reply(false, taken(message));
  const Reply result = reply(true, {LLVMGetBufferStart(object), LLVMGetBufferSize(object)});
  LLVMDisposeMemoryBuffer(object);
  return result;
}

Reply compile(const char* text, std::size_t size, bool optimises) {
  LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef module = nullptr;
  char* message = nullptr;
  const bool parsed = LLVMParseIRInContext(context, LLVMCreateMemoryBufferWithMemoryRange(text, size, "", 1),
                                           &module, &message) == 0;
  const Reply result = parsed ? emit_object(module, optimises) : reply(false, taken(message));
  LLVMContextDispose(context);  // The module goes with it.
  return result;
}

void unlink(void* handle) {
  auto* tracker = static_cast<LLVMOrcResourceTrackerRef>(handle);
  LLVMConsumeError(LLVMOrcResourceTrackerRemove(tracker));
  LLVMOrcReleaseResourceTracker(tracker);
}

Reply link(const char* object, std::size_t size, const char* symbol, LlvmModule::Linked* linked) {
  LLVMOrcLLJITRef& jit = state().jit;
  if (jit == nullptr) {
    if (LLVMErrorRef error = LLVMOrcCreateLLJIT(&jit, nullptr)) return failure(error);
  }
  LLVMOrcResourceTrackerRef tracker = LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(jit));
  LLVMOrcExecutorAddress address = 0;
  LLVMErrorRef error = LLVMOrcLLJITAddObjectFileWithRT(
      jit, tracker, LLVMCreateMemoryBufferWithMemoryRangeCopy(object, size, ""));
  if (error == nullptr) error = LLVMOrcLLJITLookup(jit, &address, symbol);
  if (error != nullptr) {
    unlink(tracker);
    return failure(error);
  }
  *linked = {tracker, reinterpret_cast<const void*>(address)};  // NOLINT(performance-no-int-to-ptr)
  return reply(true, "");
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const LlvmModule costate_llvm_module_1{describe_target, compile,
                                                                                 link, unlink};

}  // namespace costate::detail
