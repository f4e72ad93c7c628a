#pragma once

#include <filesystem>

#include "runtime/options/settings.hpp"
#include "runtime/os/file.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::drain {

// The folder in which a step's recorders make their files, with its control page.
class SessionFolder {
 public:
  // `path` is an existing private folder. Throws if the control page cannot be made there.
  SessionFolder(std::filesystem::path path, const options::Settings& settings);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] wire::Control& control() const { return *control_.as<wire::Control>(); }
  [[nodiscard]] bool ticks_are_cycles() const { return ticks_are_cycles_; }

  void ring_doorbell() const;
  // Returns early if the doorbell no longer reads `rings`.
  void wait_for_doorbell(std::uint32_t rings, std::int64_t timeout_ns) const;

 private:
  std::filesystem::path path_;
  os::Mapping control_;
  bool ticks_are_cycles_;
};

}  // namespace rankscope::drain
