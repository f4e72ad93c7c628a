// The kinds of value that options take. Each parser throws BadValue, saying what it would accept.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/wire/layout.hpp"

namespace rankscope::options {

class BadValue : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// "20", "1.5s", "200ms", "5m", "1h", "01:30:00"; also "us" and "ns".
std::int64_t parse_duration_ns(std::string_view text);

// "4096", "500M", "1.5GiB": powers of 1024.
std::int64_t parse_size_bytes(std::string_view text);

// "mpi,nvtx", "all" or "none", as bits of wire::Source.
std::uint32_t parse_sources(std::string_view text);

// One of `choices`, in lower case.
std::string parse_choice(std::string_view text, const std::vector<std::string_view>& choices);

// "KEY=VALUE[,...]"
std::vector<std::pair<std::string, std::string>> parse_tags(std::string_view text);

// "0,4-7" or "all". A new one holds all ranks.
class RankList {
 public:
  static RankList parse(std::string_view text);
  [[nodiscard]] bool is_all() const { return ranges_.empty(); }
  [[nodiscard]] bool contains(int rank) const;
  [[nodiscard]] const std::vector<std::pair<int, int>>& ranges() const { return ranges_; }

 private:
  std::vector<std::pair<int, int>> ranges_;  // first and last
};

// Parts of names, between commas.
std::vector<std::string> parse_patterns(std::string_view text);

using wire::Trigger;

// "nvtx:RANGE[@DOMAIN][:SKIP[:COUNT]]", "cuda" or "pcontrol"
struct Capture {
  static Capture parse(std::string_view text);

  Trigger trigger = Trigger::kNone;
  std::string range;
  std::optional<std::string> domain;  // any, if absent
  std::int64_t skip = 0;
  std::optional<std::int64_t> count;
};

}  // namespace rankscope::options
