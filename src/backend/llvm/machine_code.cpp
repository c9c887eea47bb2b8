#include "src/backend/llvm/machine_code.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <unordered_map>

#include "src/backend/llvm/module/module.hpp"
#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/compile/kernel_cache.hpp"

namespace costate::detail {

namespace {

/// The module, and the code that is linked. It is never destroyed, since a solver may outlive any static.
struct Process {
  struct Code {
    LlvmModule::Linked linked;
    int users;
  };

  const LlvmModule* module = nullptr;
  std::string obstacle, target{};
  std::unordered_map<std::string, Code> codes{};
};

/// Where the module may be: where the user says; else beside this library or program, or where it would be
/// in the same installation; or in the folders for which it was built.
std::vector<std::filesystem::path> module_paths() {
  if (const char* given = std::getenv("COSTATE_LLVM_MODULE"))
    return {given};  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::filesystem::path> folders;
  std::error_code ignored;
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&module_paths), &own);
  for (const char* file : {own.dli_fname, "/proc/self/exe"}) {
    if (file == nullptr || *file != '/') continue;
    const std::filesystem::path folder = std::filesystem::canonical(file, ignored).parent_path();
    folders.insert(folders.end(), {folder, folder / COSTATE_BIN_TO_LIB});
  }
  folders.insert(folders.end(), {COSTATE_MODULE_FOLDERS});
  for (std::filesystem::path& folder : folders) folder /= "libcostate-llvm.so";
  return folders;
}

std::string checked(const LlvmModule::Reply& reply) {
  std::string bytes(reply.bytes, reply.size);
  if (!reply.ok) fail("LLVM failed: {:.2000}", bytes);
  return bytes;
}

Process load_module() {
  Process loaded{.obstacle = "libcostate-llvm.so was not found; build costate with LLVM installed"};
  for (const std::filesystem::path& path : module_paths()) {
    std::error_code ignored;
    if (!std::filesystem::exists(path, ignored)) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    loaded.module =
        static_cast<LlvmModule*>(library != nullptr ? dlsym(library, llvm_module_symbol) : nullptr);
    if (loaded.module != nullptr) return {loaded.module, "", checked(loaded.module->describe_target()), {}};
    loaded.obstacle =
        fmt::format("libcostate-llvm.so cannot be loaded ({})", dlerror());  // NOLINT(concurrency-mt-unsafe)
  }
  return loaded;
}

/// The caller holds the process's mutex.
Process& process() {
  static Process* only = nullptr;
  if (only == nullptr) only = new Process(load_module());
  return *only;
}

/// Gives the table a name that no other text has, since all linked code shares one set of symbols.
std::string name_table(std::string& text, bool optimises) {
  std::string name =
      fmt::format("costate_{:016x}_{}_{}", std::hash<std::string>()(text), text.size(), optimises);
  text.replace(text.rfind(MachineCode::table_name), MachineCode::table_name.size(), "@" + name);
  return name;
}

}  // namespace

const std::string& obstacle_to_compiling() {
  const std::lock_guard lock(process_mutex<Process>());
  return process().obstacle;
}

MachineCode::MachineCode(std::string text, bool optimises) {
  const std::string symbol = name_table(text, optimises);
  const std::lock_guard lock(process_mutex<Process>());
  Process& all = process();
  const auto [entry, is_new] = all.codes.try_emplace(std::move(text));
  auto& [key, code] = *entry;
  try {
    if (is_new) {
      const std::string object = cached_on_disk(all.target + '\n' + key, [&, &source = entry->first] {
        return checked(all.module->compile(source.c_str(), source.size(), optimises));
      });
      checked(all.module->link(object.data(), object.size(), symbol.c_str(), &code.linked));
    }
  } catch (...) {
    all.codes.erase(entry);
    throw;
  }
  ++code.users;
  key_ = &key;
  table_ = code.linked.symbol;
}

// NOLINTNEXTLINE(bugprone-exception-escape): process() throws only on its first call, in the constructor.
MachineCode::~MachineCode() {
  const std::lock_guard lock(process_mutex<Process>());
  Process& all = process();
  const auto entry = all.codes.find(*key_);
  if (--entry->second.users > 0) return;
  all.module->unlink(entry->second.linked.handle);
  all.codes.erase(entry);
}

}  // namespace costate::detail
