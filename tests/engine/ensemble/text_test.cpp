// The generated text of every kind of ensemble kernel compiles for a GPU, which needs NVRTC but no GPU.
#include "src/backend/cuda/load.hpp"
#include "src/engine/ensemble/source.hpp"
#include "tests/support/population.hpp"

namespace costate::test {
namespace {

using detail::Job;

class EnsembleText : public Population {
 protected:
  void SetUp() override {
    Population::SetUp();
    if (detail::gpu_compiler_name().empty()) GTEST_SKIP() << "built without CUDA";
  }

  testing::AssertionResult compiles(Job job) const {
    return compiles(job, model, batch_of(draw(2)), job == Job::loss || job == Job::gradient ? loss : Loss{});
  }

  testing::AssertionResult compiles(Job job, const Model& of, const Batch& batch, const Loss& terms,
                                    detail::CodeTarget target = {90}) const {
    detail::PreparedModel prepared(of, *detail::BatchData::of(batch), terms, options);
    prepared.sensitivity = options.sensitivity;
    return mentions(detail::compile_for_gpu(detail::plan_kernel(prepared, job).source, target), {"members"});
  }
};
INSTANTIATE_TEST_SUITE_P(Kernel, EnsembleText, kernels().only(Target::cpu).all(), EachSetting::label);

TEST_P(EnsembleText, CompilesForAGpu) {
  const bool forward = options.sensitivity == Sensitivity::forward;
  EXPECT_TRUE(compiles(forward ? Job::jacobian : Job::solve));
  EXPECT_TRUE(compiles(Job::gradient));
  use_float();
  EXPECT_TRUE(compiles(forward ? Job::gradient : Job::loss));
  EXPECT_TRUE(compiles(Job::pullback));
}

TEST_P(EnsembleText, CompilesWithEventsAndImplicitStages) {
  Model eventful;
  const Expr x = eventful.state("x", 1.0), p = eventful.parameter("p", 1);
  eventful.derivative(x, select(x < p, -x, eventful.input("u", {{0, 1}, {-1, -2}}, Interpolation::linear)));
  eventful.at(p, {{x, 2 * x}});
  eventful.stop_when(falls(x, 0.1));
  options.method = Method::esdirk;
  use_float();
  EXPECT_TRUE(compiles(Job::gradient, eventful, {1}, {.integral = x, .final = eventful.time()}));
}

TEST_P(EnsembleText, CompilesForOlderAndLaterCards) {
  for (const detail::CodeTarget target : {detail::CodeTarget{75}, {89}, {120, true}})
    EXPECT_TRUE(compiles(Job::gradient, model, batch_of(draw(2)), loss, target)) << target.name();
}

TEST_P(EnsembleText, CompilesWithNoStates) {
  Model plain;
  const Expr seen = plain.data("seen"), error = squared_error(plain.parameter("p", 1), seen);
  const bool forward = options.sensitivity == Sensitivity::forward;
  EXPECT_TRUE(compiles(forward ? Job::jacobian : Job::gradient, plain, Batch{1}.set(seen, {NAN}), {error}));
}

}  // namespace
}  // namespace costate::test
