#include "src/train/distributed/rank_sync.hpp"

#include <algorithm>
#include <exception>
#include <vector>

#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

/// A hash that a double holds exactly.
double mark_of(std::string_view text) {
  return static_cast<double>(std::hash<std::string_view>()(text) >> 12U);
}

std::string message_of(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::exception& error) {
    if (*error.what() != '\0') return error.what();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
  return "an exception with no message was thrown";
}

/// Only the rank that `sends` has the text, and all know its length.
std::string broadcast(const Ranks& ranks, bool sends, const std::string& text, double length) {
  std::vector<double> letters(static_cast<std::size_t>(length));
  if (sends) std::ranges::copy(text, letters.begin());
  ranks.sum(letters);
  std::string result;
  for (const double letter : letters) result += static_cast<char>(letter);
  return result;
}

class Meeting {
 public:
  Meeting(const Ranks& ranks, std::string_view call, std::string_view identity, std::exception_ptr thrown)
      : size_(ranks.size), call_(call), thrown_(std::move(thrown)), said_(topics * size_) {
    const std::string own = thrown_ ? message_of(thrown_) : "";
    said_[of_call * size_ + ranks.rank] = mark_of(call);
    said_[of_identity * size_ + ranks.rank] = mark_of(identity);
    said_[of_message * size_ + ranks.rank] = static_cast<double>(own.size());
    ranks.sum(said_);
    const std::size_t thrower = first_unlike(of_message, 0);
    if (thrower == size_) return;
    message_ = fmt::format(
        "on rank {}: {}", thrower,
        broadcast(ranks, static_cast<int>(thrower) == ranks.rank, own, said_[of_message * size_ + thrower]));
  }

  bool is_at_one_call() const { return dissenter(of_call) == size_; }

  void require_agreement(std::string_view subject) const {
    if (thrown_) std::rethrow_exception(thrown_);
    if (!message_.empty()) throw Error(message_);
    if (!is_at_one_call())
      fail("{}: ranks 0 and {} are in different calls; all must make the same calls, with the same options",
           call_, dissenter(of_call));
    if (dissenter(of_identity) < size_)
      fail("{}: ranks 0 and {} differ in {}", call_, dissenter(of_identity), subject);
  }

 private:
  enum Topic : std::size_t { of_call, of_identity, of_message, topics };

  std::size_t first_unlike(Topic topic, double value) const {
    std::size_t rank = 0;
    while (rank < size_ && said_[topic * size_ + rank] == value) ++rank;
    return rank;
  }
  std::size_t dissenter(Topic topic) const { return first_unlike(topic, said_[topic * size_]); }

  std::size_t size_;
  std::string_view call_;
  std::exception_ptr thrown_;
  std::vector<double> said_;
  std::string message_;
};

std::exception_ptr thrown_by(const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

}  // namespace

void together(const Ranks& ranks, std::string_view call, std::string_view subject,
              const std::function<std::string()>& work) {
  if (ranks.size == 1) {
    work();
    return;
  }
  std::string identity;
  const std::exception_ptr thrown = thrown_by([&] { identity = work(); });
  Meeting(ranks, call, identity, thrown).require_agreement(subject);
}

void throughout(const Ranks& ranks, std::string_view call, const std::function<void()>& work) {
  if (ranks.size == 1) return work();
  Meeting(ranks, call, "", nullptr).require_agreement("");
  const std::exception_ptr thrown = thrown_by(work);
  // Ranks that are still inside the work throw at this meeting, and so come to the next.
  for (const std::string end = fmt::format("the end of {}", call);;) {
    const Meeting meeting(ranks, end, "", thrown);
    if (meeting.is_at_one_call()) return meeting.require_agreement("");
  }
}

void add_up(const Ranks& ranks, std::string_view call, std::span<double> values) {
  if (ranks.size == 1) return;
  Meeting(ranks, call, std::to_string(values.size()), nullptr).require_agreement("the size of the problem");
  ranks.sum(values);
}

bool on_any_rank(const Ranks& ranks, std::string_view call, bool holds) {
  double count = holds ? 1 : 0;
  add_up(ranks, call, {&count, 1});
  return count > 0;
}

std::string first_text(const Ranks& ranks, std::string_view call, const std::string& text) {
  if (ranks.size == 1) return text;
  std::vector<double> lengths(ranks.size);
  lengths[ranks.rank] = static_cast<double>(text.size());
  add_up(ranks, call, lengths);
  const auto first = std::ranges::find_if(lengths, [](double length) { return length > 0; });
  return first == lengths.end() ? "" : broadcast(ranks, first - lengths.begin() == ranks.rank, text, *first);
}

}  // namespace costate::detail
