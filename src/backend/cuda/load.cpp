#include "src/backend/cuda/load.hpp"

#include <fmt/core.h>

#include <map>
#include <mutex>

#include "src/base/guest.hpp"
#include "src/compile/kernel_cache.hpp"
#include "src/compile/source_text.hpp"
#include "src/device/driver.hpp"

namespace costate::detail {

const void* load_kernel(Device device, const std::string& source, const char* name) {
  static std::map<std::tuple<int, std::string, std::string>, const void*> loaded;
  const OnDevice driver(device);
  const CodeTarget target = driver->code_target(driver->limits().architecture);
  if (!driver->loads_code()) return nullptr;
  const std::lock_guard lock(process_mutex<CodeTarget>());
  const void*& entry = loaded[{device.index(), name, source}];
  if (entry != nullptr) return entry;
  const std::string key =
      fmt::format("{} {}\n{}", gpu_compiler_name(), target.name(), expand_includes(source));
  return entry = driver->load(cached_on_disk(key, [&] { return compile_for_gpu(source, target); }), name);
}

}  // namespace costate::detail
