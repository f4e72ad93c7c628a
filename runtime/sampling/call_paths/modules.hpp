// The programs and libraries that the node's processes have mapped, and the places in them.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "hdf5io/vocabulary/frames.hpp"
#include "runtime/drain/recording.hpp"
#include "runtime/sampling/call_paths/object_file.hpp"
#include "runtime/sampling/call_paths/symbols.hpp"

namespace rankscope::sampling {

struct CodeMapping {
  std::uint64_t start = 0, end = 0, file_offset = 0, inode = 0;
  std::string_view path;
};

// A mapped file, shared by all processes. It is read when a sample first needs it.
struct Module {
  struct Site {
    FrameRule rule;
    std::optional<std::uint64_t> address, function;  // as linked: its own, and its function's
  };

  std::string path;
  std::uint64_t inode = 0;
  Library library = Library::kOther;
  bool was_opened = false;
  std::int64_t modified_ns = 0;  // when it was opened
  os::UniqueFd file;             // held, so that its names outlive it
  std::unique_ptr<ObjectFile> object;
  std::unordered_map<std::uint64_t, Site> sites;  // by file offset
  std::map<CodePoint, int> places;
  std::vector<CodePoint> unnamed;
  std::unordered_map<std::uint64_t, int> function_names;  // by their start

  [[nodiscard]] std::string_view file_name() const {
    return std::string_view(path).substr(path.rfind('/') + 1);
  }
};

// Where one process has its code.
class AddressSpace {
 public:
  struct Region {
    std::uint64_t end, file_offset;
    Module* module;
  };

  void map(std::uint64_t start, Region region);  // replaces what it overlaps
  void clear() { *this = {}; }
  [[nodiscard]] const std::map<std::uint64_t, Region>& regions() const { return regions_; }

  // The module and the offset in its file; null if nothing is known to be there.
  [[nodiscard]] std::pair<Module*, std::uint64_t> find(std::uint64_t address) const;

  // The function that the call before that address goes to, or 0 if it goes through a register.
  // Nothing if there is no call, or the process cannot be read.
  std::optional<std::uint64_t> callee_before(int pid, std::uint64_t return_address);

 private:
  std::map<std::uint64_t, Region> regions_;  // by start
  std::unordered_map<std::uint64_t, std::optional<std::uint64_t>> callees_;
};

class Modules {
 public:
  explicit Modules(drain::Recording& recording) : recording_(recording) {}

  void map(AddressSpace& space, const CodeMapping& mapping);
  // False if the process has ended.
  bool map_from_proc(AddressSpace& space, int pid);

  // Good until the next call. `pid` need not be alive any more.
  const Module::Site& site(Module& module, std::uint64_t file_offset, int pid);
  os::UniqueFd reopen(const Module& module, int pid) const;

  // A row of Catalog::places, which has the module's name until its own has been found.
  int place(Module& module, std::optional<CodePoint> point);
  // The same, where the names are known.
  int place(int function, int file, int line);

  // Finds names now and then, so that a part has most of them if the agent is lost.
  void poll(std::int64_t now_ns);
  void hurry();  // A process has ended, so its files may soon go.
  void finish();
  // Does not wait. True once all that was unnamed when it began has been looked for.
  bool find_all_names(bool begins);

 private:
  struct Search {
    Module* module;
    std::vector<CodePoint> points;
    std::unique_ptr<SymbolSearch> child;
    std::int64_t began_ns;
  };

  void open(Module& module, int pid);
  void begin_search(Module& module, bool wants_lines);
  void end_search();
  void name_place(Module& module, CodePoint point, const std::vector<SourceFrame>& frames);
  int function(const Module& module, std::string text);
  void note_missing(const Module& module, std::string_view what, std::string_view why);

  drain::Recording& recording_;
  std::deque<Module> modules_;
  std::map<std::pair<std::string, std::uint64_t>, Module*> newest_;  // by path and inode
  std::map<std::array<int, 3>, int> named_places_;
  std::size_t site_count_ = 0;
  std::size_t object_bytes_ = 0;
  std::deque<Module*> due_;
  std::optional<Search> search_;
  std::int64_t began_ns_ = wire::clock_ns(), searched_ns_ = began_ns_, hurried_ns_ = began_ns_;
};

}  // namespace rankscope::sampling
