// Joins the model file and the tables that a command line names into the problem that the subcommands solve
// or fit.
#pragma once

#include <costate/train.hpp>
#include "src/io/study/study.hpp"

#include "src/cli/request.hpp"

namespace costate::cli {

using detail::FittedValues;
using detail::NamedValues;
using detail::Study;
using detail::StudyOptions;

/// The files of a request, read and joined. Making one says on standard error what was read.
struct Problem {
  explicit Problem(const Request& request);
  /// The request's test data, with the values of a fit.
  Problem(const Problem& trained, const FittedValues& values);

  /// The model on the asked device.
  Model placed() const;
  Objective objective() const;
  /// The options on the CPU, for the single solves that describe a result.
  Options plain_options() const;
  /// The bounds of a parameter, which are infinite unless the model file gives some.
  Bound bound(const std::string& name) const;
  bool is_each(const std::string& name) const;
  /// "ka (Subject 3)", or the name alone if the group has none.
  std::string of_group(const std::string& name, const std::string& group) const;
  /// For each row of a Hessian or a covariance, its name: "k", "A[2]" or "ka (Subject 3)".
  std::vector<std::string> labels(const ParameterMatrix& matrix) const;
  /// Why a result of the study's groups failed, with the name of the first group that did.
  std::string failure(const Result& result) const;
  /// Throws that as a NumericalFailure, unless the result is ok.
  void check(const Result& result) const;
  /// A warning for each input of a network that the groups take, at any time, outside the range of its
  /// training.
  std::vector<std::string> extrapolations(const Parameters& parameters, const Batch& batch) const;

  const Request& request;
  ModelFile file;
  std::vector<Table> tables;
  StudyOptions choices;
  Study study;
  std::vector<Block> shared;           ///< What is fitted for all groups together.
  std::vector<ModelFile::Symbol> own;  ///< What is fitted for each group.
  Options options;
};

/// What `solve` prints: the rows of all groups, one after the other.
struct Rows {
  std::vector<std::string> columns;
  std::vector<std::size_t> groups;
  std::vector<double> times, values;
};

/// Evenly spaced over the start and those of the times that are finite.
std::vector<double> spanning_times(double start, const std::vector<double>& times, std::size_t count);

}  // namespace costate::cli
