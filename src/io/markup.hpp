// Escapes text for the SVG plots and the HTML report.
#pragma once

#include <string>
#include <string_view>

namespace costate::detail {

/// Text for the inside of an SVG or HTML element. Control characters but line ends become blanks.
inline std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool is_control = static_cast<unsigned char>(letter) < ' ' && letter != '\n';
    result += letter == '<'   ? "&lt;"
              : letter == '>' ? "&gt;"
              : letter == '&' ? "&amp;"
                              : std::string(1, is_control ? ' ' : letter);
  }
  return result;
}

}  // namespace costate::detail
