#include "runtime/export/otf2_archive.hpp"

#include <fmt/format.h>

#include <cstdarg>
#include <cstdlib>
#include <utility>

#include "runtime/os/text.hpp"

namespace rankscope::exporting {
namespace {

namespace fs = std::filesystem;

// A definition must fit in one chunk.
constexpr std::size_t kLongestString = 1 << 16;

OTF2_ErrorCode remember_error(void* first_error, const char*, std::uint64_t, const char*,
                              OTF2_ErrorCode code, const char*, va_list) {
  auto& error = *static_cast<std::string*>(first_error);
  if (code > OTF2_SUCCESS && error.empty()) error = OTF2_Error_GetDescription(code);
  return code;
}

OTF2_FlushType always_flush(void*, OTF2_FileType, OTF2_LocationRef, void*, bool) {
  return OTF2_FLUSH;
}

// Refusing a second chunk makes the library flush the first. Left alone, it keeps 128 MiB for
// each location.
void* allocate_one_chunk(void*, OTF2_FileType, OTF2_LocationRef, void** chunk, std::uint64_t size) {
  return *chunk != nullptr ? nullptr : *chunk = std::malloc(size);
}
void free_chunk(void*, OTF2_FileType, OTF2_LocationRef, void** chunk, bool) {
  std::free(std::exchange(*chunk, nullptr));
}

constexpr OTF2_FlushCallbacks kFlush{always_flush, nullptr};
constexpr OTF2_MemoryCallbacks kMemory{allocate_one_chunk, free_chunk};

}  // namespace

Otf2Archive::Otf2Archive(const std::string& path) {
  if (path == "-" || path.empty()) {
    throw std::runtime_error("an OTF2 trace is several files: give a folder or NAME.otf2");
  }
  const fs::path given = fs::absolute(path);
  const bool is_anchor = given.extension() == ".otf2";
  folder_ = is_anchor ? given.parent_path() : given;
  name_ = is_anchor ? given.stem() : "traces";
  check_replaceable();
  fs::path existing = folder_;
  while (!fs::exists(existing)) existing = existing.parent_path();
  scratch_ = std::make_unique<ScratchFolder>(existing);
  OTF2_Error_RegisterCallback(remember_error, &error_);
  archive_ = OTF2_Archive_Open(scratch_->path().c_str(), name_.c_str(), OTF2_FILEMODE_WRITE,
                               OTF2_CHUNK_SIZE_MIN, OTF2_CHUNK_SIZE_DEFINITIONS_DEFAULT,
                               OTF2_SUBSTRATE_POSIX, OTF2_COMPRESSION_NONE);
  // Errors here are remembered, and reported by the first use, once the destructor is armed.
  OTF2_Archive_SetFlushCallbacks(archive_, &kFlush, nullptr);
  OTF2_Archive_SetMemoryCallbacks(archive_, &kMemory, nullptr);
  OTF2_Archive_SetSerialCollectiveCallbacks(archive_);
  OTF2_Archive_SetCreator(archive_, "rankscope " RANKSCOPE_VERSION);
  OTF2_Archive_OpenEvtFiles(archive_);
}

Otf2Archive::~Otf2Archive() {
  if (archive_ != nullptr) OTF2_Archive_Close(archive_);
  OTF2_Error_RegisterCallback(nullptr, nullptr);
}

void Otf2Archive::fail() const {
  throw std::runtime_error(fmt::format("cannot write {}.otf2: {}", (folder_ / name_).string(),
                                       error_.empty() ? "libotf2 gave no cause" : error_));
}

void Otf2Archive::check_replaceable() const {
  const auto refuse = [](const fs::path& path) {
    throw std::runtime_error(
        fmt::format("{} is in the way of the OTF2 trace: choose another output", path.string()));
  };
  if (fs::exists(folder_) && !fs::is_directory(folder_)) refuse(folder_);
  const fs::path events = folder_ / name_, anchor = folder_ / (name_ + ".otf2");
  if (!fs::is_regular_file(anchor)) {
    for (const fs::path& path : {anchor, events, folder_ / (name_ + ".def")}) {
      if (fs::exists(path)) refuse(path);
    }
    return;
  }
  if (!fs::is_directory(events)) refuse(fs::exists(events) ? events : anchor);
  for (const fs::path& file : fs::directory_iterator(events)) {
    if (file.extension() != ".evt" && file.extension() != ".def") refuse(file);
  }
}

OTF2_EvtWriter* Otf2Archive::open_location() {
  OTF2_EvtWriter* writer = OTF2_Archive_GetEvtWriter(archive_, locations_++);
  if (writer == nullptr) fail();
  return writer;
}

std::uint64_t Otf2Archive::close_location(OTF2_EvtWriter* writer) {
  std::uint64_t events = 0;
  check(OTF2_EvtWriter_GetNumberOfEvents(writer, &events));
  check(OTF2_Archive_CloseEvtWriter(archive_, writer));
  return events;
}

OTF2_GlobalDefWriter* Otf2Archive::begin_definitions() {
  check(OTF2_Archive_CloseEvtFiles(archive_));
  // Readers expect local definitions, even empty ones.
  check(OTF2_Archive_OpenDefFiles(archive_));
  for (OTF2_LocationRef location = 0; location < locations_; ++location) {
    check(OTF2_Archive_CloseDefWriter(archive_, OTF2_Archive_GetDefWriter(archive_, location)));
  }
  check(OTF2_Archive_CloseDefFiles(archive_));
  definitions_ = OTF2_Archive_GetGlobalDefWriter(archive_);
  if (definitions_ == nullptr) fail();
  return definitions_;
}

OTF2_StringRef Otf2Archive::string(const std::string& text) {
  const auto [entry, added] =
      strings_.emplace(os::printable(text).substr(0, kLongestString), strings_.size());
  if (added) {
    check(OTF2_GlobalDefWriter_WriteString(definitions_, entry->second, entry->first.c_str()));
  }
  return entry->second;
}

void Otf2Archive::commit() {
  check(OTF2_Archive_Close(std::exchange(archive_, nullptr)));
  fs::create_directories(folder_);
  // The anchor goes first and comes back last, so that it never names a mixture.
  fs::remove(folder_ / (name_ + ".otf2"));
  fs::remove_all(folder_ / name_);
  for (const char* suffix : {"", ".def", ".otf2"}) {
    fs::rename(scratch_->path() / (name_ + suffix), folder_ / (name_ + suffix));
  }
}

}  // namespace rankscope::exporting
