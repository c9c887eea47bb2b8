// What the command line asks for.
#pragma once

#include <costate/version.h>

#include <costate/options.hpp>
#include <costate/table.hpp>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace costate::cli {

enum class Command { solve, gradient, fit, compare, devices };

/// Tables, and how to read them.
struct DataRequest {
  std::vector<std::string> paths;
  TableOptions table;
  std::string time, group;
  std::map<std::string, std::string> columns;
};

struct Request {
  Command command = Command::devices;
  std::vector<std::string> words;  ///< The arguments as they were given.
  std::string model;
  DataRequest data, test;
  bool json = false, check = false, hessian = false;

  std::optional<TimeUnit> time_unit;
  std::string from;
  std::map<std::string, std::vector<double>> set;
  std::map<std::string, std::string> weights, weight_names;
  std::vector<std::string> each, fit;
  bool logarithmic = false;

  /// Without the fields below, whose defaults depend on the problem.
  Options options;
  std::optional<double> rtol;
  Device device = Device::automatic();

  std::vector<double> times;
  std::string out;
  bool overwrite = false;
  int starts = 1;
  std::optional<int> iterations;
};

/// Nothing if help or the version was asked for, and printed. Throws an Error for bad arguments.
std::optional<Request> parse_arguments(int count, char** arguments);

/// Ends the command with status 1. An Error ends it with 2.
struct NumericalFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};
/// Ends it with 130.
struct Interrupted : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace costate::cli
