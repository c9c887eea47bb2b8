// Runs the built program, as a user's script would.
#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "src/base/files.hpp"

namespace costate::test {

namespace fs = std::filesystem;
using Json = nlohmann::json;

inline constexpr const char* decay = "start 0\nparam k = 0.3\nparam y0 = 1\nstate y = y0\ny' = -k*y\n";
inline constexpr const char* network = "net f = mlp(1, 4, 1; tanh)\nstate y = 2\ny' = f(y)\n";

/// A table of `value` at t = 0, step, 2 step and so on.
inline std::string sampled(const std::function<double(double)>& value, int rows = 8, double step = 0.5) {
  std::string text = "t,y\n";
  for (int i = 0; i < rows; ++i) text += fmt::format("{},{}\n", i * step, value(i * step));
  return text;
}

/// Empty if the command is not built.
std::string command_path();

/// Works in a folder of its own, which has decay.model and decay.csv. Those data have k = 0.7 and y0 = 2.
class Command : public testing::Test {
 protected:
  struct Run {
    int status;
    std::string out, errors;
  };

  void SetUp() override {
    if (command_path().empty()) GTEST_SKIP() << "the command is not built";
    fs::create_directories(folder);
    write("decay.model", decay);
    write("decay.csv", sampled([](double t) { return 2 * std::exp(-0.7 * t); }));
  }
  void TearDown() override { fs::remove_all(folder); }

  void write(const std::string& name, const std::string& text) const {
    detail::write_atomically(folder / name, text);
  }
  std::string read(const std::string& name) const {
    return detail::read_file(folder / name).value_or("absent");
  }

  /// Runs a shell's line in which $costate is the program, and $models the folder of ready model files.
  Run shell(const std::string& line) const {
    const int status =  // NOLINTNEXTLINE(bugprone-command-processor)
        std::system(fmt::format("costate='{}' models='{}'; cd '{}' && ({}) >.out 2>.errors", command_path(),
                                fs::absolute("examples/models").string(), folder.string(), line)
                        .c_str());
    return {WEXITSTATUS(status), read(".out"), read(".errors")};
  }
  Run costate(const std::string& arguments) const { return shell("\"$costate\" " + arguments); }

  Json json(const std::string& arguments) const {
    const Run run = costate(arguments + " --json");
    if (run.status != 0) throw std::runtime_error(arguments + " failed:\n" + run.errors);
    return Json::parse(run.out);
  }

  const fs::path folder = fs::temp_directory_path() / fmt::format("costate-command-{}", getpid());
};

}  // namespace costate::test
