#include "tests/support/command.hpp"

std::string costate::test::command_path() { return COSTATE_PROGRAM; }
