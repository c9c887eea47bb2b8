// The tests without a GPU run the twins of fused kernels. These check that the kernels themselves compile.
#include "solvers/drivers/prepared_model.hpp"
#include "src/backend/cuda/load.hpp"
#include "src/backend/fused/kernel_text.hpp"
#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

/// Of the model's right-hand side and its gradient, with the parameters taken as given.
std::string source_of(const Model& model) {
  const detail::PreparedModel prepared(model, {}, {}, {.compile = false});
  const detail::System& system = prepared.system;
  const std::vector<Expr> bar = system.like_state();
  detail::fused::Function function;
  function.reads(system.state).reads(bar).reads(system.weights).writes(system.rhs);
  function.gradients = system.parameter_cotangents(system.rhs, bar);
  const detail::fused::Plan plan(*system.graph, function, {64, 40, 63 << 10});
  const detail::Module module = write_kernels(plan, {plan, function}, 0).module;
  std::string source = module.common;
  for (const detail::Module::Entry& kernel : module.kernels) source += kernel.text;
  return source;
}

TEST(FusedText, CompilesForEachKindOfCard) {
  if (detail::gpu_compiler_name().empty()) GTEST_SKIP() << "built without CUDA";
  constexpr int cells = 12 * 12;
  Model model;
  const Expr image = model.state("image", std::vector<double>(cells));
  const Conv wide{.channels = 12, .size = 3, .padding = 1};
  const Expr channels = model.network("conv", {{1, 12, 12}, {wide}, {.precision = Precision::f32}})(image);
  const Expr in_cells = model.network("cell", mlp({12, 10, 1}))(reshape(channels, {cells, 12}));
  model.derivative(image, model.network("dense", mlp({cells, cells}))(in_cells));
  const std::string source = source_of(model);
  for (const detail::CodeTarget target : {detail::CodeTarget{75}, {89}, {90}, {120, true}})
    EXPECT_TRUE(mentions(detail::compile_for_gpu(source, target), {"fused0"})) << target.name();
}

}  // namespace
}  // namespace costate::test
