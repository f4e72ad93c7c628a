// Numbers, lists and tables as people read them, with names made safe for a terminal.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rankscope::analysis {

std::string duration(std::int64_t ns);                              // "4.10 s", "12.3 ms"
std::string size(std::int64_t bytes);                               // "512 B", "1.50 MiB"
std::string percent(double share);                                  // "92%", "3.5%"
std::string grouped(std::int64_t number);                           // "1,017"
std::string counted(std::int64_t number, std::string_view noun);    // "1 rank", "4 ranks"
std::string date(std::int64_t unix_ns);                             // "2025-01-31 14:05 UTC"
std::string number_list(std::span<const std::int32_t> ascending);   // "0-3,8", cut if long
std::string ranks_phrase(std::span<const std::int32_t> ascending);  // "rank 3", "ranks 0-3,8"
std::string capitalised(std::string text);
double ratio(double part, double whole);  // 0 when the whole is not positive

// Control characters, and those that reorder text, become visible escapes such as \x1b.
std::string printable(std::string_view text);
// A C++ function's name without its list of parameters.
std::string without_parameters(std::string_view function);
// At most `width` terminal columns of the text, its middle replaced by "...".
std::string shortened(std::string_view text, std::size_t width);

// Builds terminal output. Everything given to it passes through printable().
class Page {
 public:
  using Row = std::vector<std::string>;

  // As wide as standard output's terminal, within reason.
  Page();

  void heading(std::string_view title);
  // Wrapped at spaces, with later lines indented as far as `lead`.
  void paragraph(std::string_view text, std::string_view lead = "");
  // `alignment` has 'l' or 'r' per column. Left-aligned columns are shortened to fit.
  void table(std::string_view alignment, const Row& titles, std::vector<Row> rows);
  void blank_line() { text_ += '\n'; }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::size_t width_;
  std::string text_;
};

}  // namespace rankscope::analysis
