// Reads the frames of a running CPython from outside. Its threads do not stop, so every pointer is
// checked before it is believed.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "runtime/sampling/call_paths/image.hpp"
#include "runtime/sampling/python/layouts.hpp"

namespace rankscope::sampling::python {

// What a module exports, as linked. All are 0 unless it holds an interpreter.
struct Exports {
  std::uint64_t runtime = 0, code_type = 0, version = 0, new_in_3_10 = 0;
};

class Interpreter {
 public:
  struct Frames {
    std::vector<int> places;  // innermost first
    bool is_whole = false;
    bool is_collecting = false;
  };
  using ExportCache = std::map<const Module*, Exports>;

  // Null if the process has none, or has one that is not known; that leaves a note.
  static std::unique_ptr<Interpreter> find(Image& image, Modules& modules,
                                           drain::Recording& recording, ExportCache& exports);

  Interpreter(int pid, const Layout& layout, const Module& module, const Exports& addresses,
              Modules& modules, drain::Recording& recording);

  [[nodiscard]] const Module& module() const { return module_; }

  // Call it before each round of threads.
  void begin_round() { has_listed_ = false; }
  // Null for a thread that runs no Python. Good until the next call.
  const Frames* frames_of(int thread_id);
  [[nodiscard]] bool is_gil(std::uint64_t address) const { return address - gil_ < kGilBytes; }

 private:
  using Bytes = std::array<char, 192>;  // the start of a structure, with all that is read of it
  struct Code {
    std::array<std::uint64_t, 4> identity{};  // Its address alone may have been reused.
    int function = kNone, file = kNone;
    std::map<std::int64_t, int> places;  // by instruction
  };

  // A frame as it was last seen. Most of a stack stays as it is from one look to the next.
  struct KnownFrame {
    std::uint64_t code = 0, instruction = 0;
    int place = kNone;
  };

  std::optional<Bytes> read_frame(std::uint64_t address);
  std::optional<Bytes> read_structure(std::uint64_t address) const;
  void list_threads();
  std::optional<Bytes> thread_state(int thread_id);
  [[nodiscard]] int id_of(const Bytes& state) const;
  void walk(std::uint64_t frame);
  std::optional<int> place_of(const Bytes& frame);
  [[nodiscard]] std::optional<std::string> text_at(std::uint64_t address) const;

  int pid_;
  Layout layout_;
  const Module& module_;
  Exports addresses_;
  Modules& modules_;
  drain::Recording& recording_;
  std::uint64_t interpreter_ = 0, gil_ = 0;
  std::unordered_map<int, std::uint64_t> threads_;
  bool has_listed_ = false;
  std::unordered_map<std::uint64_t, Code> codes_;
  std::unordered_map<std::uint64_t, KnownFrame> known_frames_;  // by address
  std::array<char, 4096> block_{};
  std::uint64_t block_address_ = 0;
  std::size_t block_bytes_ = 0;
  Frames frames_;
};

}  // namespace rankscope::sampling::python
