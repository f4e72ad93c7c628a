#include "runtime/sampling/python/interpreter.hpp"

#include <fmt/format.h>

#include <cstring>

#include "runtime/sampling/process_memory.hpp"
#include "runtime/sampling/python/line_table.hpp"

namespace rankscope::sampling::python {
namespace {

constexpr std::size_t kMaxThreads = 1024, kMaxDepth = 256, kMaxCodes = 2048;
constexpr std::int64_t kMaxCharacters = 1024, kMaxTableBytes = 1 << 20;
// Where glibc's thread keeps the kernel's id.
#ifdef __x86_64__
constexpr std::uint64_t kIdInPthread = 0x2d0;
#else
constexpr std::uint64_t kIdInPthread = 0xd0;
#endif

template <typename Value = std::uint64_t>
Value field(const auto& bytes, std::uint32_t offset) {
  Value value{};
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

void append_utf8(std::string& text, std::uint32_t character) {
  if (character < 0x80) return text.push_back(static_cast<char>(character));
  const int more = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80 >> more | character >> (6 * more));
  for (int shift = 6 * (more - 1); shift >= 0; shift -= 6)
    text += static_cast<char>(0x80 | (character >> shift & 63));
}

// Gives why it cannot be read, or fills in the layout.
std::string choose_layout(int pid, const Exports& addresses, Layout& layout) {
  constexpr std::uint64_t kFinalRelease = 0xf0, kPython310 = 0x030a00f0;
  if (addresses.version == 0 && addresses.new_in_3_10 == 0) return "is older than 3.10";
  const std::uint64_t version =
      addresses.version != 0 ? read_value(pid, addresses.version).value_or(0) : kPython310;
  const auto minor = static_cast<int>(version >> 16 & 0xff);
  const auto* known = std::ranges::find(kLayouts, minor, &Layout::minor);
  if (version >> 24 != 3 || known == std::end(kLayouts))
    return fmt::format("is {}.{}", version >> 24, minor);
  if ((version & 0xff) != kFinalRelease) return fmt::format("is a pre-release of 3.{}", minor);
  layout = *known;
  if (!layout.has_debug_offsets()) return "";
  const auto offsets = read_value<std::array<char, 1024>>(pid, addresses.runtime);
  if (!offsets || !std::string_view(offsets->data(), 8).starts_with("xdebugpy"))
    return "does not describe itself";
  if (field(*offsets, kIsFreeThreaded) != 0) return "is a free-threaded build";
  auto& [threads, gc, collecting, gil] = layout.interpreter;
  for (std::uint32_t* offset : {&layout.runtime.interpreter, &threads, &gc, &collecting, &gil})
    *offset = field<std::uint32_t>(*offsets, *offset);
  layout.runtime.interpreter += sizeof(void*);  // The main one comes after the list's head.
  return "";
}

}  // namespace

std::unique_ptr<Interpreter> Interpreter::find(Image& image, Modules& modules,
                                               drain::Recording& recording, ExportCache& exports) {
  constexpr std::string_view kNames[] = {"_PyRuntime", "PyCode_Type", "Py_Version", "Py_NewRef"};
  for (const auto& [start, region] : image.space().regions()) {
    Module& module = *region.module;
    if (!module.file_name().starts_with("python") && !module.file_name().starts_with("libpython"))
      continue;
    const auto [known, is_new] = exports.try_emplace(&module);
    if (is_new) {
      const auto found = exported_addresses(modules.reopen(module, image.pid()).get(), kNames);
      known->second = {found[0], found[1], found[2], found[3]};
    }
    Exports addresses = known->second;
    if (addresses.code_type == 0) continue;
    const auto linked = modules.site(module, region.file_offset, image.pid()).address;
    if (!linked) continue;
    for (std::uint64_t* address : {&addresses.runtime, &addresses.code_type, &addresses.version})
      *address += *address != 0 ? start - *linked : 0;
    // A process that cannot be read at all gets another note.
    if (!read_value(image.pid(), addresses.code_type)) return nullptr;
    Layout layout{};
    const std::string refusal = choose_layout(image.pid(), addresses, layout);
    if (refusal.empty())
      return std::make_unique<Interpreter>(image.pid(), layout, module, addresses, modules,
                                           recording);
    recording.note(
        "python-unknown",
        fmt::format("call paths show the interpreter's own functions, since {} {}; "
                    "rankscope reads CPython 3.{} to 3.{} with the GIL",
                    module.path, refusal, kLayouts[0].minor, std::end(kLayouts)[-1].minor));
    break;
  }
  return nullptr;
}

Interpreter::Interpreter(int pid, const Layout& layout, const Module& module,
                         const Exports& addresses, Modules& modules, drain::Recording& recording)
    : pid_(pid),
      layout_(layout),
      module_(module),
      addresses_(addresses),
      modules_(modules),
      recording_(recording) {}

// A small one may end just before a page that is not mapped.
std::optional<Interpreter::Bytes> Interpreter::read_structure(std::uint64_t address) const {
  Bytes bytes{};
  if (address % 8 != 0 || read_memory(pid_, address, bytes.data(), bytes.size()) == 0)
    return std::nullopt;
  return bytes;
}

// From 3.11 on, a frame lies just above its caller's, so one read gives many of one moment.
std::optional<Interpreter::Bytes> Interpreter::read_frame(std::uint64_t address) {
  constexpr std::uint64_t kPageBytes = 4096, kFrameBytes = 104;
  if (layout_.minor == 10) return read_structure(address);
  if (address < block_address_ || address + kFrameBytes > block_address_ + block_bytes_) {
    block_address_ = std::max(address & -kPageBytes, address + kFrameBytes - block_.size());
    block_bytes_ =
        read_memory(pid_, block_address_, block_.data(), address + kFrameBytes - block_address_);
    if (address + kFrameBytes > block_address_ + block_bytes_) return read_structure(address);
  }
  Bytes bytes{};
  std::memcpy(bytes.data(), &block_[address - block_address_], kFrameBytes);
  return bytes;
}

int Interpreter::id_of(const Bytes& state) const {
  const std::uint64_t id = field(state, layout_.thread.id);
  return layout_.minor == 10 ? read_value<int>(pid_, id + kIdInPthread).value_or(0)
                             : static_cast<int>(id);
}

void Interpreter::list_threads() {
  threads_.clear();
  interpreter_ = read_value(pid_, addresses_.runtime + layout_.runtime.interpreter).value_or(0);
  gil_ = layout_.runtime.gil != 0 ? addresses_.runtime + layout_.runtime.gil
                                  : interpreter_ + layout_.interpreter.gil;
  std::uint64_t address = read_value(pid_, interpreter_ + layout_.interpreter.threads).value_or(0);
  for (std::size_t count = 0; address != 0 && count < kMaxThreads; ++count) {
    const auto state = read_structure(address);
    if (!state || field(*state, kThreadsInterpreter) != interpreter_) return;
    // One that is being started has its starter's id for a moment, and is nearer the list's head.
    threads_[id_of(*state)] = address;
    address = field(*state, kNextThread);
  }
}

std::optional<Interpreter::Bytes> Interpreter::thread_state(int thread_id) {
  if (const auto known = threads_.find(thread_id); known != threads_.end()) {
    auto state = read_structure(known->second);
    if (state && field(*state, kThreadsInterpreter) == interpreter_ && id_of(*state) == thread_id)
      return state;
  }
  if (std::exchange(has_listed_, true)) return std::nullopt;
  list_threads();
  return thread_state(thread_id);
}

const Interpreter::Frames* Interpreter::frames_of(int thread_id) {
  constexpr int kAttempts = 3;
  frames_.is_whole = false;
  for (int attempt = 0; attempt < kAttempts && !frames_.is_whole; ++attempt) {
    const auto state = thread_state(thread_id);
    if (!state) return nullptr;
    std::uint64_t frame = field(*state, layout_.thread.frame);
    if (layout_.thread.frame_in_cframe >= 0)
      frame = read_value(pid_, frame + layout_.thread.frame_in_cframe).value_or(0);
    walk(frame);
    if (frames_.places.size() == kMaxDepth) break;
  }
  if (frames_.is_whole && frames_.places.empty()) return nullptr;
  const auto& at = layout_.interpreter;
  frames_.is_collecting = read_value<int>(pid_, interpreter_ + at.gc + at.collecting) == 1 &&
                          read_value(pid_, gil_ + kGilHolder) == threads_.at(thread_id);
  return &frames_;
}

void Interpreter::walk(std::uint64_t address) {
  frames_.places.clear();
  block_bytes_ = 0;
  if (known_frames_.size() >= kMaxCodes) known_frames_.clear();
  for (std::size_t steps = 0; address != 0; ++steps) {
    const auto frame = read_frame(address);
    if (!frame || frames_.places.size() == kMaxDepth || steps == 4 * kMaxDepth) return;
    KnownFrame& known =
        known_frames_[std::exchange(address, field(*frame, layout_.frame.previous))];
    if (layout_.frame.owner != 0 &&
        field<std::uint8_t>(*frame, layout_.frame.owner) >= kFirstInternalOwner) {
      continue;
    }
    const std::uint64_t code = field(*frame, layout_.frame.code);
    const std::uint64_t instruction = field(*frame, layout_.frame.instruction);
    if (code == 0 || known.code != code || known.instruction != instruction) {
      const std::optional<int> place = place_of(*frame);
      if (!place) return;
      known = {code, instruction, *place};
    }
    if (known.place != kNone) frames_.places.push_back(known.place);
  }
  frames_.is_whole = true;
}

// Gives kNone for the shim that the interpreter puts around a constructor.
std::optional<int> Interpreter::place_of(const Bytes& frame) {
  constexpr std::uint64_t kTagBits = 7;
  const std::uint64_t address = field(frame, layout_.frame.code) & ~kTagBits;
  const auto head = read_structure(address);
  if (!head || field(*head, kType) != addresses_.code_type) return std::nullopt;
  const auto& at = layout_.code;
  const auto first_line = field<std::int32_t>(*head, at.first_line);
  const decltype(Code::identity) identity = {field(*head, at.file), field(*head, at.name),
                                             field(*head, at.lines),
                                             static_cast<std::uint64_t>(first_line)};
  if (codes_.size() >= kMaxCodes) codes_.clear();
  Code& code = codes_[address];
  if (code.identity != identity) {
    const auto file = text_at(identity[0]);
    const auto name = text_at(identity[1]);
    if (!file || !name) return std::nullopt;
    if (*file == "__init__") return kNone;
    code = {identity,
            recording_.name(spool::make_name("python", *name, file->substr(file->rfind('/') + 1))),
            recording_.name(spool::make_name("source", *file))};
  }
  const std::int64_t instruction =
      layout_.minor == 10 ? field<std::int32_t>(frame, layout_.frame.instruction)
                          : static_cast<std::int64_t>(field(frame, layout_.frame.instruction) -
                                                      address - at.instructions) /
                                2;
  if (const auto known = code.places.find(instruction); known != code.places.end())
    return known->second;
  const auto bytes = read_value<std::int64_t>(pid_, identity[2] + kLength).value_or(-1);
  if (bytes < 0 || instruction < -1 || instruction > kMaxTableBytes) return std::nullopt;
  std::string table(std::min(bytes, kMaxTableBytes), '\0');
  table.resize(read_memory(pid_, identity[2] + kBytesData, table.data(), table.size()));
  return code.places[instruction] = modules_.place(
             code.function, code.file, line_of(layout_.minor, table, first_line, instruction));
}

std::optional<std::string> Interpreter::text_at(std::uint64_t address) const {
  const auto head = read_structure(address);
  if (!head) return std::nullopt;
  const auto state = field<std::uint8_t>(*head, kTextState);
  const std::size_t width = state >> 2 & 7;
  const bool is_compact = (state & 32) != 0;
  const bool is_ascii = (state & 64) != 0;
  const auto length = field<std::int64_t>(*head, kLength);
  if (!is_compact || (width != 1 && width != 2 && width != 4) || length < 0) return std::nullopt;
  std::string raw(std::min(length, kMaxCharacters) * width, '\0');
  const std::uint64_t data = address + (is_ascii ? layout_.text.ascii : layout_.text.compact);
  if (read_memory(pid_, data, raw.data(), raw.size()) != raw.size()) return std::nullopt;
  std::string text;
  for (std::size_t at = 0; at < raw.size(); at += width) {
    std::uint32_t character = 0;
    std::memcpy(&character, &raw[at], width);
    append_utf8(text, character);
  }
  return text;
}

}  // namespace rankscope::sampling::python
