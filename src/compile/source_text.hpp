// Text for compilers that run when a model is prepared. Nothing that a user wrote goes into it, only numbers.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace costate::detail {

struct EmbeddedHeader {
  std::string_view path, text;
};

/// The headers that kernels are written in, as they were when the library was built.
std::span<const EmbeddedHeader> embedded_headers();

/// `source` with each `#include "..."` replaced by that embedded header, once.
std::string expand_includes(std::string_view source);

/// An expression of type double that gives exactly this number.
std::string number_text(double number);

}  // namespace costate::detail
