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

}  // namespace

Layout::Layout() : width_(terminal_width()) {}

void Layout::heading(std::string_view title) {
  blank_line();
  paragraph(title);
}

void Layout::paragraph(std::string_view text, std::string_view lead) {
  const std::string safe = os::printable(text);
  text_ += lead;
  std::size_t used = lead.size();
  for (std::size_t start = 0; start < safe.size();) {
    const std::size_t end = std::min(safe.find(' ', start), safe.size());
    const std::string word = safe.substr(start, end - start);
    const std::size_t width = os::display_width(word);
    if (start > 0 && used + 1 + width > width_) {
      text_.append("\n").append(lead.size(), ' ');
      used = lead.size();
    } else if (start > 0) {
      text_ += ' ';
      ++used;
    }
    text_ += word;
    used += width;
    start = end + 1;
  }
  text_ += '\n';
}

void Layout::table(std::string_view alignment, const Row& titles, std::vector<Row> rows) {
  if (rows.empty()) return;
  // A column with nothing in it keeps a width of 0, and is left out.
  std::vector<std::size_t> widths(alignment.size());
  for (Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = os::printable(row[column]);
      if (row[column].empty()) continue;
      const std::size_t title = titles.empty() ? 0 : titles[column].size();
      widths[column] = std::max({widths[column], os::display_width(row[column]), title});
    }
  }
  std::size_t total = 0;
  for (const std::size_t width : widths) total += width > 0 ? width + kGap.size() : 0;
  while (total > width_) {
    std::size_t* widest = nullptr;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      const std::size_t beat = widest != nullptr ? *widest : kMinColumnWidth;
      if (alignment[column] == 'l' && widths[column] > beat) widest = &widths[column];
    }
    if (widest == nullptr) break;
    --*widest;
    --total;
  }
  if (!titles.empty()) rows.insert(rows.begin(), titles);
  for (const Row& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      if (widths[column] == 0) continue;
      const std::string cell = os::shortened(row[column], widths[column]);
      const std::string padding(widths[column] - os::display_width(cell), ' ');
      line.append(kGap).append(alignment[column] == 'l' ? cell + padding : padding + cell);
    }
    text_.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
}

}  // namespace rankscope::report
