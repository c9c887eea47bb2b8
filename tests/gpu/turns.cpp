// Processes that use a GPU at once get slices of its time, and each round trip waits for the others' slices.
// If COSTATE_GPU_TURNS names a file, they take turns by locking it: for one test, less the time that it
// spends compiling.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <nvrtc.h>
#include <sys/file.h>

#include <cerrno>
#include <costate/costate.hpp>
#include <cstdlib>

namespace costate::test {
namespace {

int lock_file = -1;

void set_lock(int state) {
  const int error = errno;
  while (lock_file >= 0 && flock(lock_file, state) < 0 && errno == EINTR) {
  }
  errno = error;
}

class Turns : public testing::EmptyTestEventListener {
  void OnTestProgramStart(const testing::UnitTest& /*tests*/) override {
    const char* path = std::getenv("COSTATE_GPU_TURNS");
    if (path == nullptr) return;
    lock_file = open(path, O_CREAT | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (lock_file < 0) throw Error(std::string("cannot open ") + path);
    unsetenv("COSTATE_GPU_TURNS");  // A test's child must not wait for its parent.
    // CUDA takes seconds to start, which need no turn.
    if (devices().size() > 1) Buffer(1, Precision::f64, Device::cuda()).values();
  }
  void OnTestStart(const testing::TestInfo& /*test*/) override { set_lock(LOCK_EX); }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { set_lock(LOCK_UN); }
};

const bool registered = (testing::UnitTest::GetInstance()->listeners().Append(new Turns), true);

template <class Call>
auto out_of_turn(Call call) {
  set_lock(LOCK_UN);
  const auto result = call();
  set_lock(LOCK_EX);
  return result;
}

}  // namespace
}  // namespace costate::test

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
void* __real_dlsym(void* library, const char* name);
pid_t __real_waitpid(pid_t child, int* status, int options);

void* __wrap_dlsym(void* library, const char* name) {
  void* found = __real_dlsym(library, name);
  if (std::string_view(name) != "nvrtcCompileProgram") return found;
  static const auto compile = reinterpret_cast<decltype(&nvrtcCompileProgram)>(found);
  return reinterpret_cast<void*>(+[](nvrtcProgram program, int count, const char* const* options) {
    return costate::test::out_of_turn([&] { return compile(program, count, options); });
  });
}

pid_t __wrap_waitpid(pid_t child, int* status, int options) {
  return costate::test::out_of_turn([&] { return __real_waitpid(child, status, options); });
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
