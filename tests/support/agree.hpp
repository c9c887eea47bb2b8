#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>
#include <vector>

namespace costate::test {

/// One number or many, however they are held.
struct Values : std::vector<double> {
  // NOLINTBEGIN(google-explicit-constructor)
  Values(double one) : vector{one} {}
  Values(std::initializer_list<double> many) : vector(many) {}
  Values(std::span<const double> many) : vector(many.begin(), many.end()) {}
  Values(std::vector<double> many) : vector(std::move(many)) {}
  // NOLINTEND(google-explicit-constructor)
};

/// No entry differs by more than `tolerance` times the largest expected one. So zero must be exact.
testing::AssertionResult agree(const Values& actual, const Values& expected, double tolerance = 1e-6);

/// The text contains each of the words.
testing::AssertionResult mentions(std::string_view text, std::initializer_list<std::string_view> words);

/// The call throws an Error whose message contains each of the words.
testing::AssertionResult refuses(const std::function<void()>& call,
                                 std::initializer_list<std::string_view> words);

}  // namespace costate::test
