#include "runtime/report/layout.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::report {
namespace {

constexpr std::size_t kDefaultWidth = 100, kMinWidth = 60, kMaxWidth = 160, kMinColumnWidth = 8;
constexpr std::string_view kGap = "  ";

std::size_t terminal_width() {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) return kDefaultWidth;
  return std::clamp<std::size_t>(window.ws_col, kMinWidth, kMaxWidth);
}

void print(std::string& text, const Layout::Paragraph& paragraph, std::size_t most_width) {
  const std::string safe = os::printable(paragraph.text);
  const std::size_t indent = paragraph.lead.size();
  text += paragraph.lead;
  std::size_t used = indent;
  for (std::size_t start = 0; start < safe.size();) {
    const std::size_t end = std::min(safe.find(' ', start), safe.size());
    const std::string word = safe.substr(start, end - start);
    const std::size_t width = os::display_width(word);
    if (start > 0 && used + 1 + width > most_width) {
      text.append("\n").append(indent, ' ');
      used = indent;
    } else if (start > 0) {
      text += ' ';
      ++used;
    }
    text += word;
    used += width;
    start = end + 1;
  }
  text += '\n';
}

// Left-aligned columns are shortened to fit.
std::vector<std::size_t> column_widths(const Layout::Table& table, std::size_t most_width) {
  std::vector<std::size_t> widths(table.alignment.size());
  const auto widen = [&](const Layout::Row& row) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], os::display_width(os::printable(row[column].text)));
  };
  widen(table.titles);
  std::ranges::for_each(table.rows, widen);
  std::size_t total = 0;
  for (const std::size_t width : widths) total += width + kGap.size();
  while (total > most_width) {
    std::size_t* widest = nullptr;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      const std::size_t beat = widest != nullptr ? *widest : kMinColumnWidth;
      if (table.alignment[column] == 'l' && widths[column] > beat) widest = &widths[column];
    }
    if (widest == nullptr) break;
    --*widest;
    --total;
  }
  return widths;
}

void print(std::string& text, const Layout::Table& table, std::size_t most_width) {
  const std::vector<std::size_t> widths = column_widths(table, most_width);
  const auto print_row = [&](const Layout::Row& row) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string cell = os::shortened(os::printable(row[column].text), widths[column]);
      const std::string padding(widths[column] - os::display_width(cell), ' ');
      line.append(kGap).append(table.alignment[column] == 'l' ? cell + padding : padding + cell);
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  };
  if (!table.titles.empty()) print_row(table.titles);
  std::ranges::for_each(table.rows, print_row);
}

}  // namespace

void Layout::heading(std::string_view title) {
  sections_.push_back({sections_.back().topic, std::string(title)});
}

void Layout::paragraph(std::string_view text, std::string_view lead) {
  sections_.back().blocks.emplace_back(Paragraph{std::string(text), std::string(lead)});
}

void Layout::table(std::string_view alignment, Row titles, std::vector<Row> rows) {
  if (rows.empty()) return;
  Table kept{.rows = std::vector<Row>(rows.size())};
  for (Row& row : rows) row.resize(alignment.size());
  for (std::size_t column = 0; column < alignment.size(); ++column) {
    if (std::ranges::all_of(rows, [&](const Row& row) { return row[column].text.empty(); }))
      continue;
    kept.alignment += alignment[column];
    if (!titles.empty()) kept.titles.push_back(std::move(titles[column]));
    for (std::size_t row = 0; row < rows.size(); ++row)
      kept.rows[row].push_back(std::move(rows[row][column]));
  }
  sections_.back().blocks.emplace_back(std::move(kept));
}

std::string Layout::text() const {
  const std::size_t width = terminal_width();
  std::string text;
  for (const Section& section : sections_) {
    if (!section.title.empty()) print(text += '\n', Paragraph{section.title}, width);
    for (const auto& block : section.blocks)
      std::visit([&](const auto& content) { print(text, content, width); }, block);
  }
  return text;
}

}  // namespace rankscope::report
