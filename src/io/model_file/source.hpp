// A model file's text: its limits, its tokens, and errors that point into it.
#pragma once

#include <fmt/core.h>

#include <costate/error.hpp>
#include <string>
#include <vector>

namespace costate::detail::modelfile {

/// docs/reference/model-file.md states these.
namespace limits {
constexpr std::size_t bytes = std::size_t{1} << 20, names = 10'000, layers = 100;
constexpr int nesting = 200;
constexpr double array = 1e6;    ///< Entries of one value.
constexpr double entries = 5e7;  ///< Of all values together.
constexpr double weights = 1e7;  ///< Of all networks together.
}  // namespace limits

/// An error that already says where.
class LocatedError : public Error {
 public:
  using Error::Error;
};

/// Places are offsets into `text`.
struct ModelSource {
  std::string name, text;

  std::size_t line(std::size_t at) const;
  /// A stretch of the text, on one line and shortened.
  std::string excerpt(std::size_t begin, std::size_t end) const;

  /// Throws "name:line:column: message", then the line with a mark under the place.
  [[noreturn]] void report(std::size_t at, std::string_view message) const;
  template <class... Args>
  [[noreturn]] void fail(std::size_t at, fmt::format_string<Args...> message, Args&&... args) const {
    report(at, fmt::format(message, std::forward<Args>(args)...));
  }
  /// Gives a place to what the library throws during `action`.
  template <class Action>
  auto locate(std::size_t at, const Action& action) const {
    try {
      return action();
    } catch (const LocatedError&) {
      throw;
    } catch (const Error& error) {
      report(at, error.what());
    }
  }
};

struct Token {
  enum Kind { name, number, text, sign, line_end, file_end };
  Kind kind;
  std::string spelling;  ///< Signs are in ASCII, and text is without its quotes.
  std::size_t begin, end;
  double value = 0;
};

/// Without comments, and without the line ends across which a statement goes on.
std::vector<Token> tokens_of(const ModelSource& source);

/// "; did you mean 'alpha'?", or nothing if no name is near.
std::string suggestion(std::string_view wrong, const std::vector<std::string>& names);

}  // namespace costate::detail::modelfile
