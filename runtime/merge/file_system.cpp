#include "runtime/merge/file_system.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include <algorithm>
#include <array>

#include "runtime/os/file.hpp"
#include "runtime/os/spawn.hpp"
#include "runtime/os/text.hpp"

namespace rankscope::merge {
namespace {

constexpr std::uint32_t kLustre = 0x0bd00bd0, kGpfs = 0x47504653;
constexpr std::uint32_t kXfs = 0x58465342, kZfs = 0x2fc12fc1, kOverlay = 0x794c7630;
// The local ones are here for writers on one node.
constexpr std::array<std::uint32_t, 8> kCoherent{
    kLustre, kGpfs, EXT4_SUPER_MAGIC, kXfs, TMPFS_MAGIC, BTRFS_SUPER_MAGIC, kZfs, kOverlay};

std::uint32_t type_of(const std::filesystem::path& folder) {
  struct statfs system {};
  return statfs(folder.c_str(), &system) == 0 ? static_cast<std::uint32_t>(system.f_type) : 0;
}

}  // namespace

bool may_share_writes(const std::filesystem::path& file) {
  if (std::ranges::count(kCoherent, type_of(file.parent_path())) == 0) return false;
  const os::UniqueFd opened = os::open_file(file, O_RDWR);
  struct flock lock {
    .l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = 1
  };
  return opened && fcntl(opened.get(), F_SETLK, &lock) == 0;
}

bool create_striped(const std::filesystem::path& file, int writers, std::int64_t events) {
  constexpr std::int64_t kEventsPerStripe = 2'000'000;  // about 12 MB
  const std::int64_t stripes = std::min<std::int64_t>(writers, events / kEventsPerStripe);
  if (stripes < 2 || type_of(file.parent_path()) != kLustre) return false;
  return os::wait_for(os::spawn({{"/usr/bin/env", "lfs", "setstripe", "--stripe-count",
                                  std::to_string(stripes), "--stripe-size", "4M", file},
                                 os::words_of(environ)})) == 0 &&
         exists(file);
}

}  // namespace rankscope::merge
