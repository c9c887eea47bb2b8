// Keeps the table of combinations in docs/reference/methods.md true.
#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

using Row = std::map<std::string, std::string>;  // By the title of each column.

const std::map<std::string, Sensitivity> mode_columns{{"Forward", Sensitivity::forward},
                                                      {"Interpolating", Sensitivity::interpolating},
                                                      {"Discrete", Sensitivity::discrete}};
const std::string kernel_column = "Ensemble kernel", matrix_column = "Batch as one matrix";

std::vector<std::string> cells_of(const std::string& line) {
  std::vector<std::string> cells;
  std::istringstream text(line.substr(1));
  for (std::string cell; std::getline(text, cell, '|');) {
    cell.erase(0, cell.find_first_not_of(" `"));
    cells.push_back(cell.substr(0, cell.find_last_not_of(" `") + 1));
  }
  return cells;
}

/// The rows, by the name of their enumerator.
std::map<std::string, Row> read_table() {
  std::ifstream page("docs/reference/methods.md");
  std::string line;
  while (std::getline(page, line) && !line.starts_with("| Method | Forward |")) continue;
  if (!page)
    throw std::runtime_error("docs/reference/methods.md has no table that starts with Method and Forward");
  const std::vector<std::string> titles = cells_of(line);
  std::getline(page, line);
  std::map<std::string, Row> table;
  while (std::getline(page, line) && line.starts_with('|')) {
    const std::vector<std::string> cells = cells_of(line);
    for (std::size_t i = 1; i < titles.size(); ++i) table[cells[0]][titles[i]] = cells.at(i);
  }
  return table;
}

std::string enumerator(Method method) {
  return method == Method::automatic ? "automatic" : std::string(name(method));
}

std::vector<Method> all_methods() {
  std::vector<Method> methods = Settings().methods;
  methods.insert(methods.begin(), Method::automatic);
  return methods;
}

/// u' = net(u) = w u + c from u = 2, with w = -0.5 and c = 0. The loss is u(1).
struct Trial {
  /// What the column is about, with whatever else the method cannot do without.
  Trial(Method method, const Row& row, const std::string& column, Sensitivity sensitivity) {
    options.method = method;
    options.sensitivity = mode_columns.contains(column) ? mode_columns.at(column) : sensitivity;
    const bool fixed =
        column == "Fixed steps" || (column != "Adaptive steps" && row.at("Adaptive steps") == "no");
    options.fixed_step = fixed ? 0.01 : 0;
    if (column == "Network on a GPU" || column == matrix_column) device = Device::cuda();
    const Network net = model.network("net", mlp({1, 1}), device);
    model.derivative(u, net(u));
    if (column == "Events") {
      // Halving u as it falls through 1.5 halves all that follows, but for the part that c adds.
      model.when(falls(u, 1.5), {{u, u / 2}});
      const double at = 2 * std::log(4.0 / 3), after = std::exp((at - 1) / 2);
      const double at_by_c = 2 * (1 - 0.75) / 0.75;
      expected = {a, a, 0.375 * after * at_by_c + 2 * (1 - after)};
    } else if (column == kernel_column) {
      options.ensemble.devices = {Device::cpu()};
    } else if (!fixed && device.is_cpu() && column != "Adaptive steps" && !mode_columns.contains(column)) {
      throw std::runtime_error("no test knows the column " + column);
    }
  }

  Objective prepare(std::size_t members = 1) const {
    return {model, Batch(members, {1}), u / static_cast<double>(members), options};
  }

  /// Returns how many times something crossed to a GPU.
  std::size_t expect_gradient(std::size_t members = 1) const {
    Objective objective = prepare(members);
    const Parameters parameters = model.parameters().set(std::vector{-0.5, 0.0});
    const TransferCounts before = transfer_counts();
    const Evaluation result = objective.evaluate(parameters);
    const std::size_t crossings = (transfer_counts() - before).to_gpu.calls;
    const std::vector<double> gradient = result.by_parameters().values();
    EXPECT_TRUE(agree({result.loss(), gradient[0], gradient[1]}, expected));
    EXPECT_EQ(result.choices().sensitivity, options.sensitivity);
    EXPECT_EQ(result.choices().devices.back(), device);
    EXPECT_EQ(result.choices().backend == Backend::kernel, !options.ensemble.devices.empty());
    if (options.fixed_step > 0 && result.stats().events == 0) {
      EXPECT_EQ(result.outcome().stats.steps, 100);
    }
    return crossings;
  }

  const double a = std::exp(-0.5);
  std::vector<double> expected{2 * a, 2 * a, 2 * (1 - a)};  ///< The loss, and its slopes by w and c.
  Model model;
  Expr u = model.state("u", 2.0);
  Device device;
  Options options{.rtol = 1e-9, .atol = 1e-11, .compile = false};
};

class SupportTable : public testing::TestWithParam<Method> {
 protected:
  void check(const std::string& column) const {
    const std::string& cell = row.at(column);
    for (const auto& [title, mode] : mode_columns) {
      if (mode_columns.contains(column) ? title != column : row.at(title) != "yes") continue;
      SCOPED_TRACE(testing::Message() << column << " is '" << cell << "'; the mode is " << title);
      const Trial trial(GetParam(), row, column, mode);
      if (column == kernel_column && mode == Sensitivity::interpolating) {
        EXPECT_TRUE(refuses([&] { trial.prepare(); }, {"no interpolating adjoint", "discrete"}));
      } else if (cell == "no") {
        expect_refusal(trial, column);
      } else if (column == matrix_column) {
        const bool together = trial.expect_gradient(8) < 2 * trial.expect_gradient(1);
        EXPECT_EQ(cell, together ? "yes" : "in turn");
      } else {
        EXPECT_EQ(cell, "yes");
        trial.expect_gradient();
      }
    }
  }

  /// The advice must name a method that has the column.
  void expect_refusal(const Trial& trial, const std::string& column) const {
    try {
      trial.prepare();
      ADD_FAILURE() << "it was not refused";
    } catch (const Error& error) {
      const std::string message = error.what();
      const auto serves = [&](const auto& other) {
        return other.second.at(column) == "yes" &&
               message.find(other.first, message.find("use ")) != std::string::npos;
      };
      EXPECT_TRUE(std::ranges::any_of(table, serves)) << message;
    }
  }

  const SimulatedGpus gpus{1};
  const std::map<std::string, Row> table = read_table();
  const Row row = table.at(enumerator(GetParam()));
};
using KernelSupportTable = SupportTable;

std::string label(const testing::TestParamInfo<Method>& info) { return enumerator(info.param); }
INSTANTIATE_TEST_SUITE_P(Each, SupportTable, testing::ValuesIn(all_methods()), label);
INSTANTIATE_TEST_SUITE_P(Kernel, KernelSupportTable, testing::ValuesIn(all_methods()), label);

TEST_P(SupportTable, EveryCellIsTrue) {
  EXPECT_EQ(table.size(), all_methods().size());
  for (const auto& [column, cell] : row) {
    if (column != kernel_column) check(column);
  }
}

TEST_P(KernelSupportTable, CellIsTrue) { check(kernel_column); }

}  // namespace
}  // namespace costate::test
