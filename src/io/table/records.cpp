#include "src/io/table/records.hpp"

#include <algorithm>
#include <costate/table.hpp>
#include <span>

#include "src/base/fail.hpp"
#include "src/io/table/cells.hpp"
#include "src/io/table/moments.hpp"
#include "src/io/table/table.hpp"

namespace costate::detail {
namespace {

using Cell = TextRecord::Cell;

bool is_comment(std::string_view line) {
  // A row may start with a spreadsheet's error.
  for (const std::string_view error : {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"})
    if (line.starts_with(error)) return false;
  return line.starts_with('#') || line.starts_with("```");
}

bool is_number(const Cell& cell) { return spells_number(cell.text); }
bool is_moment(const Cell& cell) {
  return cell.text.find_first_of("0123456789") == 0 && spells_moment(cell.text);
}
bool is_label(const Cell& cell) { return !spells_missing(cell.text) && !is_number(cell); }
bool is_time(const Cell& cell) { return names_time({{}, std::string(cell.text), {}}); }
bool is_filled(const Cell& cell) { return !cell.text.empty(); }

/// The first records, as one separator cuts them. Their later half is taken to be rows of data, and shows
/// which columns hold numbers. The header is then the record above the data that labels most of these.
class Sample {
 public:
  Sample(std::string_view text, char separator, std::string_view source) : separator_(separator) {
    RecordReader reader(text, separator, source);
    std::size_t cells = 0;
    for (TextRecord record; records_.size() < 1000 && cells < 200'000 && reader.next(record);) {
      cells += record.cells.size();
      (record.comment ? comments_ : records_).push_back(record);
    }
    count_columns();
    if (records_.empty() || has_numbers()) return;
    // All the rows may start with '#', as those of the subjects "#1" and "#2" do.
    const std::size_t last = records_.back().line;
    for (const TextRecord& comment : comments_)
      if (comment.line > last && comment.could_be_row()) records_.push_back(comment.as_row());
    count_columns();
  }

  bool has_numbers() const { return numeric_columns() > 0; }

  bool empty() const { return records_.empty(); }
  std::size_t first_line() const { return records_.front().line; }

  /// Whether the separator cuts both the header and most rows, but not through quotes, and is no tab that
  /// only pads another.
  bool supports(const TableLayout& layout) const {
    const std::string_view first = layout.header.cells[0].text;
    const bool pads = separator_ == '\t' && (first.ends_with(',') || first.ends_with(';'));
    return width_ > 1 && layout.header.cells.size() > 1 && !pads && !cuts_quotes();
  }

  bool is_all_numbers() const { return width_ > 1 && numeric_columns() >= width_; }

  std::optional<TableLayout> layout() const {
    const auto data = static_cast<std::size_t>(
        std::ranges::find_if(records_, [&](const TextRecord& record) { return is_data(record); }) -
        records_.begin());
    std::optional<std::size_t> header = best_labels(data);
    if (!header) return commented_header(data);
    if (*header > 0 && has_units_of(records_[*header], records_[*header - 1])) --*header;
    TableLayout layout{separator_, records_[*header]};
    if (*header + 1 < data && could_be_units(records_[*header + 1]) && !is_row_of_text(*header + 1))
      layout.units = records_[*header + 1];
    // R leaves out the heading of its row names, which are in quotes or count the rows.
    const bool counts = records_.back().cells[0].text == std::to_string(records_.size() - *header - 1) &&
                        records_.size() > *header + 2 && records_[*header + 1].cells[0].text == "1" &&
                        separator_ == '\t';
    if ((records_.back().cells[0].quoted || counts) && width_ == layout.header.cells.size() + 1 &&
        records_.back().extent() == width_ && separator_ != ',')
      layout.header.cells.insert(layout.header.cells.begin(), Cell{});
    return layout;
  }

 private:
  std::span<const TextRecord> later_half() const { return std::span(records_).subspan(records_.size() / 2); }

  void count_columns() {
    numeric_.clear();
    std::vector<std::size_t> widths;
    for (const TextRecord& record : later_half()) {
      widths.push_back(record.cells.size());
      numeric_.resize(std::max(numeric_.size(), record.cells.size()));
      for (std::size_t i = 0; i < record.cells.size(); ++i)
        numeric_[i] += is_number(record.cells[i]) ? 2 : is_label(record.cells[i]) ? -1 : 0;
    }
    std::ranges::sort(widths);
    if (!widths.empty()) width_ = widths[widths.size() / 2];
  }

  bool cuts_quotes() const {
    const auto is_half = [](const Cell& cell) {
      return !cell.quoted && std::ranges::count(cell.text, '"') % 2 == 1;
    };
    const auto is_cut = [&](const TextRecord& record) {
      return std::ranges::count_if(record.cells, is_half) > 1;
    };
    return 2 * std::ranges::count_if(later_half(), is_cut) > std::ssize(later_half());
  }

  std::size_t numeric_columns() const {
    return std::ranges::count_if(numeric_, [](int votes) { return votes > 0; });
  }

  std::size_t in_numeric_columns(const TextRecord& record, bool (*test)(const Cell&)) const {
    std::size_t count = 0;
    for (std::size_t i = 0; i < std::min(record.cells.size(), numeric_.size()); ++i)
      count += numeric_[i] > 0 && test(record.cells[i]) ? 1 : 0;
    return count;
  }

  bool is_data(const TextRecord& record) const {
    return record.cells.size() >= width_ && in_numeric_columns(record, is_label) == 0 &&
           2 * in_numeric_columns(record, is_number) > numeric_columns();
  }

  std::optional<std::size_t> best_labels(std::size_t end) const {
    if (numeric_columns() == 0) {
      const auto widest = std::ranges::max_element(records_, {}, &TextRecord::extent);
      return widest - records_.begin();
    }
    std::optional<std::size_t> best;
    for (std::size_t i = 0, most = 1; i < end; ++i) {
      const std::size_t labels = in_numeric_columns(records_[i], is_label);
      if (labels < most || (best && is_row_of_text(i))) continue;
      most = labels;
      best = i;
    }
    return best;
  }

  /// NumPy and gnuplot write the header as the last comment above the data.
  std::optional<TableLayout> commented_header(std::size_t data) const {
    std::optional<TableLayout> layout;
    for (const TextRecord& comment : comments_) {
      if (data == records_.size() || comment.line > records_[data].line) break;
      if (comment.cells.size() == width_ && in_numeric_columns(comment, is_label) > 0)
        layout = TableLayout{separator_, comment};
    }
    return layout;
  }

  /// Whether a record with no number is a row of data all the same, as "A, predose, BLQ" is.
  bool is_row_of_text(std::size_t index) const {
    const std::vector<Cell>& cells = records_[index].cells;
    const auto is_below_limit = [](const Cell& cell) {
      const std::string word = folded(cell.text);
      return word == "blq" || word == "bql" || word == "nd" || word == "n.d." || cell.text.starts_with('<');
    };
    const bool repeats_name = index + 1 < records_.size() && is_label(cells[0]) &&
                              is_data(records_[index + 1]) &&
                              cells[0].text == records_[index + 1].cells[0].text;
    return repeats_name || std::ranges::any_of(cells, is_moment) ||
           (in_numeric_columns(records_[index], +is_below_limit) > 0 && std::ranges::none_of(cells, is_time));
  }

  bool could_be_units(const TextRecord& record) const {
    const auto is_unit = [](const Cell& cell) { return is_label(cell) || cell.text == "-"; };
    return std::ranges::none_of(record.cells, is_number) && in_numeric_columns(record, is_unit) > 0;
  }

  /// Tells units below names from names below a title.
  bool has_units_of(const TextRecord& record, const TextRecord& above) const {
    return above.last_line + 1 == record.line && could_be_units(record) &&
           std::ranges::count_if(above.cells, is_filled) >= std::ranges::count_if(record.cells, is_filled) &&
           above.extent() <= std::max(width_, record.cells.size()) &&
           std::ranges::none_of(record.cells, is_time) &&
           (std::ranges::any_of(above.cells, is_time) ||
            std::ranges::any_of(record.cells, spells_unit, &Cell::text));
  }

  char separator_;
  std::vector<TextRecord> records_, comments_;
  std::vector<int> numeric_;  // For each column, twice its numbers less its labels.
  std::size_t width_ = 0;     // The median.
};

}  // namespace

std::size_t TextRecord::extent() const {
  std::size_t count = cells.size();
  while (count > 0 && cells[count - 1].text.empty()) --count;
  return count;
}

bool TextRecord::could_be_row() const {
  return text.starts_with('#') && !cells[0].text.empty() && cells[0].text.data() == text.data() + 1 &&
         cells[0].text[0] != '#' && std::any_of(cells.begin() + 1, cells.end(), is_number);
}

TextRecord TextRecord::as_row() const {
  TextRecord row = *this;
  row.comment = false;
  row.cells[0].text = text.substr(0, cells[0].text.size() + 1);
  return row;
}

bool RecordReader::ends_cell(char letter) const {
  return letter == separator_ || letter == '\n' || (separator_ == ' ' && letter == '\t');
}

void RecordReader::skip_blanks(std::string_view& text) const {
  while (text.starts_with(' ') || (text.starts_with('\t') && separator_ != '\t')) text.remove_prefix(1);
}

std::optional<Cell> RecordReader::take_quoted(std::string_view& text) const {
  if (!text.starts_with('"')) return std::nullopt;
  std::size_t close = text.find('"', 1);
  while (close != std::string_view::npos && text.substr(close + 1).starts_with('"'))
    close = text.find('"', close + 2);
  if (close == std::string_view::npos) return std::nullopt;
  // Quotes that are whole cells of two lines are ditto marks.
  const std::string_view inside = trimmed(text.substr(1, close - 1));
  if (inside.find('\n') != std::string_view::npos && ends_cell(inside.front()) && ends_cell(inside.back()) &&
      inside.size() > 2)
    return std::nullopt;
  std::string_view after = text.substr(close + 1);
  if (separator_ != ' ') skip_blanks(after);
  if (!after.empty() && !ends_cell(after[0])) return std::nullopt;
  const Cell cell{inside, true};
  text = after;
  return cell;
}

Cell RecordReader::take_plain(std::string_view& text) const {
  const auto end_from = [&](std::size_t i) {
    while (i < text.size() && !ends_cell(text[i])) ++i;
    return i;
  };
  std::size_t end = end_from(0);
  // A blank does not part "Time (h)".
  if (separator_ == ' ' && (text.substr(end).starts_with(" (") || text.substr(end).starts_with(" [")) &&
      !text.starts_with('(') && !text.starts_with('['))
    end = end_from(end + 1);
  const Cell cell{trimmed(text.substr(0, end))};
  text.remove_prefix(end);
  return cell;
}

void RecordReader::split(std::string_view& text, TextRecord& record) const {
  for (bool more = true; more;) {
    skip_blanks(text);
    if (separator_ == ' ' && (text.empty() || text[0] == '\n')) break;
    if (record.cells.size() > detail::table_limits::columns) {
      if (record.comment) return;
      fail("{}, line {}: more than the limit of {} columns", source_, record.line,
           detail::table_limits::columns);
    }
    const std::optional<Cell> quoted = take_quoted(text);
    record.cells.push_back(quoted ? *quoted : take_plain(text));
    more = !text.empty() && text[0] != '\n';
    if (more) text.remove_prefix(1);
  }
}

bool RecordReader::next(TextRecord& record) {
  while (!rest_.empty()) {
    record.line = line_;
    record.cells.clear();
    skip_blanks(rest_);
    const std::string_view start = rest_;
    record.comment = is_comment(rest_);
    if (record.comment) {
      std::string_view line = rest_.substr(1, rest_.find('\n') - 1);
      rest_.remove_prefix(line.size() + 1);
      split(line, record);
    } else {
      split(rest_, record);
      line_ += std::ranges::count(start.substr(0, start.size() - rest_.size()), '\n');
    }
    record.text = start.substr(0, start.size() - rest_.size());
    record.last_line = line_++;
    if (!rest_.empty()) rest_.remove_prefix(1);
    if (record.extent() > 0) return true;
  }
  return false;
}

TableLayout find_layout(std::string_view text, char separator, std::string_view source) {
  // Excel's hint.
  if (separator == 0 && text.starts_with("sep=") && text.find('\n', 4) == 5) separator = text[4];
  if (separator == 0) {
    std::optional<TableLayout> of_text;  // One that finds no numbers counts only if no other does.
    // Commas come late, since they also stand in numbers and in prose.
    for (const char candidate : {'\t', ';', '|', ','}) {
      if (text.find(candidate) == std::string_view::npos) continue;
      const Sample sample(text, candidate, source);
      const std::optional<TableLayout> layout = sample.empty() ? std::nullopt : sample.layout();
      if (layout && sample.supports(*layout)) {
        if (sample.has_numbers()) return *layout;
        if (!of_text) of_text = layout;
      }
      if (!layout && sample.is_all_numbers()) separator = candidate;
    }
    if (of_text && separator == 0 && !Sample(text, ' ', source).is_all_numbers()) return *of_text;
  }
  const Sample sample(text, separator == 0 ? ' ' : separator, source);
  if (sample.empty()) fail("{} is empty", source);
  if (std::optional<TableLayout> layout = sample.layout()) return *layout;
  fail("{}, line {}: the table has no header; add a line above the data that names each column", source,
       sample.first_line());
}

}  // namespace costate::detail
