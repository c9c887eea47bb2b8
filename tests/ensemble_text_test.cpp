// The generated text of every kind of ensemble kernel compiles for a GPU, which needs NVRTC but no GPU.
#include "sensitivity/ensemble_source.hpp"
#include "src/runtime/gpu_load.hpp"
#include "tests/support/population.hpp"

namespace costate::test {
namespace {

using detail::KernelJob;

class EnsembleText : public Population {
 protected:
  void SetUp() override {
    Population::SetUp();
    if (detail::gpu_compiler_name().empty()) GTEST_SKIP() << "built without CUDA";
  }

  testing::AssertionResult compiles(KernelJob job) const {
    const bool has_loss = job == KernelJob::loss || job == KernelJob::gradient;
    const Batch batch = batch_of(draw(2));
    const detail::Simulator simulator(model, *detail::Members::of(batch), has_loss ? loss : Loss{}, options);
    return mentions(detail::compile_for_gpu(detail::plan_kernel(simulator, job).source, 90), {"members"});
  }
};
INSTANTIATE_TEST_SUITE_P(Kernel, EnsembleText, kernels().only(Target::cpu).all(), EachSetting::label);

TEST_P(EnsembleText, CompilesForAGpu) {
  const bool forward = options.sensitivity == Sensitivity::forward;
  EXPECT_TRUE(compiles(forward ? KernelJob::jacobian : KernelJob::solve));
  EXPECT_TRUE(compiles(KernelJob::gradient));
  use_float();
  EXPECT_TRUE(compiles(forward ? KernelJob::gradient : KernelJob::loss));
  EXPECT_TRUE(compiles(KernelJob::pullback));
}

}  // namespace
}  // namespace costate::test
