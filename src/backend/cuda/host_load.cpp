#include "src/backend/cuda/host_load.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <memory>
#include <sstream>
#include <vector>

#include "src/base/fail.hpp"
#include "src/base/files.hpp"
#include "src/base/guest.hpp"
#include "src/base/isa.hpp"
#include "src/compile/kernel_cache.hpp"
#include "src/compile/source_text.hpp"

namespace costate::detail {
namespace {

namespace fs = std::filesystem;

fs::path find_compiler() {
  const char *chosen = std::getenv("COSTATE_CXX"), *search = std::getenv("PATH");
  std::string name = chosen != nullptr && *chosen != '\0' ? chosen : "c++";
  const auto runs = [](const fs::path& path) {
    std::error_code ignored;
    return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos && runs(name)) return name;
  std::istringstream folders(search != nullptr ? search : "");
  folders.exceptions(std::ios::badbit);  // Or a lack of memory would look like the end.
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with('/') && runs(fs::path(folder) / name)) return fs::path(folder) / name;
  }
  fail("no C++ compiler was found as '{}'; install one, or name it in COSTATE_CXX", name);
}

bool has_avx512() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

std::vector<std::string> flags() {
  std::vector<std::string> all{"-std=c++20",
                               "-O2",
                               "-ftree-vectorize",
                               "-fpeel-loops",
                               "-fopenmp-simd",
                               "-ffp-contract=fast",
                               "-fno-math-errno",
                               "-fno-trapping-math",
                               "-fno-exceptions",
                               "-fvisibility=hidden",
                               "-fPIC",
                               "-shared",
                               "-D_GLIBCXX_BITS_SPECFUN_H",  // Skips most of what <math.h> takes to read.
                               "-w"};
  if (has_avx2()) all.insert(all.end(), {"-mavx2", "-mfma"});
  if (has_avx512())
    all.insert(all.end(), {"-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"});
  return all;
}

/// A folder of this user's alone, removed with its contents.
struct TemporaryFolder {
  TemporaryFolder() {
    std::error_code error;
    std::string pattern = fs::temp_directory_path(error) / "costate-XXXXXX";
    if (error || mkdtemp(pattern.data()) == nullptr) fail("no temporary folder could be made for a kernel");
    path = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    try {
      fs::remove_all(path);
    } catch (const std::exception&) {  // It is left to the system.
    }
  }

  fs::path path;
};

/// Runs the compiler directly, with no shell.
std::string compile(const fs::path& compiler, const std::string& text) {
  const TemporaryFolder folder;
  const fs::path source = folder.path / "kernel.cpp", library = folder.path / "kernel.so",
                 log = folder.path / "log";
  write_atomically(source, text);
  std::vector<std::string> words = flags();
  words.insert(words.begin(), compiler);
  words.insert(words.end(), {source, "-o", library});
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT,
                                   S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  int status = posix_spawn(&child, compiler.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  while (status == 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  std::string code = read_file(library).value_or("");
  if (status != 0 || !code.starts_with("\177ELF"))
    fail("the compiler {} failed: {:.2000}", compiler.string(), read_file(log).value_or(""));
  return code;
}

/// Loads from memory, so the cache may be unwritable, or on a file system that forbids running programs.
///
/// The loader and debuggers know a library by its path. The file's number will be used again, and
/// "/proc/self" would lead a debugger to its own files. So the path is a link with a name of its own, which
/// is gone afterwards.
void* open_library(const std::string& code) {
  static unsigned long serial = 0;
  const TemporaryFolder folder;
  const fs::path link = folder.path / fmt::format("kernel-{}.so", ++serial);
  std::error_code error;
  const fs::path files = fs::canonical("/proc/self/fd", error);
  const int file = memfd_create("costate-kernel", MFD_CLOEXEC);
  const std::unique_ptr<const int, void (*)(const int*)> owner(&file,
                                                               [](const int* number) { close(*number); });
  if (!error) fs::create_symlink(files / std::to_string(file), link, error);
  const bool written = !error && file >= 0 && write(file, code.data(), code.size()) == std::ssize(code);
  void* library = written ? dlopen(link.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library == nullptr)
    fail("the compiled model could not be loaded: {}", written ? dlerror() : "no memory file");
  return library;
}

}  // namespace

void* load_host_function(const std::string& source, const char* name) {
  static std::map<std::string, void*> libraries;
  const fs::path compiler = find_compiler();
  const std::lock_guard lock(process_mutex<TemporaryFolder>());
  void*& library = libraries[compiler.string() + '\n' + source];
  if (library == nullptr) {
    // Asking the compiler for its version would cost as much as all the rest.
    std::error_code ignored;
    const std::string text = expand_includes(source);
    const std::string key = fmt::format(
        "{} {} {} {}\n{}", fs::canonical(compiler, ignored).string(), fs::file_size(compiler, ignored),
        fs::last_write_time(compiler, ignored).time_since_epoch().count(), fmt::join(flags(), " "), text);
    library = open_library(cached_on_disk(key, [&] { return compile(compiler, text); }));
  }
  void* function = dlsym(library, name);
  if (function == nullptr) fail("the compiled model has no function {}", name);
  return function;
}

}  // namespace costate::detail
