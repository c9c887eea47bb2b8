#include "tests/support/host_compiler.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "src/base/fail.hpp"
#include "src/base/files.hpp"
#include "src/compile/kernel_cache.hpp"
#include "src/compile/source_text.hpp"

namespace costate::test {
namespace {

constexpr const char* command =
    "c++ -std=c++20 -O0 -fno-exceptions -fPIC -shared -w -D_GLIBCXX_BITS_SPECFUN_H";

constexpr const char* ensemble_entry = R"(
extern "C" void members(const Arguments<Model>& arguments) {
  const Task& task = arguments.task;
  const auto* parameters = Model::parameters_in_argument < Model::parameters
                               ? static_cast<const Model::T*>(task.parameters) : arguments.parameters;
  const Warp warp{0, nullptr, task.parameters};
  for (long long index = 0; index < task.members; ++index) {
    double* row = task.sums + index / row_members * Model::sum_columns;
    for (int i = 0; index % row_members == 0 && i < Model::sum_columns && !Model::takes_over; ++i) row[i] = 0;
    const Member<Model> member(arguments, parameters, warp, index);
    MemberJob<Model>(member, true, index).run(row);
  }
})";

void* load(const std::string& source, std::size_t serial) {
  const std::string stem =
      std::filesystem::temp_directory_path() / fmt::format("costate-twin-{}-{}", getpid(), serial);
  const std::string text = detail::expand_includes(source), library = stem + ".so";
  detail::write_atomically(
      library, detail::cached_on_disk(command + text, [&] {
        detail::write_atomically(stem + ".cpp", text);
        // NOLINTNEXTLINE(bugprone-command-processor)
        if (std::system(fmt::format("{} '{}.cpp' -o '{}'", command, stem, library).c_str()) != 0)
          detail::fail("c++ could not compile {}.cpp", stem);
        std::filesystem::remove(stem + ".cpp");
        return detail::read_file(library).value_or("");
      }));
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  std::filesystem::remove(library);
  if (handle == nullptr) detail::fail("{}", dlerror());
  return handle;
}

}  // namespace

decltype(detail::Kernel::twin) compile_twin(const std::string& source, const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, void*> loaded;
  const std::lock_guard lock(mutex);
  void*& library = loaded[source];
  if (library == nullptr) library = load(name == "members" ? source + ensemble_entry : source, loaded.size());
  const auto run = reinterpret_cast<void (*)(const void*)>(dlsym(library, name.c_str()));
  return [run](const detail::Grid& /*grid*/, const void* argument) { run(argument); };
}

}  // namespace costate::test
