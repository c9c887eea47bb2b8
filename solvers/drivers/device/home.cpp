#include "solvers/drivers/device/home.hpp"

#include <fmt/core.h>

namespace costate::detail {
namespace {

std::shared_ptr<const Layout> all_on(Device device, const Parameters& like) {
  std::vector<Block> blocks = Vectors::layout(like)->blocks;
  for (Block& block : blocks) block.device = device;
  return std::make_shared<Layout>(std::move(blocks));
}

std::size_t budget_on(Device device, const Parameters& like, std::size_t given) {
  const std::size_t whole = given > 0 ? given : gpu_driver().describe(device.index()).memory_bytes / 2;
  return whole - std::min(whole, 4 * sizeof(double) * like.size());
}

}  // namespace

GpuHome::GpuHome(Device device, const Parameters& like, std::size_t gpu_bytes)
    : device(device), budget(budget_on(device, like, gpu_bytes)), workspace(all_on(device, like)) {}

std::string beyond_budget(std::size_t bytes, std::size_t budget) {
  return fmt::format("they need {} bytes there, and Options::gpu_bytes leaves them {}", bytes, budget);
}

}  // namespace costate::detail
