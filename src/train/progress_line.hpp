// Shows the progress of training. On a terminal it rewrites one line; elsewhere it adds a line every few
// seconds.
#pragma once

#include <chrono>
#include <iosfwd>
#include <optional>
#include <string>

namespace costate::detail {

class ProgressLine {
 public:
  struct Figures {
    int iteration, failed_solves;
    double loss;
    std::optional<double> validation_loss;
  };

  /// With no stream it only keeps the time.
  explicit ProgressLine(std::ostream* out);

  /// Since it was made.
  double seconds() const;

  /// A stage has been evaluated at the iteration from which it goes on.
  void begin(int iteration);
  void rename(std::string label, int iterations);
  void note(std::string_view text);
  void update(const Figures& figures);
  void end(const Figures& figures);

 private:
  void show(const Figures& figures, const std::string& time, bool ends_line);

  std::ostream* out_;
  bool rewrites_;
  std::chrono::steady_clock::time_point made_ = std::chrono::steady_clock::now();
  std::string label_;
  int first_ = 0, iterations_ = 0;
  // The first evaluation includes compiling, so it says little about the time left.
  double named_at_ = 0, began_at_ = 0, shown_at_ = 0;
};

}  // namespace costate::detail
