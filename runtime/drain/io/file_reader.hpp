// The agent's end of a process's page of files.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/drain/process.hpp"
#include "runtime/wire/io_page.hpp"

namespace rankscope::drain {

class FileReader {
 public:
  FileReader(Process& process, wire::io::Page& page) : process_(process), page_(&page) {}

  void pass(std::int64_t now_ns);
  void finish(std::int64_t end_ns);
  void read_from_a_copy();  // since reading frees the page's entries
  [[nodiscard]] std::optional<OpenCall> open_call(int thread_id) const;

 private:
  struct Seen {
    struct Totals {
      std::uint64_t calls = 0, bytes = 0, ticks = 0;
    };
    int name = kNone;
    std::array<Totals, wire::io::kCallCount> totals{};
  };

  void take_totals(bool of_open_files);
  void take_totals(std::size_t index);
  void take_long_calls();
  void emit(const wire::io::LongCall& call, std::int64_t end_ns, bool is_unfinished);
  int name_of(std::size_t index);
  [[nodiscard]] std::size_t capacity() const;

  Process& process_;
  wire::io::Page* page_;
  std::unique_ptr<wire::io::Page> copy_;
  std::vector<Seen> seen_;  // by file
  std::uint64_t tail_ = 0;
  std::uint32_t closings_ = 0;
  std::int64_t read_ns_ = 0;
};

}  // namespace rankscope::drain
