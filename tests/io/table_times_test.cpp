// Dates, clock times and durations in a table.
#include <gmock/gmock.h>

#include <costate/table.hpp>

#include "tests/support/agree.hpp"

namespace costate::test {
namespace {

using testing::ElementsAre;
using Cells = std::vector<std::string>;

std::vector<double> times(const Cells& cells, TimeUnit unit = TimeUnit::hour,
                          const std::string& heading = "time", const TableOptions& options = {}) {
  std::string text = heading + "\ty\n";
  for (const std::string& cell : cells) text += cell + "\t1\n";
  const Table table = Table::parse(text, "data", options);
  return table.times(table.heading(0).text, unit);
}

TEST(TableTimes, DatesCountFromTheEarliest) {
  // 2024 has a leap day, so 1 March comes 2 days after 28 February.
  for (const Cells& cells : std::vector<Cells>{{"2024-03-01", "2024-02-28"},
                                               {"2024/3/1", "2024/2/28"},
                                               {"01/03/2024", "28/02/2024"},
                                               {"3/1/2024", "2/28/2024"},
                                               {"01.03.2024", "28.02.2024"},
                                               {"1.3.24", "28.2.24"},
                                               {"3/1/24", "2/28/24"},
                                               {"01-Mar-24", "28-Feb-24"},
                                               {"1 March 2024", "28 February 2024"},
                                               {"March 1st, 2024", "Feb 28th, 2024"},
                                               {"20240301", "20240228"},
                                               {"2024\u5E743\u67081\u65E5", "2024\u5E742\u670828\u65E5"},
                                               {"Fri, 01 Mar 2024", "Wed, 28 Feb 2024"}})
    EXPECT_THAT(times(cells), ElementsAre(48, 0)) << cells[0];
  EXPECT_THAT(times({"2023-12", "Mar 2024"}, TimeUnit::day), ElementsAre(0, 91));
  EXPECT_THAT(times({"2000-01-01", "2004-01-01"}, TimeUnit::year), ElementsAre(0, 4));
}

TEST(TableTimes, DatesMayHaveClockTimes) {
  for (const Cells& cells :
       std::vector<Cells>{{"2024-03-30 23:45", "2024-03-31 13:15"},
                          {"2024-03-30T23:45:00Z", "2024-03-31T15:15:00+02:00"},
                          {"3/30/2024 11:45 PM", "3/31/2024 1:15:00 pm"},
                          {"30MAR2024:23:45:00", "31MAR2024:13:15:00"},
                          {"Sat Mar 30 23:45:00 CET 2024", "Sun Mar 31 13:15:00 CET 2024"},
                          {"30MAR24:23:45:00", "31MAR24:13:15:00"},
                          {"30.03.2024 23.45.00", "31.03.2024 13.15.00"},
                          {"30 M\u00E4rz 2024 23h45", "31 mars 2024 13h15"},
                          {"20240330234500", "20240331131500"},
                          {"20240330T234500", "20240331T131500"}})
    EXPECT_THAT(times(cells), ElementsAre(0, 13.5)) << cells[0];
  EXPECT_THAT(times({"2024-03-30 23:59:59.999", "2024-03-31 00:00:00,001"}, TimeUnit::second),
              ElementsAre(0, 0.002));
  const Table table = Table::parse("Sample date,Time,y\n2024-03-30,23:45,1\n2024-03-31,13:15,2");
  for (const char* name : {"sample date", "time"})
    EXPECT_THAT(table.times(name, TimeUnit::hour), ElementsAre(0, 13.5));
}

TEST(TableTimes, DurationsCountFromZero) {
  for (const char* cell :
       {"25:30", "25:30:00", "25h30", "25 h 30 min", "25,5 h", "1530 min", "1 day, 1:30:00",
        "1 days 01:30:00", "P1DT1H30M", "PT25.5H", "1.01:30:00", "91800s", "1d 1h 30m"})
    EXPECT_THAT(times({"0", cell}), ElementsAre(0, 25.5)) << cell;
  EXPECT_THAT(times({"-0:30", "-1 day, 23:00:00", "Day 2", "NA"}),
              ElementsAre(-0.5, -1, 48, testing::IsNan()));
  EXPECT_THAT(times({"12:15 AM", "9 am", "12:30 PM"}), ElementsAre(0.25, 9, 12.5));
  EXPECT_THAT(times({"0:30", "1:15"}, TimeUnit::second, "time (mm:ss)"), ElementsAre(30, 75));
  EXPECT_THAT(times({"0:30.5", "1:15.0"}, TimeUnit::second), ElementsAre(30.5, 75));
  EXPECT_THAT(times({"30", "90"}, TimeUnit::hour, "time (min)"), ElementsAre(0.5, 1.5));
  EXPECT_THAT(times({"30", "90"}), ElementsAre(30, 90));
}

TEST(TableTimes, DoubtIsRefusedWithItsLine) {
  const auto refused = [](const Cells& cells, std::string_view line, std::string_view cause,
                          TimeUnit unit = TimeUnit::hour) {
    return refuses([&] { times(cells, unit); }, {line, cause});
  };
  EXPECT_TRUE(refused({"01/01/2024", "02/01/2024"}, "line 3", "order of day"));
  EXPECT_TRUE(refused({"24/03/05", "24/03/06"}, "line 2", "order of day"));
  EXPECT_TRUE(refused({"13/01/2024", "01/13/2024"}, "line 3", "the rows above"));
  EXPECT_TRUE(refused({"2023-02-29"}, "line 2", "no date"));
  EXPECT_TRUE(refused({"31/12/67", "31/12/70"}, "line 2", "century"));
  EXPECT_TRUE(refused({"2024-01-01 10:00", "2024-01-01 11:00Z"}, "line 3", "offset"));
  EXPECT_TRUE(refused({"2024-01-01", "10:00"}, "line 3", "alike"));
  EXPECT_TRUE(refused({"1 h", "2"}, "line 3", "not a time like"));
  EXPECT_TRUE(refused({"1 h", "3 months"}, "line 3", "not a time like"));
  EXPECT_TRUE(refused({"22:00", "23:00", "00:00"}, "line 4", "next day"));
  EXPECT_TRUE(refused({"59:58.0", "59:59.0", "00:00.0"}, "line 4", "next hour"));
  EXPECT_TRUE(refuses([] { Table::parse("Day,time,y\n1,8:00,1\n2,9:00,2").times("time", TimeUnit::hour); },
                      {"'Day'", "changes"}));
  EXPECT_TRUE(refused({"0:30", "1:00"}, "line 2", "(m:ss)", TimeUnit::second));
  EXPECT_TRUE(refused({"59:30", "1:00:30"}, "line 2", "(m:ss)"));

  const Cells doubtful{"01/02/03", "02/02/03"};
  EXPECT_THAT(times(doubtful, TimeUnit::day, "t", {.date_order = DateOrder::day_month_year}),
              ElementsAre(0, 1));
  EXPECT_THAT(times(doubtful, TimeUnit::day, "t", {.date_order = DateOrder::month_day_year}),
              ElementsAre(0, 31));
  EXPECT_THAT(times(doubtful, TimeUnit::day, "t", {.date_order = DateOrder::year_month_day}),
              ElementsAre(0, 365));
}

}  // namespace
}  // namespace costate::test
