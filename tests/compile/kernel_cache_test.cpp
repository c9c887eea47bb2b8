// Whatever befalls the cache or the module with LLVM, results are right. A process keeps the kernels it has
// loaded, so these tests run CompiledModel in new processes.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sys/stat.h>
#include <cmath>
#include <costate/costate.hpp>
#include <cstdlib>
#include <map>

#include "src/base/files.hpp"
#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* odd_name = "x\"); system(\"";
/// Set for a process that should find no LLVM.
constexpr const char* expect_interpreter = "COSTATE_TEST_EXPECT_INTERPRETER";

TEST(CompiledModel, SolvesWhateverItsNames) {
  Model model;
  const Expr u = model.state(odd_name, 2.0);
  model.derivative(u, -model.parameter("quaint_rate", 0.5) * u);
  const Solution solution = solve(model, {1}, {.rtol = 1e-9, .ensemble = {.devices = {Device::cpu()}}});
  EXPECT_TRUE(agree(solution.of(u), 2 * std::exp(-0.5)));
  if (std::getenv(expect_interpreter) == nullptr) {
    EXPECT_EQ(solution.choices().backend, Backend::kernel) << solution.choices().note;
  } else {
    EXPECT_EQ(solution.choices().backend, Backend::interpreter);
    EXPECT_TRUE(mentions(solution.choices().note, {"interpreted", "libcostate-llvm.so"}));
  }
}

/// An empty cache, and no program on the PATH.
class KernelCache : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "costate-cache-test-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    folder = pattern;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string text = *entry;
      if (!text.starts_with("GTEST_"))
        variables[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
    }
    variables["COSTATE_CACHE_DIR"] = folder / "cache";
    variables["PATH"] = folder;
  }

  void TearDown() override { fs::remove_all(folder); }

  /// Compiling an entry again replaces its file with a new one.
  std::map<fs::path, ino_t> files() const {
    std::map<fs::path, ino_t> found;
    for (const fs::path& path : entries()) {
      if (struct stat status{}; stat(path.c_str(), &status) == 0) found[path] = status.st_ino;
    }
    return found;
  }

  std::vector<fs::path> entries() const {
    std::error_code absent;
    return {fs::directory_iterator(folder / "cache", absent), {}};
  }

  /// Starts so many processes at once, and tells whether all of them passed.
  bool passes(int processes = 1) const {
    std::vector<std::string> texts;
    texts.reserve(variables.size());
    std::vector<char*> environment;
    environment.reserve(variables.size() + 1);
    for (const auto& [name, value] : variables)
      environment.push_back(texts.emplace_back(name).append("=").append(value).data());
    environment.push_back(nullptr);
    std::string program = fs::read_symlink("/proc/self/exe"), filter = "--gtest_filter=CompiledModel.*",
                brief = "--gtest_brief=1";
    char* arguments[] = {program.data(), filter.data(), brief.data(), nullptr};

    std::vector<pid_t> children;
    for (int i = 0; i < processes; ++i) {
      if (pid_t child = 0;
          posix_spawn(&child, arguments[0], nullptr, nullptr, arguments, environment.data()) == 0)
        children.push_back(child);
    }
    int passed = 0;
    for (const pid_t child : children) {
      if (int status = 0; waitpid(child, &status, 0) == child && status == 0) ++passed;
    }
    return passed == processes;
  }

  fs::path folder;
  std::map<std::string, std::string> variables;
};

TEST_F(KernelCache, WarmOneSparesTheCompilerAndHoldsNoNames) {
  ASSERT_TRUE(passes());
  const auto before = files();
  ASSERT_FALSE(before.empty());
  EXPECT_TRUE(passes());
  EXPECT_EQ(files(), before);

  for (const fs::path& path : entries()) {
    const std::string entry = detail::read_file(path).value_or("");
    EXPECT_TRUE(mentions(entry, {"define internal void"})) << "the entry should hold the source";
    for (const char* name : {"system(", "quaint_rate"})
      EXPECT_EQ(entry.find(name), std::string::npos) << name;
  }
}

TEST_F(KernelCache, DamagedEntryIsCompiledAgainAndMended) {
  ASSERT_TRUE(passes());
  const fs::path path = entries().at(0);
  const std::string whole = detail::read_file(path).value_or("");
  std::string flipped = whole;
  flipped.at(whole.size() - 100) ^= 1;
  for (const std::string& damaged : {whole.substr(0, whole.size() - 1000), flipped, std::string()}) {
    detail::write_atomically(path, damaged);
    EXPECT_TRUE(passes());
    EXPECT_EQ(detail::read_file(path), whole);
  }
}

TEST_F(KernelCache, PastItsLimitTheEntriesThatWereUsedLongestAgoGo) {
  fs::create_directory(folder / "cache");
  fs::permissions(folder / "cache", fs::perms::owner_all);
  const auto add = [&](const char* name, int hours_ago) {
    fs::path path = folder / "cache" / name;
    detail::write_atomically(path, std::string(1 << 20, 'x'));
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::hours(hours_ago));
    return path;
  };
  const fs::path foreign = add("notes.txt", 9), old = add("0000000000000001.kernel", 2),
                 recent = add("0000000000000002.kernel", 1);
  variables["COSTATE_CACHE_MIB"] = "2";
  ASSERT_TRUE(passes());
  EXPECT_TRUE(fs::exists(foreign) && fs::exists(recent) && !fs::exists(old));
}

TEST_F(KernelCache, UnwritableFolderStillGivesAKernel) {
  detail::write_atomically(folder / "file", "");
  variables["COSTATE_CACHE_DIR"] = folder / "file" / "cache";
  EXPECT_TRUE(passes());
}

TEST_F(KernelCache, AModuleThatIsAbsentOrBrokenLeavesTheInterpreterAndNoEntry) {
  variables[expect_interpreter] = "1";
  variables["COSTATE_LLVM_MODULE"] = folder / "module.so";
  EXPECT_TRUE(passes());
  detail::write_atomically(folder / "module.so", "not a library");
  EXPECT_TRUE(passes());
  EXPECT_TRUE(entries().empty());
}

TEST_F(KernelCache, EightProcessesAtOnceLeaveSoundEntries) {
  EXPECT_TRUE(passes(8));
  const auto before = files();
  for (const fs::path& path : entries()) EXPECT_EQ(path.extension(), ".kernel");
  EXPECT_TRUE(passes());
  EXPECT_EQ(files(), before);
}

}  // namespace
}  // namespace costate::test
