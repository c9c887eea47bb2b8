#include "src/io/text.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>

#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

/// Nothing if the bytes are not valid in that encoding.
std::optional<std::string> to_utf8(std::string& bytes, const char* encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    if (errno == ENOMEM) throw std::bad_alloc();
    fail("this system cannot convert {}", encoding);
  }
  const std::unique_ptr<void, int (*)(iconv_t)> owner(converter, iconv_close);
  std::string text;
  text.reserve(bytes.size());
  char* in = bytes.data();
  for (std::size_t left = bytes.size(); left > 0;) {
    std::array<char, 1 << 14> chunk;
    char* out = chunk.data();
    std::size_t room = chunk.size();
    if (iconv(converter, &in, &left, &out, &room) == static_cast<std::size_t>(-1) && errno != E2BIG)
      return std::nullopt;
    text.append(chunk.data(), out);
  }
  return text;
}

std::optional<std::string> any_to_utf8(std::string bytes) {
  // Without a mark, UTF-16 shows in the zero half of its first character.
  if (bytes.starts_with("\xFF\xFE") || (bytes.size() > 1 && bytes[1] == 0)) return to_utf8(bytes, "UTF-16LE");
  if (bytes.starts_with("\xFE\xFF") || (bytes.size() > 1 && bytes[0] == 0)) return to_utf8(bytes, "UTF-16BE");
  if (std::ranges::all_of(bytes, [](unsigned char byte) { return byte < 0x80; })) return bytes;
  std::optional<std::string> text = to_utf8(bytes, "UTF-8");
  return text ? std::move(text) : to_utf8(bytes, "WINDOWS-1252");
}

void unify_line_ends(std::string& text) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    // A file that was converted twice has "\r\r\n".
    const std::string_view rest = std::string_view(text).substr(i);
    if (rest.starts_with("\r\n") || rest.starts_with("\r\r\n")) continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

}  // namespace

std::string read_bytes(const std::string& path, std::size_t limit) {
  const auto check_size = [&](std::uintmax_t size) {
    if (size > limit) fail("'{}' is larger than the limit of {} bytes", path, limit);
  };
  std::string bytes;
  std::error_code unknown;
  if (const std::uintmax_t size = std::filesystem::file_size(path, unknown); !unknown) {
    check_size(size);
    bytes.reserve(size);
  }
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::array<char, 1 << 14> chunk;
  while (const std::size_t count = file ? std::fread(chunk.data(), 1, chunk.size(), file.get()) : 0) {
    check_size(bytes.size() + count);
    bytes.append(chunk.data(), count);
  }
  if (!file || std::ferror(file.get()) != 0)
    fail("cannot read '{}': {}", path, std::generic_category().message(errno));
  return bytes;
}

std::string decode_text(std::string bytes, const std::string& source) {
  if (bytes.starts_with("PK\x03\x04"))
    fail("'{}' is a workbook, a document or an archive: save it as plain text", source);
  if (bytes.starts_with("\xD0\xCF\x11\xE0"))
    fail(
        "'{}' is in an old format of Office, or has a password: save it as .xlsx with none, or as plain text",
        source);
  std::optional<std::string> text = any_to_utf8(std::move(bytes));
  if (!text || text->find('\0') != std::string::npos)
    fail("'{}' is not text in UTF-8, UTF-16 or Windows-1252", source);
  while (text->starts_with("\xEF\xBB\xBF")) text->erase(0, 3);
  if (text->ends_with('\x1A')) text->pop_back();  // The end-of-file mark of DOS.
  unify_line_ends(*text);
  return std::move(*text);
}

}  // namespace costate::detail
