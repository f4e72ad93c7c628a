#include "hdf5io/analysis/format.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cmath>
#include <ctime>
#include <cwchar>

#include "hdf5io/h5/h5.hpp"

namespace rankscope::analysis {
namespace {

constexpr std::size_t kDefaultWidth = 100, kLeastWidth = 60, kMostWidth = 160;
constexpr std::size_t kMostRuns = 8;  // in a list of numbers
constexpr std::size_t kLeastColumnWidth = 8;
constexpr std::string_view kGap = "  ", kEllipsis = "...";

std::string three_figures(double value, std::string_view unit) {
  const double magnitude = std::abs(value);
  return fmt::format("{:.{}f} {}", value, magnitude < 9.995 ? 2 : magnitude < 99.95 ? 1 : 0, unit);
}

struct Character {
  std::string_view bytes;
  char32_t code;
};

// `text` is valid UTF-8.
std::vector<Character> characters(std::string_view text) {
  std::vector<Character> result;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const std::size_t length = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    const std::string_view bytes = text.substr(0, length);
    char32_t code = length == 1 ? lead : lead & (0xFFU >> (length + 1));
    for (const char next : bytes.substr(1)) code = code << 6 | (next & 0x3F);
    result.push_back({bytes, code});
    text.remove_prefix(bytes.size());
  }
  return result;
}

std::size_t columns(char32_t code) {
  if (code < 0x80) return 1;
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  const int width = wcwidth(static_cast<wchar_t>(code));
  uselocale(before);
  return width < 0 ? 1 : width;
}

std::size_t columns(std::string_view text) {
  std::size_t total = 0;
  for (const Character& character : characters(text)) total += columns(character.code);
  return total;
}

bool reorders_text(char32_t code) {
  return code == 0x061C || code == 0x200E || code == 0x200F || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::size_t terminal_width() {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) return kDefaultWidth;
  return std::clamp<std::size_t>(window.ws_col, kLeastWidth, kMostWidth);
}

}  // namespace

std::string duration(std::int64_t ns) {
  const auto value = static_cast<double>(ns);
  if (ns == 0) return "0";
  if (std::abs(value) < 1e3) return fmt::format("{} ns", ns);
  if (std::abs(value) < 999.5e3) return three_figures(value / 1e3, "us");
  if (std::abs(value) < 999.5e6) return three_figures(value / 1e6, "ms");
  if (std::abs(value) < 7200e9) return three_figures(value / 1e9, "s");
  return three_figures(value / 3600e9, "h");
}

std::string size(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB", "TiB"}) {
    value /= 1024;
    if (value < 1024) return three_figures(value, unit);
  }
  return three_figures(value / 1024, "PiB");
}

std::string percent(double share) {
  const bool small = share != 0 && std::abs(share) < 0.0995;
  return fmt::format("{:.{}f}%", 100 * share, small ? 1 : 0);
}

std::string grouped(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t end = digits.size(); end > (number < 0 ? 4U : 3U);) digits.insert(end -= 3, ",");
  return digits;
}

std::string counted(std::int64_t number, std::string_view noun) {
  return fmt::format("{} {}{}", grouped(number), noun, number == 1 ? "" : "s");
}

std::string date(std::int64_t unix_ns) {
  const std::time_t seconds = unix_ns / 1'000'000'000;
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  char text[40];
  return {text, std::strftime(text, sizeof text, "%F %R UTC", &parts)};
}

std::string number_list(std::span<const std::int32_t> ascending) {
  std::string text;
  for (std::size_t first = 0, runs = 0; first < ascending.size(); ++runs) {
    if (runs == kMostRuns) return fmt::format("{} and {} more", text, ascending.size() - first);
    std::size_t last = first;
    while (last + 1 < ascending.size() && ascending[last + 1] - 1 == ascending[last]) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", ascending[first]);
    if (last > first) text += fmt::format("-{}", ascending[last]);
    first = last + 1;
  }
  return text;
}

std::string ranks_phrase(std::span<const std::int32_t> ascending) {
  return (ascending.size() == 1 ? "rank " : "ranks ") + number_list(ascending);
}

std::string capitalised(std::string text) {
  if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] += 'A' - 'a';
  return text;
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

std::string printable(std::string_view text) {
  const std::string valid = h5::valid_utf8(text);
  std::string safe;
  for (const auto& [bytes, code] : characters(valid)) {
    if (code < 0x20 || (code >= 0x7F && code < 0xA0)) {
      safe += fmt::format("\\x{:02x}", static_cast<unsigned>(code));
    } else if (reorders_text(code)) {
      safe += fmt::format("\\u{:04x}", static_cast<unsigned>(code));
    } else {
      safe += bytes;
    }
  }
  return safe;
}

std::string without_parameters(std::string_view function) {
  std::string_view name = function;
  if (name.ends_with(" const")) name = name.substr(0, name.rfind(' '));
  if (name.starts_with("void ")) name = name.substr(name.find(' ') + 1);
  if (!name.ends_with(')')) return std::string(function);
  int depth = 0;
  for (std::size_t at = name.size() - 1; at > 0; --at) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth == 0) return std::string(name[at - 1] == ' ' ? function : name.substr(0, at));
  }
  return std::string(function);
}

std::string shortened(std::string_view text, std::size_t width) {
  if (columns(text) <= width) return std::string(text);
  const std::vector<Character> all = characters(text);
  std::size_t room = width - std::min(width, kEllipsis.size());
  std::size_t tail_bytes = 0;
  std::size_t head_bytes = 0;
  const std::size_t head_room = room - room / 3;
  for (auto last = all.rbegin(); room >= head_room + columns(last->code); ++last) {
    room -= columns(last->code);
    tail_bytes += last->bytes.size();
  }
  for (auto first = all.begin(); room >= columns(first->code); ++first) {
    room -= columns(first->code);
    head_bytes += first->bytes.size();
  }
  return fmt::format("{}{}{}", text.substr(0, head_bytes), kEllipsis,
                     text.substr(text.size() - tail_bytes));
}

Page::Page() : width_(terminal_width()) {}

void Page::heading(std::string_view title) {
  blank_line();
  paragraph(title);
}

void Page::paragraph(std::string_view text, std::string_view lead) {
  const std::string safe = printable(text);
  text_ += lead;
  std::size_t used = lead.size();
  for (std::size_t start = 0; start < safe.size();) {
    const std::size_t end = std::min(safe.find(' ', start), safe.size());
    const std::string word = safe.substr(start, end - start);
    const std::size_t width = columns(word);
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

void Page::table(std::string_view alignment, const Row& titles, std::vector<Row> rows) {
  if (rows.empty()) return;
  // A column with nothing in it keeps a width of 0, and is left out.
  std::vector<std::size_t> widths(alignment.size());
  for (Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = printable(row[column]);
      if (row[column].empty()) continue;
      const std::size_t title = titles.empty() ? 0 : titles[column].size();
      widths[column] = std::max({widths[column], columns(row[column]), title});
    }
  }
  std::size_t total = 0;
  for (const std::size_t width : widths) total += width > 0 ? width + kGap.size() : 0;
  while (total > width_) {
    std::size_t* widest = nullptr;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      const std::size_t beat = widest != nullptr ? *widest : kLeastColumnWidth;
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
      const std::string cell = shortened(row[column], widths[column]);
      const std::string padding(widths[column] - columns(cell), ' ');
      line.append(kGap).append(alignment[column] == 'l' ? cell + padding : padding + cell);
    }
    text_.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
}

}  // namespace rankscope::analysis
