// Kernel text compiles for a GPU, which needs NVRTC but no GPU.
#include <gmock/gmock.h>

#include <costate/costate.hpp>

#include "src/backend/cuda/load.hpp"
#include "src/backend/cuda/segment/kernel.hpp"

namespace costate::detail {
namespace {

using testing::HasSubstr;

class KernelText : public testing::Test {
 protected:
  void SetUp() override {
    if (gpu_compiler_name().empty()) GTEST_SKIP() << "built without CUDA";
  }
};

TEST_F(KernelText, TheStepItsControllerInterpolantAndReverseAreFreestanding) {
  const std::string code = compile_for_gpu(R"(#include "solvers/control/controller.hpp"
#include "solvers/methods/runge_kutta.hpp"
using namespace costate::detail;
template <class T, Tableau (*Method)()>
__device__ void step(T* io) {
  constexpr Tableau method = Method();
  T y0[2] = {io[0], io[1]}, y1[2], stage[2], error[2], k[method.stages][2], p[method.terms][2];
  const Uniform<T> h{step_end(io[2], first_step(trial_step(io[3], io[4], io[5]), io[4], io[6], method.order), io[5])};
  k[0][0] = y0[1], k[0][1] = -y0[0];
  COSTATE_EACH(s, method.stages - 1) {
    T* y = s + 1 == method.last ? y1 : stage;
    stage_state<T>(method, s + 1, 2, h, y0, k, y);
    k[s + 1][0] = y[1], k[s + 1][1] = -y[0];
  }
  step_errors<T>(method, 2, h, y0, y1, k, io[7], Uniform<T>{io[8]}, error, stage);
  io[9] = Controller().factor(worse(error[0], error[1]) <= 1, error[0], method.order);
  interpolant_terms<T>(method, 2, h, y0, y1, k, p);
  const Basis<T, method.terms> basis(io[10]);
  io[11] = basis.value(y0[0], p, 0);
  basis.reverse(io[12], y0[0], p, 0);
  reverse_interpolant_terms<T>(method, 2, h, p, y0, y1, k);
  reverse_stage_state<T>(method, method.last, 2, h, y1, y0, k);
  io[13] = y0[0] + k[0][0];
}
extern "C" __global__ void shared_step(float* a, double* b) {
  step<float, tsit5>(a), step<float, rk4>(a), step<double, dopri5>(b), step<double, dop853>(b);
}
)",
                                           {90});
  EXPECT_THAT(code, HasSubstr("shared_step"));
}

TEST_F(KernelText, EveryInstructionOfASegmentCompiles) {
  using namespace gpu;  // NOLINT(google-build-using-namespace)
  const Operand local{0, 0, Space::local}, global{256, 8, Space::global}, infinite{.number = HUGE_VAL};
  KernelCode code{.instructions = {},
                  .grid = {.blocks_y = 4, .threads_x = 64},
                  .local_bytes = 800,
                  .control = ControlFrom::host};
  code.instructions = {
      {Action::convert, Share::first, 100, {0, 800, Space::kept}, {0, 8, Space::argument}},
      {Action::map, Share::each, 100, {512, 800, Space::deferred}, local, global, global, global},
      {Action::product,
       Share::split,
       100,
       global,
       local,
       global,
       {},
       {},
       {64, true, 100, 100, 100, 1, 100, 1}},
      {Action::barrier},
      {Action::funnel}};
  for (int op = 0; is_elementwise(static_cast<Op>(op)); ++op) {
    code.instructions.push_back({.size = 10,
                                 .out = local,
                                 .a = local,
                                 .b = global,
                                 .c = infinite,
                                 .op = static_cast<Op>(op),
                                 .is_double = op % 2 == 0});
  }
  const KernelSource source = write_kernel(code);
  EXPECT_THAT(source.addresses, testing::IsSupersetOf({256, 512}));
  EXPECT_THAT(compile_for_gpu(source.text, {75}), HasSubstr("segment"));
}

TEST_F(KernelText, AResidentKernelWithTilesCompiles) {
  using namespace gpu;  // NOLINT(google-build-using-namespace)
  const Operand local{0, 0, Space::local}, weights{256, 0, Space::global}, host{512, 8, Space::mapped};
  KernelCode code{.instructions = {{.size = 2, .out = local, .a = host, .b = weights},
                                   {Action::barrier},
                                   {Action::tiles, Share::each, 100, weights, weights, weights}},
                  .grid = {.threads_x = 32, .threads_y = tiled_lanes},
                  .tiled = true};
  code.instructions.back().sums = {
      .depth = 100, .columns = 100, .a_row = 100, .b_row = 1, .b_column = 100, .edge = 16};
  make_resident(code, 0, {.shared_bytes = 1024});
  EXPECT_EQ(code.prologue.size(), 1);
  for (const int architecture : {75, 90})
    EXPECT_THAT(compile_for_gpu(write_kernel(code).text, {architecture}), HasSubstr("segment"));
}

TEST_F(KernelText, AFaultComesWithTheCompilersMessage) {
  EXPECT_THAT([] { compile_for_gpu("int f() { return missing_name; }", {90}); },
              testing::ThrowsMessage<Error>(HasSubstr("missing_name")));
}

}  // namespace
}  // namespace costate::detail
