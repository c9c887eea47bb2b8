// A short text can ask for a huge graph, as a derivative of derivatives or attention over a long sequence
// does. A reader of files bounds that with a SizeLimit, which refuses the work before the memory is taken.
#pragma once

#include <string>
#include <utility>

#include "src/base/fail.hpp"

namespace costate::detail {

/// While it lives, all that its thread records has at most so many entries together.
class SizeLimit {
 public:
  /// `message` is that of the Error beyond the limit.
  SizeLimit(double entries, std::string message)
      : left_(entries), message_(std::move(message)), outer_(std::exchange(current, this)) {}
  SizeLimit(const SizeLimit&) = delete;
  SizeLimit& operator=(const SizeLimit&) = delete;
  ~SizeLimit() { current = outer_; }

  double left() const { return left_; }

  /// Throws unless an array of this size would fit.
  static void check(double entries) {
    if (current != nullptr && entries > current->left_) throw Error(current->message_);
  }
  static void spend(double entries) {
    check(entries);
    if (current != nullptr) current->left_ -= entries;
  }

 private:
  static inline thread_local SizeLimit* current = nullptr;

  double left_;
  std::string message_;
  SizeLimit* outer_;
};

}  // namespace costate::detail
