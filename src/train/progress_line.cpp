#include "src/train/progress_line.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

namespace costate::detail {
namespace {

constexpr const char* clear_line = "\r\x1b[K";

bool is_terminal(const std::ostream* stream) {
  if (stream == &std::cout) return isatty(STDOUT_FILENO) != 0;
  return (stream == &std::cerr || stream == &std::clog) && isatty(STDERR_FILENO) != 0;
}

std::string duration(double seconds) {
  return seconds < 100 ? fmt::format("{:.1f} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

}  // namespace

ProgressLine::ProgressLine(std::ostream* out) : out_(out), rewrites_(is_terminal(out)) {}

double ProgressLine::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - made_).count();
}

void ProgressLine::rename(std::string label, int iterations) {
  label_ = std::move(label);
  iterations_ = iterations;
  named_at_ = seconds();
}

void ProgressLine::begin(int iteration) {
  first_ = iteration;
  began_at_ = seconds();
}

void ProgressLine::note(std::string_view text) {
  if (out_ != nullptr)
    *out_ << fmt::format("{}{}: {}\n", rewrites_ ? clear_line : "", label_, text) << std::flush;
}

void ProgressLine::update(const Figures& figures) {
  const int done = figures.iteration - first_;
  if (out_ == nullptr || done == 0 || (done > 1 && seconds() - shown_at_ < (rewrites_ ? 0.1 : 5))) return;
  show(figures, duration((seconds() - began_at_) / done * (iterations_ - figures.iteration)) + " left",
       !rewrites_);
}

void ProgressLine::end(const Figures& figures) {
  if (out_ != nullptr && iterations_ > 0) show(figures, "in " + duration(seconds() - named_at_), true);
}

void ProgressLine::show(const Figures& figures, const std::string& time, bool ends_line) {
  shown_at_ = seconds();
  const auto& [iteration, failed_solves, loss, validation_loss] = figures;
  *out_ << fmt::format("{}{} {}/{}  loss {:.6g}{}  {}{}{}", rewrites_ ? clear_line : "", label_, iteration,
                       iterations_, loss,
                       validation_loss ? fmt::format("  validation {:.6g}", *validation_loss) : "", time,
                       failed_solves > 0 ? fmt::format("  (failed solves: {})", failed_solves) : "",
                       ends_line ? "\n" : "")
        << std::flush;
}

}  // namespace costate::detail
