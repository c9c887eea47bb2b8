#include "tests/support/agree.hpp"

#include <algorithm>
#include <cmath>
#include <costate/error.hpp>

namespace costate::test {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

AssertionResult agree(const Values& actual, const Values& expected, double tolerance) {
  if (actual.size() != expected.size())
    return AssertionFailure() << "there are " << actual.size() << " entries, not " << expected.size();
  double largest = 0;
  for (const double entry : expected) largest = std::max(largest, std::abs(entry));
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (std::abs(actual[i] - expected[i]) <= tolerance * largest) continue;
    return AssertionFailure() << "entry " << i << " is " << actual[i] << ", not " << expected[i] << " within "
                              << tolerance * largest;
  }
  return AssertionSuccess();
}

AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (text.find(word) == std::string_view::npos)
      return AssertionFailure() << '"' << word << "\" is not in \"" << text << '"';
  }
  return AssertionSuccess();
}

AssertionResult refuses(const std::function<void()>& call, std::initializer_list<std::string_view> words) {
  try {
    call();
  } catch (const Error& error) {
    return mentions(error.what(), words);
  }
  return AssertionFailure() << "nothing was thrown";
}

}  // namespace costate::test
