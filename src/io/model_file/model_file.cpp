#include <algorithm>
#include <costate/model_file.hpp>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/io/model_file/translation.hpp"
#include "src/io/text.hpp"

namespace costate {

namespace modelfile = detail::modelfile;

using detail::fail;
using detail::Translation;

ModelFile ModelFile::load(const std::string& path) {
  return parse(detail::read_bytes(path, modelfile::limits::bytes), path);
}

ModelFile ModelFile::parse(std::string_view text, std::string name) {
  const detail::DefaultArithmetic arithmetic;
  if (text.size() > modelfile::limits::bytes)
    fail("{} has {} bytes, but the limit for a model file is {}", name, text.size(),
         modelfile::limits::bytes);
  std::string decoded = detail::decode_text(std::string(text), name);
  auto syntax =
      std::make_shared<modelfile::ModelSyntax>(modelfile::parse_model({std::move(name), std::move(decoded)}));
  resolve_names(*syntax);
  ModelFile file;
  file.translation_ = std::make_shared<Translation>(std::move(syntax), std::vector<External>());
  return file;
}

const std::string& ModelFile::name() const& { return translation_->name(); }
const std::string& ModelFile::text() const& { return translation_->syntax->source.text; }
const Model& ModelFile::model() const& { return translation_->model; }
Loss ModelFile::loss() const { return translation_->loss; }
double ModelFile::start() const { return translation_->start.time; }
const std::vector<Bound>& ModelFile::bounds() const& { return translation_->bounds; }
const std::vector<ModelFile::Symbol>& ModelFile::symbols() const& { return translation_->symbols; }
const std::vector<Event>& ModelFile::events() const& { return translation_->events; }
const std::vector<External>& ModelFile::externals() const& { return translation_->externals; }

std::vector<ModelFile::Net> ModelFile::networks() const {
  return {translation_->networks.begin(), translation_->networks.end()};
}

Batch ModelFile::batch(const std::vector<double>& times) const {
  const double from = translation_->start_for(times);
  Batch batch = Batch(times).start(from);
  if (translation_->steady_start) batch.schedule(*translation_->steady_start, {{from}});
  return batch;
}

std::vector<ModelFile::Symbol> ModelFile::symbols(Kind kind) const {
  std::vector<Symbol> result = symbols();
  std::erase_if(result, [&](const Symbol& symbol) { return symbol.kind != kind; });
  return result;
}

Expr ModelFile::operator[](std::string_view name) const {
  if (const Symbol* symbol = translation_->find(name)) return symbol->value;
  std::vector<std::string> names;
  for (const Symbol& symbol : symbols()) names.push_back(symbol.name);
  fail("{} has no value named '{}'{}", this->name(), name, modelfile::suggestion(name, names));
}

ModelFile& ModelFile::bind(const External& external) & {
  const detail::DefaultArithmetic arithmetic;
  std::vector<External> all = externals();
  const auto found = std::ranges::find(all, external.name, &External::name);
  if (found == all.end()) {
    std::vector<std::string> names;
    names.reserve(all.size());
    for (const External& other : all) names.push_back(other.name);
    fail("{} has no line 'extern {}'{}", name(), external.name, modelfile::suggestion(external.name, names));
  }
  if (external.inputs != found->inputs || external.outputs != found->outputs)
    fail("{} declares {}({}) -> {}, but the routine has {} inputs and {} outputs", name(), found->name,
         found->inputs, found->outputs, external.inputs, external.outputs);
  if (!external.value) fail("bind: '{}' has no function for its value", external.name);
  *found = external;
  translation_ = std::make_shared<Translation>(translation_->syntax, all);
  return *this;
}

}  // namespace costate
