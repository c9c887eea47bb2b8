#include <gmock/gmock.h>
#include <unistd.h>

#include <cmath>
#include <costate/error.hpp>
#include <costate/plot.hpp>
#include <filesystem>
#include <fstream>
#include <limits>

namespace costate::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

Plot blank() { return {"title", "x", "y"}; }

TEST(PlotText, IsEscaped) {
  EXPECT_THAT(Plot("a<b", "R&D", "one\ntwo").line("</svg> é", {0}, {0}).svg(),
              AllOf(HasSubstr(">a&lt;b<"), HasSubstr(">R&amp;D<"), HasSubstr(">one two<"),
                    HasSubstr(">&lt;/svg&gt; é<")));
}

TEST(PlotText, OfTicksIsThinnedWhereItWouldOverlap) {
  const Plot years = blank().line("a", {1900, 1920}, {0, 1});
  EXPECT_THAT(years.svg(), HasSubstr(">1902<"));
  EXPECT_THAT(years.svg(420, 300), AllOf(Not(HasSubstr(">1902<")), HasSubstr(">1904<")));
}

TEST(PlotPoints, SpanTheFrameWithYUpwards) {
  EXPECT_THAT(blank().line("a", {0, 3, 6}, {0, 6, 0}).svg(),
              HasSubstr("'M70.0 385.0L405.0 70.0L740.0 385.0'"));
}

TEST(PlotPoints, ThatAreNotFiniteAreLeftOutAndBreakTheLine) {
  EXPECT_THAT(blank().line("a", {0, 3, 4, 6}, {0, 6, NAN, 0}).svg(),
              HasSubstr("'M70.0 385.0L405.0 70.0M740.0 385.0'"));
  EXPECT_EQ(blank().points("a", {0, HUGE_VAL, 1000, 6}, {0, 1000, NAN, 6}).svg(),
            blank().points("a", {0, 6}, {0, 6}).svg());
}

TEST(PlotPoints, OfAnyRangeGiveFiniteCoordinates) {
  constexpr double most = std::numeric_limits<double>::max();
  for (const std::vector<double>& values : std::vector<std::vector<double>>{
           {}, {NAN}, {5}, {1e20, 1e20}, {0, 1e-320}, {-1e300, 1e300}, {-most, most}, {most}})
    EXPECT_THAT(blank().line("a", values, values).svg(), Not(ContainsRegex("nan|inf")));
}

TEST(PlotPoints, OnLogarithmicAxesAreEvenlySpacedByDecadeAndMustBePositive) {
  EXPECT_THAT(
      blank().logarithmic().line("a", {1, 10, 20, 100}, {1e-3, 1e-2, 0, 1e-1}).svg(),
      AllOf(HasSubstr("'M70.0 385.0L405.0 227.5M740.0 70.0'"), HasSubstr(">100<"), HasSubstr(">0.001<")));
}

TEST(PlotBands, GoOutAlongTheLowerEdgeAndBackAlongTheUpper) {
  EXPECT_THAT(blank().band("a", {0, 6}, {0, 3}, {3, 6}).svg(),
              HasSubstr("'M70.0 385.0L740.0 227.5L740.0 70.0L70.0 227.5Z' fill='#0072B2'"));
}

TEST(PlotBands, BreakWhereEitherEdgeIsNotFinite) {
  const std::vector<double> x{0, 3, 4, 6};
  const auto pieces = HasSubstr("'M70.0 385.0L405.0 385.0L405.0 70.0L70.0 70.0ZM740.0 385.0L740.0 70.0Z'");
  EXPECT_THAT(blank().band("a", x, {0, 0, -50, 0}, {6, 6, NAN, 6}).svg(), pieces);
  EXPECT_THAT(blank().band("a", x, {0, 0, -HUGE_VAL, 0}, {6, 6, 50, 6}).svg(), pieces);
}

TEST(PlotBands, NeedBothEdgesAtEachX) {
  EXPECT_THAT(
      [] {
        blank().band("a", {0, 1}, {0, 1}, {2});
      },
      testing::ThrowsMessage<Error>(HasSubstr("2 low values and 1 high values")));
  EXPECT_THAT(
      [] {
        blank().band("a", {0, 1}, {0}, {2});
      },
      testing::ThrowsMessage<Error>(HasSubstr("2 x values")));
}

class PlotFiles : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder / "taken"); }
  void TearDown() override { fs::remove_all(folder); }

  const fs::path folder = fs::temp_directory_path() / ("costate-plot-" + std::to_string(getpid()));
};

TEST_F(PlotFiles, ReplaceWhatWasThere) {
  blank().line("old", {0, 1}, {0, 1}).save(folder / "fit.svg");
  blank().save(folder / "fit.svg");
  std::ifstream file(folder / "fit.svg");
  EXPECT_EQ(std::string(std::istreambuf_iterator<char>(file), {}), blank().svg());
}

TEST_F(PlotFiles, AnUnwritablePathIsNamedAndLeavesNoDraft) {
  for (const std::string path : {folder / "absent" / "fit.svg", folder / "taken"}) {
    EXPECT_THAT([&] { blank().save(path); },
                testing::ThrowsMessage<Error>(HasSubstr("cannot write '" + path + "'")));
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

}  // namespace
}  // namespace costate::test
