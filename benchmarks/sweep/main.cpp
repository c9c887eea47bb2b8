// Times each sensitivity mode as a model grows, and each device as a network grows. See
// docs/guide/choosing.md.
#include <fmt/core.h>
#include <getopt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <costate/error.hpp>
#include <costate/plot.hpp>
#include <filesystem>
#include <fstream>
#include <thread>
#include <utility>

#include "race.hpp"

namespace sweep {
namespace {

/// Gradients at the default tolerances must agree this well. Those through relu converge slowly.
constexpr double agreement = 1e-3, agreement_with_relu = 5e-2;

constexpr std::string_view usage = R"(usage: costate-sweep [OPTION]... [FAMILY]...
Runs the families whose names begin with a FAMILY, or all. Fails if gradients disagree.
  --out FOLDER       writes sweep.csv, and a plot for each family
  --device cpu|cuda  leaves out the other device, and with it the families of widths
  --longest SECONDS  starts no gradient that should take longer (2)
  --jobs N           processes that compile the kernels beforehand (one for each core; 0 for none)
  --cpu-time         measures the time that the process ran, for a busy machine
  --list             lists the families
)";

struct Request {
  Rules rules;
  std::vector<Family> families = sweep::families();
  std::filesystem::path folder;
  int jobs = static_cast<int>(std::thread::hardware_concurrency());
  bool lists = false;
};

double number(std::string_view option, const char* text) {
  char* end = nullptr;
  const double value = std::strtod(text, &end);
  if (end == text || *end != '\0' || !(value >= 0 && value <= 1e4))
    throw cs::Error(fmt::format("{} takes a number from 0 to 10000, not '{}'", option, text));
  return value;
}

Request parse(int count, char** words) {
  const std::array<option, 7> options{{{"out", required_argument, nullptr, 'o'},
                                       {"device", required_argument, nullptr, 'd'},
                                       {"longest", required_argument, nullptr, 's'},
                                       {"jobs", required_argument, nullptr, 'j'},
                                       {"cpu-time", no_argument, nullptr, 'c'},
                                       {"list", no_argument, nullptr, 'l'},
                                       {}}};
  Request request;
  for (int key = 0; (key = getopt_long(count, words, "", options.data(), nullptr)) != -1;) {
    switch (key) {
      case 'o': request.folder = optarg; break;
      case 'd':
        request.rules.cpu = cs::Device::parse(optarg).is_cpu();
        request.rules.gpu = !request.rules.cpu;
        break;
      case 's': request.rules.longest = number("--longest", optarg); break;
      case 'j': request.jobs = static_cast<int>(number("--jobs", optarg)); break;
      case 'c': request.rules.cpu_time = true; break;
      case 'l': request.lists = true; break;
      default: throw cs::Error(std::string(usage));
    }
  }
  if (optind == count) return request;
  const std::vector<Family> all = std::exchange(request.families, {});
  for (const std::string_view prefix : std::span(words + optind, words + count)) {
    const std::size_t before = request.families.size();
    std::ranges::copy_if(all, std::back_inserter(request.families),
                         [&](const Family& family) { return family.name.starts_with(prefix); });
    if (request.families.size() == before)
      throw cs::Error(fmt::format("no family's name begins with '{}'; see --list", prefix));
  }
  return request;
}

Rules with_what_is_present(Rules rules) {
  if (rules.gpu && cs::devices().size() > 1) return rules;
  if (!rules.cpu) throw cs::Error("there is no GPU");
  rules.gpu = false;
  return rules;
}

void compile_share(const Request& request, int job) {
  const Rules rules = with_what_is_present(request.rules);
  int turn = 0;
  for (const Family& family : request.families) {
    std::vector<Entrant> all = entrants(family, rules);
    if (!all.empty()) all.pop_back();  // The automatic one has another's kernels.
    for (const Entrant& entrant : all) {
      for (const int size : family.sizes) {
        try {
          if (turn++ % request.jobs == job) compile(family, size, entrant);
        } catch (const cs::Error&) {  // The race reports it, or knows that the mode does not exist.
        }
      }
    }
  }
}

/// In processes, since each compiles one kernel at a time. CUDA must not have started in this one.
void compile_all(const Request& request) {
  for (int job = 0; job < request.jobs; ++job) {
    if (fork() != 0) continue;
    try {
      compile_share(request, job);
    } catch (const std::exception&) {
      _exit(1);
    }
    _exit(0);
  }
  while (wait(nullptr) > 0) {
  }
}

std::string axis_of(const Family& family) {
  return std::array{"parameters", "states", "observations", "width"}.at(static_cast<int>(family.varies));
}

void plot(const Family& family, const std::vector<Entrant>& entrants, const std::filesystem::path& folder) {
  cs::Plot plot(family.title, axis_of(family), "milliseconds for a gradient");
  const std::vector<double> sizes(family.sizes.begin(), family.sizes.end());
  for (const Entrant& entrant : entrants) {
    std::vector<double> times;
    times.reserve(entrant.results.size());
    for (const Entrant::Result& result : entrant.results) times.push_back(1e3 * result.seconds);
    &entrant == &entrants.back() ? plot.points("automatic", sizes, times)
                                 : plot.line(entrant.name, sizes, times);
  }
  plot.logarithmic().save(folder / (family.name + ".svg"));
}

/// Prints the results as they come, and keeps what is to be said at the end.
struct Findings {
  std::string csv = "family,size,entrant,seconds,difference,ran\n", faults;
  std::array<std::pair<double, std::string>, 2> worst{};  ///< The automatic mode's ratio, and the device's.

  void add(const Family& family, const std::vector<Entrant>& entrants, std::size_t at) {
    const std::string point = fmt::format("{} at {}", family.name, family.sizes[at]);
    fmt::print("{:>12}", family.sizes[at]);
    double difference = 0;
    for (const Entrant& entrant : entrants) {
      const Entrant::Result& result = entrant.results[at];
      const bool ran = !std::isnan(result.seconds);
      fmt::print(" {:>13}", ran ? fmt::format("{:.4g}", 1e3 * result.seconds) : "-");
      csv += fmt::format("{},{},{},{},{}\n", family.name, family.sizes[at], entrant.name,
                         ran ? fmt::format("{:.4g},{:.1e}", result.seconds, result.difference) : ",",
                         result.ran);
      if (!(result.difference <= difference)) difference = result.difference;
    }
    if (!(difference <= (family.name == "relu" ? agreement_with_relu : agreement)))
      faults += fmt::format("{}: the gradients differ by {:.1e}\n", point, difference);
    const Entrant::Result& automatic = entrants.back().results[at];
    const double ratio = automatic.seconds / fastest(entrants, at);
    fmt::print(" {:>6.2f} {:>10.0e}  {}\n", ratio, difference, automatic.ran);
    std::fflush(stdout);
    auto& record = worst.at(family.compares_devices() ? 1 : 0);
    if (ratio > record.first) record = {ratio, point};
  }
};

void run(const Family& family, const Rules& rules, const std::filesystem::path& folder, Findings& findings) {
  std::vector<Entrant> all = entrants(family, rules);
  if (all.empty()) return;
  fmt::print("\n{}: {} (ms)\n{:>12}", family.name, family.title, axis_of(family));
  for (const Entrant& entrant : all) fmt::print(" {:>13}", entrant.name);
  fmt::print(" {:>6} {:>10}  {}\n", "ratio", "difference", "automatic ran");
  try {
    for (std::size_t at = 0; at < family.sizes.size(); ++at) {
      race(family, rules, all);
      findings.add(family, all, at);
    }
    if (!folder.empty()) plot(family, all, folder);
  } catch (const cs::Error& error) {
    findings.faults += fmt::format("{}: {}\n", family.name, error.what());
  }
}

int run(const Request& request) {
  if (request.lists) {
    for (const Family& family : request.families) fmt::print("{:<30} {}\n", family.name, family.title);
    return 0;
  }
  if (!request.folder.empty()) std::filesystem::create_directories(request.folder);
  compile_all(request);
  const Rules rules = with_what_is_present(request.rules);
  for (const cs::DeviceInfo& info : cs::devices()) fmt::print("{}: {}\n", info.device.name(), info.name);

  Findings findings;
  for (const Family& family : request.families) run(family, rules, request.folder, findings);
  for (const bool devices : {false, true}) {
    const auto& [ratio, point] = findings.worst.at(devices ? 1 : 0);
    if (point.empty()) continue;
    fmt::print("\nThe automatic {} took at most {:.2f} times the fastest: {}\n", devices ? "device" : "mode",
               ratio, point);
  }
  if (!request.folder.empty() && !(std::ofstream(request.folder / "sweep.csv") << findings.csv << std::flush))
    throw cs::Error("cannot write sweep.csv in " + request.folder.string());
  fmt::print(stderr, "{}", findings.faults);
  return findings.faults.empty() ? 0 : 1;
}

}  // namespace
}  // namespace sweep

int main(int count, char** words) {
  try {
    return sweep::run(sweep::parse(count, words));
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
