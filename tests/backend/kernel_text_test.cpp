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
