// The `costate` command. docs/reference/command.md describes it.
#include <csignal>
#include <new>

#include "src/cli/commands.hpp"
#include "src/cli/words.hpp"

namespace {

using namespace costate::cli;

void run(const Request& request) {
  switch (request.command) {
    case Command::solve: return run_solve(request);
    case Command::gradient: return run_gradient(request);
    case Command::fit: return run_fit(request);
    case Command::compare: return run_compare(request);
    case Command::devices: return run_devices(request);
  }
}

int end_with(int status, const char* message) {
  say("costate: " + in_terms_of_options(message));
  return status;
}

}  // namespace

int main(int count, char** arguments) try {
  // A file that outgrows its quota is then an error like a full disk, after which drafts are removed.
  std::signal(SIGXFSZ, SIG_IGN);
  if (const std::optional<Request> request = parse_arguments(count, arguments)) run(*request);
  return 0;
} catch (const NumericalFailure& failure) {
  return end_with(1, failure.what());
} catch (const Interrupted& interruption) {
  return end_with(130, interruption.what());
} catch (const std::bad_alloc&) {
  return end_with(2, "there is not enough memory for this input");
} catch (const std::exception& error) {
  return end_with(2, error.what());
}
