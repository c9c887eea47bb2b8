// What the functions of the C interface share: their checks, and the wall that no exception passes.
#pragma once

#include <costate/costate.h>

#include <costate/model_file.hpp>
#include <cstring>
#include <map>
#include <span>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"

// NOLINTBEGIN(readability-identifier-naming)
struct costate_model {
  /// A network, called on a symbol that the equations do not use.
  struct Call {
    costate::Expr input, output;
  };

  costate_model(costate::ModelFile read, std::map<std::string, costate::Series> given);

  /// The model to solve, with its networks on the named device unless that is null.
  costate::Model placed(const char* device) const;
  /// The same, if it has the values of all its inputs.
  costate::Model complete(const char* device) const;

  costate::ModelFile file;
  std::map<std::string, costate::Series> inputs;
  costate::Model model;
  std::map<std::string, Call, std::less<>> networks;
  std::vector<costate::Expr> states;
};

struct costate_parameters {
  costate::Model model;
  costate::Parameters values;
};
// NOLINTEND(readability-identifier-naming)

namespace costate::detail {

/// Keeps the text for costate_last_error, and returns `status`.
int report(int status, const char* function, const char* text) noexcept;
/// The same for the exception that is being handled.
int report_exception(const char* function) noexcept;

/// Runs the body of a C function. The body returns nothing, or the text of a numerical failure if there is
/// one.
template <class Body>
int guarded(const char* function, Body body) noexcept {
  const DefaultArithmetic arithmetic;
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
    } else if (const std::string failure = body(); !failure.empty()) {
      return report(COSTATE_FAILED, function, failure.c_str());
    }
    return COSTATE_OK;
  } catch (...) {
    return report_exception(function);
  }
}

template <class T>
T& given(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("'{}' is a null pointer", name);
  return *pointer;
}

inline std::string given_text(const char* text, std::string_view name) { return &given(text, name); }

template <class T>
std::span<T> given_array(T* data, std::size_t size, std::string_view name) {
  if (size >> 48 != 0)
    fail("'{}' has the size {}, which no array has", name, static_cast<std::ptrdiff_t>(size));
  return {size == 0 ? data : &given(data, name), size};
}

/// The same where the size is known.
template <class T>
std::span<T> given_array(T* data, std::size_t size, std::string_view name, std::size_t needed) {
  if (size != needed) fail("'{}' has {} numbers, but {} are needed", name, size, needed);
  return given_array(data, size, name);
}

/// The caller's struct, with zeros in the fields that its release did not have. `first_size` is the size in
/// the first release that had the struct.
template <class T>
T given_struct(const T* pointer, std::string_view name, std::size_t first_size) {
  const std::size_t size = given(pointer, name).struct_size;
  if (size < first_size || size % alignof(T) != 0)
    fail("'{}' has the struct_size {}; start it from its INIT macro", name, size);
  if (size > sizeof(T))
    fail(
        "'{}' has the struct_size {}, but costate {} knows {} bytes: the program was built for a later "
        "release, or did not start it from its INIT macro",
        name, size, costate_version(), sizeof(T));
  T result{};
  std::memcpy(&result, pointer, size);
  return result;
}

/// Runs the body of a `create`, which returns the new object.
template <class Handle, class Body>
int created(const char* function, Handle** handle, Body body) noexcept {
  return guarded(function, [&] {
    given(handle, "the place for the handle") = nullptr;
    *handle = new Handle(body());  // NOLINT(bugprone-unhandled-exception-at-new): `guarded` is the handler.
  });
}

}  // namespace costate::detail
