// From a copy of a thread's registers and stack to a row of the tree of call paths.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "runtime/drain/recording.hpp"
#include "runtime/sampling/call_paths/frame_rule.hpp"
#include "runtime/sampling/call_paths/object_file.hpp"

namespace rankscope::sampling {

struct CodeMapping {
  std::uint64_t start = 0, end = 0, file_offset = 0, inode = 0;
  std::string_view path;
};

// A mapped file, shared by all processes. It is read when a sample first needs it.
struct Module {
  struct Site {
    int name;
    FrameRule rule;
  };

  std::string path;
  std::uint64_t inode = 0;
  bool was_opened = false;
  std::int64_t modified_ns = 0;  // of the file at `path`, when it was opened
  std::unique_ptr<ObjectFile> object;
  std::unordered_map<std::uint64_t, Site> sites;  // by file offset
};

// Where one process has its code.
class AddressSpace {
 public:
  struct Region {
    std::uint64_t end, file_offset;
    Module* module;
  };

  void map(std::uint64_t start, Region region);  // replaces what it overlaps
  void clear() { regions_.clear(); }

  // The module and the offset in its file; null if nothing is known to be there.
  [[nodiscard]] std::pair<Module*, std::uint64_t> find(std::uint64_t address) const;

 private:
  std::map<std::uint64_t, Region> regions_;  // by start
};

class Unwinder {
 public:
  explicit Unwinder(drain::Recording& recording) : recording_(recording) {}

  void map(AddressSpace& space, const CodeMapping& mapping);
  void map_from_proc(AddressSpace& space, int pid);

  // A row of Catalog::stacks. `pid` need not be alive any more.
  int unwind(const AddressSpace& space, int pid, Registers registers, const StackCopy& stack);

  int unknown_stack();

 private:
  const Module::Site& site(Module& module, std::uint64_t file_offset, int pid);
  void open(Module& module, int pid);
  int function(std::string text, std::string_view object = {});

  drain::Recording& recording_;
  std::deque<Module> modules_;
  std::map<std::pair<std::string, std::uint64_t>, Module*> newest_;  // by path and inode
  std::size_t site_count_ = 0;
  std::size_t object_bytes_ = 0;
  std::vector<int> names_;  // of the path at hand, innermost first
};

}  // namespace rankscope::sampling
