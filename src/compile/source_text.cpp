#include "src/compile/source_text.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

void expand(std::string_view source, std::set<std::string_view>& seen, std::string& out) {
  constexpr std::string_view directive = "#include \"";
  while (!source.empty()) {
    const std::string_view line = source.substr(0, std::min(source.find('\n'), source.size() - 1) + 1);
    source.remove_prefix(line.size());
    if (!line.starts_with(directive)) {
      if (!line.starts_with("#pragma once")) out += line;
      continue;
    }
    const std::string_view path =
        line.substr(directive.size(), line.find('"', directive.size()) - directive.size());
    const auto header = std::ranges::find(embedded_headers(), path, &EmbeddedHeader::path);
    if (header == embedded_headers().end()) fail("a kernel includes {}, which is not embedded", path);
    if (seen.insert(path).second) expand(header->text, seen, out);
  }
}

}  // namespace

std::string expand_includes(std::string_view source) {
  std::set<std::string_view> seen;
  std::string out;
  expand(source, seen, out);
  return out;
}

std::string number_text(double number) {
  if (std::isnan(number)) return "COSTATE_NAN";
  if (std::isinf(number)) return number > 0 ? "COSTATE_INFINITY" : "-COSTATE_INFINITY";
  return fmt::format("{:a}", number);
}

}  // namespace costate::detail
