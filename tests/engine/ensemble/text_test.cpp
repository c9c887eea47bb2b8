// The generated text of every kind of ensemble kernel compiles for a GPU, which needs NVRTC but no GPU.
#include "src/backend/cuda/load.hpp"
#include "src/engine/ensemble/source.hpp"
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
    return compiles(job, model, batch_of(draw(2)),
                    job == KernelJob::loss || job == KernelJob::gradient ? loss : Loss{});
  }

  testing::AssertionResult compiles(KernelJob job, const Model& of, const Batch& batch, const Loss& terms,
                                    detail::CodeTarget target = {90}) const {
    detail::PreparedModel prepared(of, *detail::BatchData::of(batch), terms, options);
    prepared.sensitivity = options.sensitivity;
    return mentions(detail::compile_for_gpu(detail::plan_kernel(prepared, job).source, target), {"members"});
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

TEST_P(EnsembleText, CompilesWithEventsAndImplicitStages) {
  Model eventful;
  const Expr x = eventful.state("x", 1.0), p = eventful.parameter("p", 1);
  eventful.derivative(x, select(x < p, -x, eventful.input("u", {{0, 1}, {-1, -2}}, Interpolation::linear)));
  eventful.at(p, {{x, 2 * x}});
  eventful.stop_when(falls(x, 0.1));
  options.method = Method::esdirk;
  use_float();
  EXPECT_TRUE(compiles(KernelJob::gradient, eventful, {1}, {.integral = x, .final = eventful.time()}));
}

TEST_P(EnsembleText, CompilesForOlderAndLaterCards) {
  for (const detail::CodeTarget target : {detail::CodeTarget{75}, {89}, {120, true}})
    EXPECT_TRUE(compiles(KernelJob::gradient, model, batch_of(draw(2)), loss, target)) << target.name();
}

TEST_P(EnsembleText, CompilesWithNoStates) {
  Model plain;
  const Expr seen = plain.data("seen"), error = squared_error(plain.parameter("p", 1), seen);
  const bool forward = options.sensitivity == Sensitivity::forward;
  EXPECT_TRUE(compiles(forward ? KernelJob::jacobian : KernelJob::gradient, plain, Batch{1}.set(seen, {NAN}),
                       {error}));
}

}  // namespace
}  // namespace costate::test
