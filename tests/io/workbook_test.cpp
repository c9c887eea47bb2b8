// Tables in .xlsx workbooks.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>
#include <zip.h>

#include <costate/table.hpp>
#include <map>

#include "src/base/files.hpp"
#include "src/io/table/table.hpp"
#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using Parts = std::map<std::string, std::string>;

std::string zipped(const Parts& parts) {
  const std::string path = fmt::format("{}costate-{}.xlsx", testing::TempDir(), getpid());
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, text] : parts)
    zip_file_add(archive, name.c_str(), zip_source_buffer(archive, text.data(), text.size(), 0), 0);
  zip_close(archive);
  std::string bytes = detail::read_file(path).value();
  std::filesystem::remove(path);
  return bytes;
}

/// A workbook whose one sheet has the header "t, y", and then these rows. Format 1 is a date.
Parts with_rows(const std::string& rows, const std::string& settings = "") {
  const auto relation = [](const char* id, const char* type, const char* target) {
    return fmt::format("<Relationship Id='{}' Type='x/{}' Target='{}'/>", id, type, target);
  };
  return {{"_rels/.rels", "<R>" + relation("a", "officeDocument", "xl/book.xml") + "</R>"},
          {"xl/_rels/book.xml.rels", "<R>" + relation("a", "worksheet", "/xl/one.xml") +
                                         relation("b", "styles", "styles.xml") +
                                         relation("c", "sharedStrings", "texts.xml") + "</R>"},
          {"xl/book.xml", "<workbook>" + settings + "<sheet name='One' r:id='a'/></workbook>"},
          {"xl/styles.xml", "<s><cellXfs><xf numFmtId='0'/><xf numFmtId='14'/></cellXfs></s>"},
          {"xl/texts.xml", "<sst><si><r><t>ti</t></r><r><t>me</t></r><rPh><t>x</t></rPh></si></sst>"},
          {"xl/one.xml",
           "<x:w><x:row><x:c t='s'><x:v>0</x:v></x:c><c t='inlineStr'><is><t>y</t></is></c></x:row>" + rows +
               "</x:w>"}};
}

Table table(const Parts& parts, const TableOptions& options = {}) {
  return Table::parse(zipped(parts), "book", options);
}

// tests/reference/README.md says what these hold.
TEST(Workbook, WhatSpreadsheetProgramsSaveIsRead) {
  for (const std::string writer : {"libreoffice", "openpyxl"}) {
    SCOPED_TRACE(writer);
    const std::string path = "tests/reference/samples-" + writer + ".xlsx";
    const Table read = Table::load(path);
    EXPECT_THAT(read.numbers("Plasma conc"), ElementsAre(1.234, 0.1, testing::IsNan(), 1250.5));
    EXPECT_THAT(read.times("Date", TimeUnit::hour), ElementsAre(0, 1.5, 24, 49));
    EXPECT_THAT(read.times("Elapsed", TimeUnit::minute), ElementsAre(0, 90, 1440, 2940));
    EXPECT_EQ(read.text(1, read.column("Subject")), "#1");
    EXPECT_EQ(read.line(0), 5);
    EXPECT_THAT(read.notes(), Contains(HasSubstr("sheet 'Samples'")));
    EXPECT_THAT(Table::load(path, {.sheet = "Doses"}).numbers("amount"), ElementsAre(100));
    EXPECT_TRUE(refuses([&] { Table::load(path, {.sheet = "Dose"}); }, {"no sheet 'Dose'", "'Doses'"}));
  }
}

TEST(Workbook, AStoredNumberHasNoDecimalMarkToDoubt) {
  const Parts parts = with_rows(
      "<row><c><v>0</v></c><c><v>1.234</v></c></row><row><c><v>1</v></c><c t='str'><v>2,5</v></c></row>");
  for (const char decimal : {'\0', ','})
    EXPECT_THAT(table(parts, {.decimal = decimal}).numbers("y"), ElementsAre(1.234, 2.5));
}

TEST(Workbook, DatesFollowTheWorkbooksCalendar) {
  const std::string row = "<row><c s='1'><v>45352.75</v></c><c><v>1</v></c></row>";
  EXPECT_EQ(table(with_rows(row)).text(0, 0), "2024-03-01 18:00:00");
  EXPECT_EQ(table(with_rows(row, "<workbookPr date1904='true'/>")).text(0, 0), "2028-03-02 18:00:00");
}

TEST(Workbook, AFormulaWithNoResultIsNoZero) {
  const std::string rows =
      "<row><c><v>0</v></c><c><v>1</v></c></row><row><c><v>1</v></c><c><f>B2-1</f><v>0</v></c></row>";
  EXPECT_THAT(table(with_rows(rows)).numbers("y"), ElementsAre(1, 0));
  EXPECT_TRUE(refuses([&] { table(with_rows(rows, "<calcPr fullCalcOnLoad='1'/>")).numbers("y"); },
                      {"line 3", "no result"}));
}

TEST(Workbook, DamageIsRefusedWithItsCause) {
  const auto refused = [](const std::string& rows, std::string_view cause) {
    return refuses([&] { table(with_rows(rows)); }, {"'book'", cause});
  };
  EXPECT_TRUE(refused("<row><c t='s'><v>1</v></c></row>", "does not store"));
  EXPECT_TRUE(refused("<row r='1'/>", "row 1 follows row 1"));
  EXPECT_TRUE(refused("<row r='99999999'/>", "row 99999999"));
  EXPECT_TRUE(refused("<row><c r='B2'/><c r='A2'/></row>", "out of order"));
  EXPECT_TRUE(refused("<row><c r='XFD2'><v>1</v></c></row>", "limit of 10000 columns"));
  EXPECT_TRUE(refused("<row>", "mismatched tag"));
  EXPECT_TRUE(refused("<row r='" + std::string(2 << 20, '1') + "'/>", "damaged"));
  Parts parts = with_rows("");
  parts["xl/texts.xml"] = "<!DOCTYPE a [<!ENTITY b 'c'>]><sst/>";
  EXPECT_TRUE(refuses([&] { table(parts); }, {"document type"}));
  parts.erase("_rels/.rels");
  EXPECT_TRUE(refuses([&] { table(parts); }, {"no .xlsx workbook"}));

  const std::string whole = zipped(with_rows("<row><c><v>0</v></c><c><v>1</v></c></row>"));
  for (std::size_t at = 4; at < whole.size(); ++at) {
    EXPECT_TRUE(refuses([&] { Table::parse(whole.substr(0, at)); }, {"damaged"})) << at;
    std::string spoilt = whole;
    spoilt[at] ^= 0x10;
    try {
      EXPECT_THAT(Table::parse(spoilt).numbers("y"), ElementsAre(1)) << at;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("workbook")) << at;
    }
  }
}

TEST(Workbook, WhatWouldUnpackPastTheLimitsIsRefused) {
  // The archive's directory is its last list of parts, and states each size 22 bytes before the name.
  std::string bytes = zipped(with_rows(""));
  bytes.replace(bytes.rfind("xl/one.xml") - 22, 4, "\0\0\0\x7F", 4);
  EXPECT_TRUE(refuses([&] { Table::parse(bytes); }, {"unpacks to more than the limit"}));

  std::string rows;
  for (int row = 0; row < 5000; ++row) rows += "<row><c t='s'><v>0</v></c></row>";
  Parts parts = with_rows(rows);
  parts["xl/texts.xml"] = "<sst><si><t>" + std::string(32000, 'a') + "</t></si></sst>";
  EXPECT_TRUE(refuses([&] { table(parts); }, {"more than the limit"}));
}

}  // namespace
}  // namespace costate::test
