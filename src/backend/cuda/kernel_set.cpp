#include "src/backend/cuda/kernel_set.hpp"

#include "src/backend/cuda/load.hpp"

namespace costate::detail {

std::size_t KernelSet::add(Module module) {
  const std::size_t first = count_, count = module.kernels.size();
  pending_.push_back(std::move(module));
  count_ += count;
  return first;
}

void KernelSet::load() {
  if (pending_.empty()) return;
  constexpr int first_to_start_early = 90;
  Driver& driver = gpu_driver();
  const bool starts_early =
      driver.code_target(driver.limits_of(device_.index()).architecture).architecture >= first_to_start_early;
  std::vector<KernelName> names;
  std::vector<Kernel> loaded = kernels_;
  for (const Module& module : pending_) {
    std::string whole = module.common;
    for (const Module::Entry& kernel : module.kernels) whole += kernel.text;
    for (const Module::Entry& kernel : module.kernels) {
      names.push_back({module.common + kernel.text, kernel.name});
      loaded.push_back({nullptr, driver.twin_of(whole, kernel.name), starts_early});
    }
  }
  const std::vector<const void*> entries = load_kernels(device_, names);
  for (std::size_t i = 0; i < entries.size(); ++i) loaded[kernels_.size() + i].entry = entries[i];
  kernels_ = std::move(loaded);
  pending_.clear();
}

}  // namespace costate::detail
