// How ranks keep in step. Every exchange opens with a meeting, at which each rank says what call it is in and
// whether it has thrown. So a rank that throws, or goes another way, makes all throw instead of leaving them
// to wait. With one rank, all of this is a plain call.
#pragma once

#include <costate/ranks.hpp>
#include <string>
#include <string_view>

namespace costate::detail {

/// Does `work`, which exchanges nothing, and then meets. A rank's exception reaches its own caller as it is,
/// and the others' as an Error with its text. All throw too unless `work` returns the same text on each;
/// `subject` says what that text stands for.
void together(const Ranks& ranks, std::string_view call, std::string_view subject,
              const std::function<std::string()>& work);

/// The same for work that has meetings of its own, and may throw between them.
void throughout(const Ranks& ranks, std::string_view call, const std::function<void()>& work);

/// Replaces each value by its sum over the ranks.
void add_up(const Ranks& ranks, std::string_view call, std::span<double> values);
bool on_any_rank(const Ranks& ranks, std::string_view call, bool holds);
/// The text of the lowest rank that has any.
std::string first_text(const Ranks& ranks, std::string_view call, const std::string& text);

}  // namespace costate::detail
