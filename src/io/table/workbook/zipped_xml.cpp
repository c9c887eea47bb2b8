#include "src/io/table/workbook/zipped_xml.hpp"

#include <expat.h>
#include <zip.h>

#include <exception>
#include <vector>

#include "src/base/fail.hpp"

namespace costate::detail {
namespace {

/// No workbook comes near these. They keep a damaged one from taking much time or memory.
constexpr std::size_t deepest = 64, longest_element = 1 << 20;

std::string_view without_prefix(std::string_view name) { return name.substr(name.find(':') + 1); }

/// What Expat's callbacks share. Exceptions must not pass through Expat, so they wait here.
struct Parse {
  template <class Body>
  static void guarded(void* self, Body body) {
    Parse& parse = *static_cast<Parse*>(self);
    if (parse.thrown) return;
    try {
      body(parse);
    } catch (...) {
      parse.thrown = std::current_exception();
      XML_StopParser(parse.parser, XML_FALSE);
    }
  }

  static void open(void* self, const char* name, const char** attributes) {
    guarded(self, [&](Parse& parse) {
      if (++parse.depth > deepest) fail("it is damaged: its XML is nested too deeply");
      parse.text.clear();
      parse.since_element = 0;
      parse.opens({without_prefix(name), attributes});
    });
  }

  static void close(void* self, const char* name) {
    guarded(self, [&](Parse& parse) {
      --parse.depth;
      if (parse.closes) parse.closes(without_prefix(name), parse.text);
    });
  }

  static void characters(void* self, const char* text, int size) {
    guarded(self, [&](Parse& parse) { parse.text.append(text, size); });
  }

  static void document_type(void* self, const char* /*name*/, const char* /*system*/, const char* /*id*/,
                            int /*subset*/) {
    guarded(self, [](Parse&) { fail("its XML declares a document type, which no workbook does"); });
  }

  XML_Parser parser;
  const ZippedXml::Opens& opens;
  const ZippedXml::Closes& closes;
  std::string text{};
  std::size_t depth = 0, since_element = 0;
  std::exception_ptr thrown{};
};

zip* open_archive(std::string_view bytes) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> owner(&error, zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return archive;
  zip_source_free(source);
  if (zip_error_code_zip(&error) == ZIP_ER_MEMORY) throw std::bad_alloc();
  fail("it is damaged or cut short; save it again");
}

}  // namespace

std::string_view XmlElement::attribute(std::string_view wanted) const {
  for (const char** pair = attributes; *pair != nullptr; pair += 2)
    if (without_prefix(pair[0]) == wanted) return pair[1];
  return {};
}

ZippedXml::ZippedXml(std::string_view bytes, std::size_t limit)
    : archive_(open_archive(bytes), zip_discard), limit_(limit) {}

bool ZippedXml::has(const std::string& part) const {
  return zip_name_locate(archive_.get(), part.c_str(), ZIP_FL_NOCASE) >= 0;
}

void ZippedXml::read(const std::string& part, const Opens& opens, const Closes& closes) {
  zip_stat_t stated;
  if (zip_stat(archive_.get(), part.c_str(), ZIP_FL_NOCASE, &stated) != 0)
    fail("it is damaged: it lacks its part '{:.100}'", part);
  if (stated.size > limit_ - unpacked_) fail("it unpacks to more than the limit of {} bytes", limit_);
  unpacked_ += stated.size;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive_.get(), stated.index, 0), zip_fclose);
  if (!file) fail("its part '{:.100}' cannot be unpacked: {}", part, zip_strerror(archive_.get()));
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate(nullptr),
                                                                       XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  Parse parse{parser.get(), opens, closes};
  XML_SetUserData(parser.get(), &parse);
  XML_SetElementHandler(parser.get(), Parse::open, Parse::close);
  XML_SetCharacterDataHandler(parser.get(), Parse::characters);
  XML_SetStartDoctypeDeclHandler(parser.get(), Parse::document_type);

  std::vector<char> chunk(1 << 16);
  for (std::size_t total = 0;;) {
    const zip_int64_t count = zip_fread(file.get(), chunk.data(), chunk.size());
    total += count;
    parse.since_element += count;
    if (count < 0 || total > stated.size || parse.since_element > longest_element)
      fail("it is damaged in its part '{:.100}'", part);
    const XML_Status status =
        XML_Parse(parser.get(), chunk.data(), static_cast<int>(count), count == 0 ? 1 : 0);
    if (parse.thrown) std::rethrow_exception(parse.thrown);
    if (status != XML_STATUS_OK)
      fail("it is damaged in its part '{:.100}': {}", part, XML_ErrorString(XML_GetErrorCode(parser.get())));
    if (count == 0) return;
  }
}

}  // namespace costate::detail
