// The subcommands of the `costate` program. Each carries out a parsed command line.
#pragma once

#include "src/cli/request.hpp"

namespace costate::cli {

void run_solve(const Request& request);
void run_gradient(const Request& request);
void run_fit(const Request& request);
void run_compare(const Request& request);
void run_devices(const Request& request);

}  // namespace costate::cli
