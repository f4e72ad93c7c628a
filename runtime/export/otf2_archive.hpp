// An OTF2 archive being written: its files, its errors and its strings.
#pragma once

#include <otf2/otf2.h>

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "runtime/export/output.hpp"

namespace rankscope::exporting {

class Otf2Archive {
 public:
  // `path` is NAME.otf2, or a folder for traces.otf2. Only an earlier archive is ever replaced.
  explicit Otf2Archive(const std::string& path);
  Otf2Archive(const Otf2Archive&) = delete;
  Otf2Archive& operator=(const Otf2Archive&) = delete;
  ~Otf2Archive();

  void check(OTF2_ErrorCode code) const {
    if (code != OTF2_SUCCESS || !error_.empty()) fail();
  }

  // Locations are numbered from 0, as they are opened.
  OTF2_EvtWriter* open_location();
  // Gives the number of events that it wrote.
  std::uint64_t close_location(OTF2_EvtWriter* writer);

  // Call once all locations are closed.
  OTF2_GlobalDefWriter* begin_definitions();
  OTF2_StringRef string(const std::string& text);

  void commit();

 private:
  [[noreturn]] void fail() const;
  void check_replaceable() const;

  std::filesystem::path folder_;
  std::string name_;
  std::string error_;
  std::unique_ptr<ScratchFolder> scratch_;
  OTF2_Archive* archive_ = nullptr;
  OTF2_GlobalDefWriter* definitions_ = nullptr;
  OTF2_LocationRef locations_ = 0;
  std::map<std::string, OTF2_StringRef> strings_;
};

}  // namespace rankscope::exporting
