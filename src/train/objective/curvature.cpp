#include "src/train/objective/curvature.hpp"

#include "solvers/output/result_data.hpp"
#include "src/base/fail.hpp"
#include "src/device/driver.hpp"
#include "src/device/transfer.hpp"
#include "src/engine/directions.hpp"
#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// A whole Hessian of so many rows takes 800 MB.
constexpr std::size_t most_rows = 10'000;

/// Null unless the batch sets the parameter.
const BatchData::Column* column_of(const Declarations& model, const BatchData& batch,
                                   const Declarations::Parameter& parameter) {
  const auto found = std::ranges::find(batch.columns, &parameter, [&](const BatchData::Column& column) {
    return model.parameter_of(node_of(column.symbol));
  });
  return found == batch.columns.end() ? nullptr : &*found;
}

double largest_of(Numbers values) { return OnDevice(values.device)->largest(values); }

}  // namespace

std::vector<Block> fitted_blocks(const Model& model, const Batch& batch) {
  const Declarations& declared = Declarations::of(model);
  std::vector<Block> blocks;
  std::size_t rows = 0;
  for (const Declarations::Parameter& parameter : declared.parameters) {
    if (parameter.frozen) continue;
    const bool is_own = column_of(declared, *BatchData::of(batch), parameter) != nullptr;
    blocks.push_back({.name = parameter.name,
                      .offset = rows,
                      .size = parameter.values->size() * (is_own ? batch.members() : 1),
                      .device = {},
                      .is_network = parameter.place < 0});
    rows += blocks.back().size;
  }
  return blocks;
}

Curvature::Curvature(const Objective& objective)
    : model_(objective.model()),
      loss_(objective.loss()),
      options_(objective.options()),
      layout_(Declarations::of(model_).layout()),
      copy_(objective) {
  length_ = copy_.model.constant("(length of the direction)", 1);
  copy_.weigh(length_);
  copy_.loss.penalty = length_ * on_host(typed_like(copy_.loss.penalty, length_));
  add_direction(copy_.model);

  const Declarations& model = Declarations::of(copy_.model);
  const Declarations::Direction& direction = *model.direction;
  for (std::size_t block = 0; block < layout_->blocks.size(); ++block) {
    if (model.parameters[block].frozen) continue;
    Fitted& fitted = fitted_.emplace_back(Fitted{block, layout_->blocks.size() + 1 + fitted_.size()});
    const BatchData::Column* column = column_of(model, copy_.batch, model.parameters[block]);
    if (column == nullptr) continue;
    const Id id = id_of(column->symbol);
    fitted.symbol = Declarations::of(model_).graph->expr(id);
    fitted.twin_symbol =
        direction.tangents[std::ranges::find(direction.leaves, id, id_of) - direction.leaves.begin()];
  }
  objective_.emplace(copy_.model, with_directions(objective.batch(), nullptr, 1), copy_.loss,
                     objective.options(), objective.ranks());
  doubled_ = objective_->model().parameters();
}

Batch Curvature::with_directions(const Batch& batch, const Batch* own, double length) const {
  Batch result = BatchData::as_batch(copy_.own(batch));
  for (const Fitted& fitted : fitted_) {
    if (!fitted.is_own()) continue;
    std::vector<double> values =
        own != nullptr ? own->values(fitted.symbol) : std::vector<double>(fitted.symbol.size());
    for (double& value : values) value /= length;
    result.set(fitted.twin_symbol, values);
  }
  return result;
}

// A tolerance that the user has given is in the units of the states. It suits their tangents if the direction
// is about as large as the parameters.
double Curvature::length_of(const Parameters& parameters, const Parameters& direction,
                            const Batch* own) const {
  double length = 0;
  for (const Fitted& fitted : fitted_) {
    std::vector<double> each =
        fitted.is_own() && own != nullptr ? own->values(fitted.symbol) : std::vector{0.0};
    const double change =
        largest_of(fitted.is_own() ? numbers(each) : Vectors::block(direction, fitted.block));
    length = std::max(length, change / std::max(largest_of(Vectors::block(parameters, fitted.block)), 1.0));
  }
  return length > 0 ? length : 1;
}

Gradient Curvature::product(const Parameters& parameters, const Batch& batch, const Parameters& direction,
                            const Batch* own) {
  const Parameters point = Vectors::placed("hessian_product", parameters, layout_);
  Parameters along = Vectors::placed("hessian_product, the direction", direction, layout_);
  Vectors::require_finite("hessian_product", point);
  Vectors::require_finite("hessian_product, the direction", along);
  const double length = length_of(point, along, own);
  Vectors::combine(1 / length, along, 0, along);

  for (std::size_t block = 0; block < layout_->blocks.size(); ++block)
    copy(Vectors::block(point, block), Vectors::block(doubled_, block));
  Vectors::write(doubled_, layout_->blocks.size(), {&length, 1});
  for (const Fitted& fitted : fitted_)
    copy(Vectors::block(along, fitted.block), Vectors::block(doubled_, fitted.twin));
  if (BatchData::of(batch) != batch_ || std::ranges::any_of(fitted_, &Fitted::is_own)) {
    objective_->set_batch(with_directions(batch, own, length));
    batch_ = BatchData::of(batch);
  }
  Gradient exact = translated(objective_->evaluate(doubled_), parameters);
  if (!GradientDifferences::are_needed(exact)) return exact;
  if (!differences_) differences_.emplace(model_, batch, loss_, options_, objective_->ranks());
  return differences_->confirmed(exact, parameters, batch, direction, own);
}

Gradient Curvature::translated(const Evaluation& evaluation, const Parameters& like) const {
  // Nobody else has this record yet.
  const auto record = std::const_pointer_cast<ResultData>(Results::record(evaluation));
  const auto symbols = std::make_shared<Symbols>(*record->symbols);
  std::erase_if(symbols->entries,
                [&](const Symbols::Entry& entry) { return entry.kind == Symbols::Kind::own_constant; });
  for (Symbols::Entry& entry : symbols->entries)
    entry.symbol = Declarations::of(model_).graph->expr(id_of(entry.symbol));
  record->symbols = symbols;
  Parameters product = Vectors::zeros_like(like);
  for (std::size_t block = 0; record->gradient.size() > 0 && block < layout_->blocks.size(); ++block)
    copy(Vectors::block(record->gradient, block), Vectors::block(product, block));
  record->gradient = std::move(product);
  return Results::make<Gradient>(record);
}

std::size_t Curvature::directions() const {
  std::size_t count = 0;
  for (const Fitted& fitted : fitted_) count += layout_->blocks[fitted.block].size;
  return count;
}

// Members share no parameter of their own, so one product moves the same entry in all of them.
std::optional<ParameterMatrix> Curvature::hessian(const Parameters& parameters, const Batch& batch,
                                                  std::string& failure) {
  ParameterMatrix result{fitted_blocks(model_, batch), {}};
  const std::size_t rows = result.size(), members = batch.members();
  if (rows > most_rows)
    fail("hessian: there are {} fitted values, and the limit is {}; use hessian_product, or freeze some",
         rows, most_rows);
  result.values.resize(rows * rows);
  // Two products give each entry, unless it joins a shared value and a member's own.
  const auto add = [&](std::size_t row, std::size_t column, double value) {
    result.values[row * rows + column] += value;
    result.values[column * rows + row] += value;
  };

  for (std::size_t i = 0; i < fitted_.size(); ++i) {
    const Fitted& moved = fitted_[i];
    const std::size_t size = layout_->blocks[moved.block].size;
    for (std::size_t entry = 0; entry < size; ++entry) {
      const Gradient change = along_entry(parameters, batch, moved, entry);
      if (failure = change.failure(); !change.ok()) return std::nullopt;
      for (std::size_t j = 0; j < fitted_.size(); ++j) {
        const Fitted& other = fitted_[j];
        if (moved.is_own() && !other.is_own()) continue;
        const std::vector<double> values = other.is_own()
                                               ? change.buffer(other.symbol).values()
                                               : Vectors::read(change.by_parameters(), other.block);
        const std::size_t copies = other.is_own() ? members : 1, width = values.size() / copies;
        for (std::size_t at = 0; at < values.size(); ++at) {
          const std::size_t member = at % copies;
          if (std::isnan(values[at])) continue;  // The member was left out.
          add(result.blocks[i].offset + (moved.is_own() ? member * size : 0) + entry,
              result.blocks[j].offset + member * width + at / copies,
              values[at] * (moved.is_own() == other.is_own() ? 0.5 : 1));
        }
      }
    }
  }
  return result;
}

Gradient Curvature::along_entry(const Parameters& parameters, const Batch& batch, const Fitted& moved,
                                std::size_t entry) {
  Parameters direction = Vectors::zeros(layout_);
  Batch own = batch;
  for (const Fitted& fitted : fitted_) {
    if (&fitted != &moved && !fitted.is_own()) continue;
    std::vector<double> values(layout_->blocks[fitted.block].size);
    if (&fitted == &moved) values[entry] = 1;
    fitted.is_own() ? void(own.set(fitted.symbol, values)) : Vectors::write(direction, fitted.block, values);
  }
  return product(parameters, batch, direction, &own);
}

}  // namespace costate::detail
