#include "hdf5io/vocabulary/nccl.hpp"

#include <cctype>

namespace rankscope {

NcclRole classify_nccl(std::string_view name) {
  constexpr std::size_t kLongestKey = 20;
  if (!name.starts_with("nccl")) return "other";
  std::string letters;
  for (const unsigned char letter : name.substr(4, kLongestKey)) {
    if (std::isalpha(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  for (const NcclRoleInfo& role : kNcclRoles) {
    if (letters.starts_with(role.key)) return NcclRole::parse(role.key).value_or(NcclRole("other"));
  }
  return "other";
}

}  // namespace rankscope
