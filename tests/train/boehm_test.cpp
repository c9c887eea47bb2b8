// The likelihood of a stiff model of STAT5 dimerisation, and its gradient, on measured data.
//
// Model and data: Boehm et al., J. Proteome Res. 13(12), 5685-5694 (2014), DOI 10.1021/pr5006923, as
// collected in github.com/Benchmarking-Initiative/Benchmark-Models-PEtab (BSD-3-Clause; the data may carry
// the paper's terms). The data is not in this repository: COSTATE_DATA_DIR names a folder that holds it.
#include <algorithm>
#include <costate/table.hpp>
#include <cstdlib>
#include <map>
#include <numbers>

#include "tests/support/settings.hpp"

namespace costate::test {
namespace {

constexpr const char* file_name = "measurementData_Boehm_JProteomeRes2014.tsv";

/// The measurements of each observable.
std::map<std::string, Series> read_measurements(const Table& table) {
  std::map<std::string, Series> measured;
  for (std::size_t row = 0; row < table.rows(); ++row) {
    Series& series = measured[std::string(table.text(row, table.column("observableId")))];
    series.times.push_back(table.number(row, table.column("time")));
    series.values.push_back(table.number(row, table.column("measurement")));
  }
  return measured;
}

class Boehm : public EachSetting {
 protected:
  void SetUp() override {
    EachSetting::SetUp();
    const char* folder = std::getenv("COSTATE_DATA_DIR");
    if (folder == nullptr || *folder == '\0')
      GTEST_SKIP() << "skipped for want of data: set COSTATE_DATA_DIR to a folder with " << file_name;
    measured = read_measurements(Table::load(std::string(folder) + "/" + file_name));
  }

  /// A parameter that is estimated as its logarithm to base 10.
  Expr positive(const std::string& name) { return exp(std::numbers::ln10 * model.parameter(name, 0)); }

  /// Declares the model, and returns its observables.
  std::map<std::string, Expr> dimerisation() {
    const Expr decay = positive("k_deg"), export_mixed = positive("k_exp_hetero"),
               export_pure = positive("k_exp_homo"), import_mixed = positive("k_imp_hetero"),
               import_pure = positive("k_imp_homo"), phosphorylation = positive("k_phos");
    constexpr double total = 207.6, share = 0.693, volumes = 1.4 / 0.45, c = 0.107;
    const Expr free_a = model.state("A", total * share), free_b = model.state("B", total * (1 - share));
    const Expr drive = phosphorylation * 1.25e-7 * exp(-decay * t);

    struct Dimer {
      Expr cytoplasm, net_release;
    };
    const auto dimer = [&](const std::string& name, const Expr& made, const Expr& in, const Expr& out) {
      const Expr cytoplasm = model.state("p" + name, 0.0), nucleus = model.state("n" + name, 0.0);
      rate(cytoplasm, made - in * cytoplasm);
      rate(nucleus, volumes * in * cytoplasm - out * nucleus);
      return Dimer{cytoplasm, out * nucleus / volumes - made};
    };
    const Dimer aa = dimer("AA", drive * square(free_a), import_pure, export_pure);
    const Dimer ab = dimer("AB", drive * free_a * free_b, import_mixed, export_mixed);
    const Dimer bb = dimer("BB", drive * square(free_b), import_pure, export_pure);
    rate(free_a, 2 * aa.net_release + ab.net_release);
    rate(free_b, 2 * bb.net_release + ab.net_release);

    const Expr bound_a = ab.cytoplasm + 2 * c * aa.cytoplasm, all_a = bound_a + c * free_a;
    const Expr bound_b = ab.cytoplasm + 2 * (1 - c) * bb.cytoplasm, all_b = bound_b + (1 - c) * free_b;
    return {{"pSTAT5A_rel", 100 * bound_a / all_a},
            {"pSTAT5B_rel", 100 * bound_b / all_b},
            {"rSTAT5A_rel", 100 * all_a / (all_a + all_b)}};
  }

  std::map<std::string, Series> measured;
};
const Settings stiff{.methods = {Method::automatic, Method::esdirk, Method::bdf}};
INSTANTIATE_TEST_SUITE_P(Each, Boehm, stiff.only(Target::cpu).all(), EachSetting::label);
INSTANTIATE_TEST_SUITE_P(Kernel, Boehm,
                         kernels({Method::automatic}).only(Sensitivity::discrete).only(Target::cpu).all(),
                         EachSetting::label);

TEST_P(Boehm, NegativeLogLikelihoodAndItsGradient) {
  const std::vector<double> times = measured.at("pSTAT5A_rel").times;
  Batch batch(times);
  Expr terms;
  for (const auto& [name, observable] : dimerisation()) {
    ASSERT_EQ(measured.at(name).times, times);
    const Expr measurement = model.data(name), deviation = positive("sd_" + name);
    batch.set(measurement, measured.at(name).values);
    terms += log(2 * std::numbers::pi * square(deviation)) + square((observable - measurement) / deviation);
  }
  options.rtol = 1e-8;
  options.atol = 1e-10;
  options.by_initial = false;
  Objective objective(model, batch, 0.5 * terms, options);
  const auto evaluate_at = [&](std::vector<double> values) {
    for (double& value : values) value = std::log10(value);
    return checked(objective.evaluate(model.parameters().set(values)));
  };

  // From two independent methods, which agree to 4e-15.
  const Evaluation result = evaluate_at({0.01, 0.001, 0.01, 0.01, 1000, 10000, 5, 5, 5});
  const std::vector<double> expected{-536.5608329080126, -18.531249111394562,  116.66111017258766,
                                     -701.9506716573218, 0.001012960288744909, 238.88211843113058,
                                     -646.2409245713725, -471.56840846480065,  -4.130656545115461};
  EXPECT_TRUE(agree(result.loss(), 388.9882426415338));
  const std::vector<double> gradient = result.by_parameters().values();
  ASSERT_EQ(gradient.size(), expected.size());
  double worst = 0;
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    EXPECT_TRUE(agree(gradient[i], expected[i], 1e-5)) << result.by_parameters().blocks()[i].name;
    worst = std::max(worst, std::abs(gradient[i] / expected[i] - 1));
  }
  RecordProperty("gradient", testing::PrintToString(worst));

  // The collection's nominal parameters, and the value that AMICI's benchmarks publish for them.
  const Evaluation nominal =
      evaluate_at({0.026982514033029, 1.00067973851508e-05, 0.006170228086381, 0.0163679184468,
                   97749.3794024716, 15766.5070195731, 3.85261197844677, 6.59147818673419, 3.15271275648527});
  EXPECT_TRUE(agree(nominal.loss(), 138.22199693517703));
}

}  // namespace
}  // namespace costate::test
