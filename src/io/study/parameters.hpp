// The options' part of a study: which values replace the model file's, and which parameters are fitted.
#pragma once

#include <set>

#include "src/io/model_file/translation.hpp"
#include "src/io/study/study.hpp"
#include "src/model/declarations.hpp"

namespace costate::detail {

class StudyParameters {
 public:
  /// Declares the options' values in `model`, and freezes all that is not fitted.
  StudyParameters(Model& model, const Translation& file, const StudyOptions& options);

  bool is_fitted(const std::string& name) const { return fitted_.contains(name); }
  /// The parameters that each group has its own value of.
  const std::set<std::string>& own() const { return own_; }
  /// The shared parameters that a fit's result holds: those that were fitted or given a value.
  const std::vector<std::string>& reported() const { return reported_; }
  /// Initial states and constant inputs.
  const NamedValues& given() const { return given_; }

  /// Each of these names `option` in its error.
  Declarations::Parameter& block(std::string_view option, const std::string& name) const;
  void require_unsettled(std::string_view option, const std::string& name) const;
  /// `size` finite values, from as many or from one.
  static std::vector<double> filled(std::string_view option, const std::string& name,
                                    std::vector<double> values, std::size_t size);

 private:
  void declare(std::string_view option, const std::string& name, const std::vector<double>& given);
  void take(std::string_view option, const std::string& name, const std::vector<double>& values);
  void take_values();
  void choose_fitted();

  Model& model_;
  const Translation& file_;
  const StudyOptions& options_;
  std::set<std::string> fitted_, own_, replaced_;
  std::vector<std::string> reported_;
  NamedValues given_;
};

}  // namespace costate::detail
