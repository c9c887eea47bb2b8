#include "src/train/interrupt.hpp"

#include <array>
#include <atomic>
#include <csignal>

#include "src/base/guest.hpp"

namespace costate::detail {
namespace {

constexpr std::array signals{SIGINT, SIGTERM};

int watches = 0;
std::array<struct sigaction, signals.size()> former;
std::atomic<bool> noted = false;

void restore() {
  for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &former[i], nullptr);
}

void note(int /*signal*/) {
  noted = true;
  restore();
}

}  // namespace

InterruptWatch::InterruptWatch() {
  const std::lock_guard lock(process_mutex<InterruptWatch>());
  if (watches++ > 0) return;
  noted = false;
  struct sigaction action {};
  action.sa_handler = note;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], nullptr, &former[i]);
  for (const int signal : signals) sigaction(signal, &action, nullptr);
}

InterruptWatch::~InterruptWatch() {
  const std::lock_guard lock(process_mutex<InterruptWatch>());
  if (--watches == 0) restore();
}

bool InterruptWatch::interrupted() { return noted; }

}  // namespace costate::detail
