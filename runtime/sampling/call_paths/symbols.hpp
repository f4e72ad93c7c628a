// Functions, files and lines for addresses in one program or library.
//
// Debug information can take seconds and gigabytes to read, and a file may be damaged or change
// meanwhile. So a child process reads it, and the agent goes on draining.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/os/file.hpp"

namespace rankscope::sampling {

struct CodePoint {
  std::uint64_t address = 0;  // as linked
  // The address is a function's start, and the line wanted is that of its tail call.
  bool is_tail_call = false;

  auto operator<=>(const CodePoint&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct SourceFrame {
  std::string function, file;  // empty where unknown
  std::int32_t line = 0;
};

void fields(auto& io, SourceFrame& it) { io(it.function, it.file, it.line); }

struct Symbols {
  // For each point: its function, then the calls that are inlined there, outermost first.
  std::vector<std::vector<SourceFrame>> frames;
  bool is_whole = false;  // otherwise the search failed before it had the lines
};

void fields(auto& io, Symbols& it) { io(it.frames, it.is_whole); }

class SymbolSearch {
 public:
  // `points` ascend. Throws std::system_error.
  SymbolSearch(int descriptor, const std::vector<CodePoint>& points, bool wants_lines);
  SymbolSearch(const SymbolSearch&) = delete;
  SymbolSearch& operator=(const SymbolSearch&) = delete;
  ~SymbolSearch();

  bool wait(std::int64_t timeout_ns);  // whether it has ended
  // Ends it, and gives what it had found.
  Symbols take();

 private:
  void stop();

  int child_ = 0;
  os::UniqueFd answer_, lifeline_;
};

}  // namespace rankscope::sampling
