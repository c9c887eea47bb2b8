#include <gmock/gmock.h>

#include <cmath>
#include <costate/error.hpp>

#include "src/io/table/table.hpp"

namespace costate::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;

Table table(const std::string& text, const TableOptions& options = {}) {
  return Table::parse(text, "data", options);
}

std::string refusal(const std::string& text, std::string_view column = "y") {
  try {
    table(text).numbers(column);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

std::string utf16(std::string_view ascii, bool little) {
  std::string bytes;
  for (const char letter : ascii) bytes += little ? std::string{letter, 0} : std::string{0, letter};
  return bytes;
}

TEST(Table, EveryFormOfOneTableGivesItsNumbers) {
  const std::string plain = "time,y\n0,1.5\n2,-1250.25\n";
  const std::vector<std::string> forms{
      plain,
      "time;y\n0;1,5\n2;-1250,25",
      "time;y\n0;1,5\n2;-1.250,25",
      "time;y\n0;1,5\n2;\u22121\u00A0250,25",
      "time,y\n0,\"1,5\"\n2,\"-1250,25\"",
      "time,y\n0,1.5\n2,\"-1,250.25\"",
      "time\ty\r\n0\t1.5\r\n2\t-1250.25\r\n",
      "time|y\r0|+1.5\r2|-1.25025e3\r",
      "time,\ty\r\r\n0,\t1.5\r\r\n2,\t-1.25025D+03\r\r\n",
      "  time (h)   y [mg]\n  0 \t 1,5\n  2   -1250,25  \n",
      "# time y\n0 1.5\n2 -1250.25\n",
      "#time,y\n0,1.5\n2,-1250.25\n",
      "\"time\" \"y\"\n\"1\" 0 1.5\n\"2\" 2 -1250.25\n",
      ",time,y\n0,0,1.5\n1,2,-1250.25\n",
      "&nbsp;,time,y\n0,0,1.5\n1,2,-1250.25\n",
      "\"Time\", \"y\",\n\"0\", \"1.5\",\n\n,,\n2, -1250.25,\n,,\n\n",
      "sep=;\ntime;y\n0;1.5\n2;-1250.25",
      ("Run 7, by day,\n,\nOperator,Bo\nTemperature,25\n\ntime,y\n0,1.5\n# a "
       "\"pause\n2,-1250.25\nTotal,-1248.75"),
      "A long title of many words\ntime y\n0 1.5\n2 -1250.25",
      "Details,Values\ntime,y\n0,1.5\n2,-1250.25",
      "time,y\nh,mg/L\n0,1.5\n2,-1250.25",
      "time,y\n-,-\n0,1.5\n2,-1250.25",
      "TOA5,station\ntime,y\nTS,degC\n,Avg\n0,1.5\n2,-1250.25",
      "time\ty\n1\t0\t1.5\n2\t2\t-1250.25",
      "note,time,y,\n\"a; b,\n\"\"c\"\"\",0,1.5,checked\n5\" wide,2,-1250.25,",
      "\"time\n(h)\",\"y\r\nmg/L\"\n0,1.5\n2,-1250.25",
      "time,y,note\n0,1.5,\"a; b\"\n2,-1250.25,\"1;2;3\"",
      "time,y,note\n0,1.5,a; b\n2,-1250.25,c; d",
      "time,note,y\n0,\",1.5\n2,\",-1250.25",
      "time,y\n0,1.5\ntime,y\n2,-1250.25",
      "time,y\n0,0.1500E+001\n2,-1250.25\n\nSource: our own",
      "time,y\n0,1.5\n#1,7\n2,-1250.25\nMean,-624\nSD,885",
      "\xEF\xBB\xBF" + plain,
      "\xFF\xFE" + utf16(plain, true),
      "\xFE\xFF" + utf16(plain, false),
      utf16(plain, true)};
  for (const std::string& form : forms) {
    SCOPED_TRACE(form);
    ASSERT_EQ(refusal(form), "accepted");
    EXPECT_THAT(table(form).numbers("time"), ElementsAre(0, 2));
    EXPECT_THAT(table(form).numbers("y"), ElementsAre(1.5, -1250.25));
  }
}

TEST(Table, CellsKnowTheirTextAndLine) {
  const Table read = table("Title\nid,Conc (\xB5g/L),T\n,,[K]\n\"a\n\"\"b\"\"\",1,2\n\n#N/A,BLQ\n");
  ASSERT_EQ(read.rows(), 2);
  EXPECT_EQ(read.heading(1).name, "Conc");
  EXPECT_EQ(read.heading(1).unit, "\u00B5g/L");
  EXPECT_EQ(read.heading(2).unit, "K");
  EXPECT_EQ(read.text(0, 0), "a\n\"b\"");
  EXPECT_EQ(detail::where_in(read, 1, 2), "data, line 7, column 'T'");
  EXPECT_TRUE(read.is_missing(1, 0) && read.is_missing(1, 2) && std::isfinite(read.number(0, 1)));
  EXPECT_FALSE(read.is_missing(1, 1));
  EXPECT_THROW(read.number(1, 1), Error);
  EXPECT_EQ(read.find("conc"), 1);
  EXPECT_EQ(read.find("t"), std::nullopt);
  EXPECT_THAT(read.notes(), ElementsAre(HasSubstr("line 1: left out"), HasSubstr("line 3: read as units"),
                                        HasSubstr("line 7: fewer cells"), HasSubstr("line 4: a cell in")));
  EXPECT_THROW(read.text(2, 0), Error);
}

TEST(Table, MissingValuesHaveManySpellings) {
  for (const std::string spelling : {"", "NA", "n/a", "NaN", "#N/A", ".", "-", "null", "\"\""})
    EXPECT_THAT(table("t,y\n0," + spelling + "\n1,2").numbers("y"), ElementsAre(IsNan(), 2)) << spelling;
}

TEST(Table, ThreeDigitsAfterAMarkNeedEvidence) {
  EXPECT_THAT(table("t,y\n0,1.234").numbers("y"), ElementsAre(1.234));
  EXPECT_THAT(table("t;y\n0,5;1,234").numbers("y"), ElementsAre(1.234));
  EXPECT_THAT(table("t;y\n0;1.234\n1;2,5").numbers("y"), ElementsAre(1234, 2.5));
  EXPECT_THAT(table("t;y\n0;1,234", {.decimal = '.'}).numbers("y"), ElementsAre(1234));
  for (const char* text : {"t;y\n0;1,234", "t;y\n0;1.234", "t;y\n0,5;1.234", "t,y\n0,\"1,234\""})
    EXPECT_THAT(refusal(text), HasSubstr("line 2, column 'y': '1")) << text;
}

TEST(Table, FortranLeavesOutTheEOfALongExponent) {
  EXPECT_THAT(table("t y\n0 0.1000-100\n1 -.2500+101\n").numbers("y"), ElementsAre(1e-101, -2.5e100));
  EXPECT_THAT(refusal("t,y\n0,1\n1,0.5-100\n2,1"), HasSubstr("not a number"));
}

TEST(Table, JoinedFilesRepeatTheirTitles) {
  const std::string opening = "TABLE NO.  1\n ID TIME DV\n";
  EXPECT_THAT(table(opening + "1 0 1\n1 2 2\n" + opening + "2 0 3\n2 2 4\n2 4 5\n2 6 6").numbers("DV"),
              ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Table, AWrappedHeadingIsOneLine) {
  const Table read = table("t,\"Plasma \n conc\n(mg/L)\"\n0,1");
  EXPECT_EQ(read.find("Plasma conc"), 1);
  EXPECT_EQ(read.heading(1).unit, "mg/L");
}

TEST(Table, ARowIsASummaryOnlyIfItsNumbersAre) {
  const std::string rows = "id,t,y\nA,1,1.25\nA,2,2.5\nB,1,1.75\nB,2,4.5\n";
  for (const char* summary : {"Total,,10", "Total,6,10.00", "Mean,1.5,2.50\nSD,0.58,1.43",
                              "N,4,4\nAverage:,,2.5\nSEM,,0.7", "Mean,1,1.5\nMean,2,3.5\nSD,1,0.35\nSD,2,1.4",
                              "Min,1,1.25\nMax,2,4.5", "Geomean,,2.23", ",,10", ",Mean,2.5"})
    EXPECT_THAT(table(rows + summary).numbers("y"), ElementsAre(1.25, 2.5, 1.75, 4.5)) << summary;
  for (const char* data : {"Total,1,3", "Total,6,0.5", "SD,1,3", "Max,2,4.5", "N,4,4"})
    EXPECT_EQ(table(rows + data).rows(), 5) << data;
  for (const char* group : {"Total,1,3\nTotal,2,7", "Average,1,1.5\nAverage,2,3"})
    EXPECT_EQ(table(rows + group).rows(), 6) << group;
  EXPECT_THAT(table("id,t,y\nA,1,1\nA,2,2\nMean,1.5,1.5\nB,1,3\nB,2,5\nMean,1.5,4").numbers("y"),
              ElementsAre(1, 2, 3, 5));
  EXPECT_THAT(
      table("id,t,y\na,1,1\na,2,2\na Total,3,3\nb,1,4\nb,2,8\nb Total,3,12\nGrand Total,6,15").numbers("y"),
      ElementsAre(1, 2, 4, 8));
  EXPECT_THAT(refusal("t,y\n0,1\n1,2\n2,4\n3,8\n6,15"), HasSubstr("line 6: each number is the sum"));
  EXPECT_THAT(refusal("id,t,y\nA,predose,BLQ\nA,1,2\nA,2,4"), HasSubstr("line 2, column 'y'"));
  EXPECT_THAT(refusal(rows + "Mean,1,2.2\nSD,1,1.4"), HasSubstr("line 6: 'Mean' looks like a summary"));
}

TEST(Table, ANameMayStartWithAHash) {
  for (const char* rows :
       {"#1,0,1\n#1,1,2\n#2,0,3", "#1,0,1\n#1,1,2\nB,0,3", "A,0,1\n#A,1,9\nA,2,2\n# B,0,9\n#2,0,3"})
    EXPECT_THAT(table(std::string("id,t,y\n") + rows).numbers("y"), ElementsAre(1, 2, 3)) << rows;
  EXPECT_EQ(table("id t y\n#1 0 1\n#2 0 2").text(1, 0), "#2");
  EXPECT_THAT(refusal("id,t,y\n#1,0,1\n2,0,2\n2,1,3"), HasSubstr("line 2: '#1' could be a name"));
}

TEST(Table, AnOpenQuoteSwallowsNoRow) {
  EXPECT_THAT(refusal("t,y,note\n0,1,\"about\n1,2,a pipe of 5\"\n2,3,"),
              HasSubstr("line 2: a quote opens here"));
  EXPECT_THAT(table("t,y,note\n0,1,\"\n1,2,x\n2,3,\"\n").numbers("y"), ElementsAre(1, 2, 3));
  EXPECT_THAT(table("t,y,note\n0,1,\"first,\nsecond, third, fourth\"\n1,2,").numbers("y"), ElementsAre(1, 2));
}

TEST(Table, RefusalsNameTheLineAndTheCause) {
  for (const std::string cell : {"about 3", "inf", "1e999", "#DIV/0!", "3 mg", "1.2.3", "0x10", "1 2", "1e"})
    EXPECT_THAT(refusal("t,y\n0," + cell + "\n1,2\n2,3\n3,4"),
                HasSubstr("data, line 2, column 'y': '" + cell + "' is not a number"));
  EXPECT_THAT(refusal("t,y\n0,1\n1,2,5\n"), HasSubstr("line 3: 3 cells, but the header on line 1 names 2"));
  EXPECT_THAT(refusal("t,y,\n0,1,\n1,2,5\n"), HasSubstr("line 3: 3 cells"));
  EXPECT_THAT(refusal("t x y\n0 1 2\n1 2\n2 3 4"), HasSubstr("line 3: 2 cells"));
  EXPECT_THAT(refusal("t,y\n0,1\nt,y\n0,2\n2,3"), HasSubstr("line 4: the rows start anew"));
  EXPECT_THAT(refusal("0,1\n1,2\n"), HasSubstr("no header"));
  EXPECT_THAT(refusal("0.5, 1, 2\n1.5, 2, 3\n"), HasSubstr("no header"));
  EXPECT_THAT(refusal("t,y\n"), HasSubstr("no rows"));
  EXPECT_THAT(refusal("\n \n"), HasSubstr("is empty"));
  EXPECT_THAT(refusal("t,x\n0,1"), HasSubstr("no column 'y'; it has 't', 'x'"));
  EXPECT_THAT(refusal("y (m),y (ft)\n0,1"), HasSubstr("could be column 1 ('y (m)') or column 2"));
  EXPECT_THAT(refusal("PK\x03\x04"), HasSubstr("damaged or cut short"));
  EXPECT_THAT(refusal(std::string("t,y\n0,\0", 7)), HasSubstr("not text"));
  EXPECT_THROW(Table::load("no such file"), Error);
}

TEST(Table, InputPastTheLimitsIsRefused) {
  std::string header = "y", rows;
  for (std::size_t i = 1; i < detail::table_limits::columns; ++i) header += ",x";
  EXPECT_EQ(refusal(header + "\n1,2"), "accepted");
  EXPECT_THAT(refusal(header + ",x\n1,2"), HasSubstr("limit of 10000 columns"));
  for (std::size_t i = 0; i <= detail::table_limits::cells / detail::table_limits::columns; ++i)
    rows += "\n1,2";
  EXPECT_THAT(refusal(header + rows), HasSubstr("line 2002: more than the limit of 20000000 cells"));
}

}  // namespace
}  // namespace costate::test
