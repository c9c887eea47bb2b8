#include "src/backend/cuda/load.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "src/base/guest.hpp"
#include "src/compile/kernel_cache.hpp"
#include "src/compile/source_text.hpp"
#include "src/device/driver.hpp"
#include "src/device/thread_pool.hpp"

namespace costate::detail {

namespace {

/// Fills in the code for each source.
void compile_all(std::map<std::string, std::string>& codes, CodeTarget target) {
  if (codes.empty()) return;
  std::vector<std::pair<const std::string, std::string>*> work;
  work.reserve(codes.size());
  for (auto& entry : codes) work.push_back(&entry);
  std::ranges::sort(work, std::greater(), [](const auto* entry) { return entry->first.size(); });
  const std::string compiler = fmt::format("{} {}\n", gpu_compiler_name(), target.name());
  std::atomic<std::size_t> next = 0;
  ThreadPool(std::clamp<int>(static_cast<int>(std::thread::hardware_concurrency()), 1,
                             static_cast<int>(work.size())))
      .run([&](int /*thread*/) {
        for (std::size_t i = next++; i < work.size(); i = next++) {
          const std::string& source = work[i]->first;
          work[i]->second = cached_on_disk(compiler + expand_includes(source),
                                           [&] { return compile_for_gpu(source, target); });
        }
      });
}

}  // namespace

std::vector<const void*> load_kernels(Device device, const std::vector<KernelName>& kernels) {
  static std::map<std::tuple<int, std::string, std::string>, const void*> loaded;
  const OnDevice driver(device);
  const CodeTarget target = driver->code_target(driver->limits().architecture);
  std::vector<const void*> entries(kernels.size());
  if (!driver->loads_code()) return entries;
  const std::lock_guard lock(process_mutex<CodeTarget>());
  std::map<std::string, std::string> codes;
  for (const auto& [source, name] : kernels) {
    if (loaded[{device.index(), name, source}] == nullptr) codes.try_emplace(source);
  }
  compile_all(codes, target);
  std::ranges::transform(kernels, entries.begin(), [&](const KernelName& kernel) {
    const void*& entry = loaded[{device.index(), kernel.name, kernel.source}];
    return entry != nullptr ? entry : entry = driver->load(codes.at(kernel.source), kernel.name.c_str());
  });
  return entries;
}

}  // namespace costate::detail
