// The XML parts of a zip archive, read by libzip and Expat as a stream, so that no part is ever held whole.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct zip;

namespace costate::detail {

/// An element as it opens. Names have no prefix of a namespace.
struct XmlElement {
  /// Empty if it has none of that name.
  std::string_view attribute(std::string_view wanted) const;

  std::string_view name;
  const char** attributes;
};

class ZippedXml {
 public:
  /// The bytes must outlive it. `limit` bounds what all calls of `read` together may unpack.
  ZippedXml(std::string_view bytes, std::size_t limit);

  bool has(const std::string& part) const;

  using Opens = std::function<void(const XmlElement&)>;
  /// `text` is what stands in the element, if it has no others in it.
  using Closes = std::function<void(std::string_view name, std::string_view text)>;
  /// Throws, naming the cause, if the part is missing, damaged or too large.
  void read(const std::string& part, const Opens& opens, const Closes& closes = {});

 private:
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::size_t limit_, unpacked_ = 0;
};

}  // namespace costate::detail
