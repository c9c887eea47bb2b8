#include "tests/fuzz/readers.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <costate/error.hpp>
#include <costate/table.hpp>
#include <costate/weights.hpp>
#include <cstdint>
#include <cstring>
#include <tuple>

#include "src/io/study/study.hpp"
#include "src/train/archive.hpp"

namespace costate::fuzz {
namespace {

bool accepts(const auto& read) {
  try {
    read();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void join(const ModelFile& file, const Table& table, const detail::StudyOptions& options) {
  accepts([&] {
    const detail::Study study(file, {table}, options);
    study.batch_at(std::vector(study.groups().size(), std::vector{study.groups()[0].start}), study.batch());
    study.loss();
  });
}

void use_cells(const Table& table) {
  for (std::size_t column = 0; column < table.columns(); ++column) {
    if (column < 8) accepts([&] { table.column(table.heading(column).name); });
    accepts([&] {
      for (std::size_t row = 0; row < table.rows(); ++row) {
        if (table.is_missing(row, column) != std::isnan(table.number(row, column)) ||
            std::isinf(table.number(row, column)))
          throw std::logic_error("a cell is neither missing nor finite");
      }
    });
  }
}

/// The same path each time, to a file in memory.
std::string path_of(std::string_view bytes) {
  static const int file = memfd_create("fuzz", MFD_CLOEXEC);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    throw std::runtime_error("the input could not be put in a file");
  return "/proc/self/fd/" + std::to_string(file);
}

bool read_tensors(std::string_view bytes) {
  static const Model model = ModelFile::parse("param k = 1, v[2] = 0\nnet f = mlp(1, 2; float)").model();
  const std::string path = path_of(bytes);
  if (!accepts([&] { detail::read_tensors(path); })) return false;
  Parameters parameters = model.parameters();
  accepts([&] { load_weights(model, parameters, path); });
  accepts([&] { load_weights(model, parameters, path, {.only = "f", .prefix = "f"}); });
  accepts([&] { std::ignore = detail::Archive(path); });
  return true;
}

}  // namespace

bool read_model(std::string_view bytes) {
  static const Table table = Table::parse(
      "ID,time,AMT,EVID,DV,x,u\n1,0,100,1,NA,1,0\n1,0,0,0,3,2,0\n1,4,50,1,2,,1\n2,1,0,0,1,3,2\n", "table");
  return accepts([&] {
    const ModelFile file = ModelFile::parse(bytes);
    file.model().parameters();
    join(file, table, {.group = "ID"});
  });
}

bool read_table(std::string_view bytes) {
  return accepts([&] {
    const Table table = Table::parse(bytes);
    use_cells(table);
    // A study adds to its file's graph, so the files are not kept.
    if (table.find("ID")) {
      join(
          ModelFile::parse("const V = 1\nstate x = 0\nx' = -x\ncolumn AMT, EVID, DV\n"
                           "at rows where EVID == 1: x = x + AMT\nmatch DV ~ normal(x/V, 1) where EVID == 0"),
          table, {.group = "ID"});
    } else {
      join(ModelFile::parse("start first\ninput u cubic\nstate temperature = 1, Y[2] = 0\n"
                            "temperature' = u\nY' = -Y"),
           table,
           {.time = table.find("time") ? "" : "t + row/4",
            .set = table.find("u") ? detail::NamedValues{} : detail::NamedValues{{"u", {1}}}});
    }
  });
}

bool read_weights(std::string_view bytes) {
  if (read_tensors(bytes)) return true;
  // Few changes to a header keep its length, so it is also tried with the length that it now has.
  const std::size_t close = bytes.rfind("}}");
  if (close == std::string_view::npos || close < 8) return false;
  const std::uint64_t length = close + 2 - 8;
  std::string mended(bytes);
  std::memcpy(mended.data(), &length, 8);
  if (mended != bytes) read_tensors(mended);
  return false;
}

}  // namespace costate::fuzz
