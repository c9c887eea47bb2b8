// Reading the fit.json of an earlier fit.
#pragma once

#include <filesystem>
#include <set>

#include "src/io/study/study.hpp"

namespace costate::cli {

/// Raised when a reader of the former format would misread the new one. New keys do not raise it.
inline constexpr int json_format = 1;

/// `from` is the folder of a fit, or a file with what `fit --json` printed.
std::string fit_path(const std::string& from);
/// Its values. It repeats the fit's warnings on standard error.
detail::FittedValues read_fit(const std::string& from);

/// How fit.json recognises the other results.
std::string digest_of(std::string_view bytes);
/// The files in a folder that are as a fit wrote them.
std::set<std::string> files_of_fit(const std::filesystem::path& folder);

}  // namespace costate::cli
