#include "hdf5io/vocabulary/mpi_calls.hpp"

#include <cctype>

namespace rankscope {
namespace {

std::optional<MpiCall> look_up(std::string_view function, bool leaves_request) {
  for (const MpiRoleInfo& info : kMpiRoles) {
    for (std::string_view rest = info.functions; !rest.empty();) {
      const std::string_view listed = rest.substr(0, rest.find(' '));
      rest.remove_prefix(listed.size() + (listed == rest ? 0 : 1));
      const MpiRole role = *MpiRole::parse(info.key);
      if (listed == function) return MpiCall{role, listed, leaves_request || role == "start"};
    }
  }
  return std::nullopt;
}

// MPI marks a form that leaves a request in five ways: Send_init, Isend, Rput, File_iread,
// Comm_idup.
std::string without_request_mark(std::string name) {
  if (name.ends_with("_init")) return name.substr(0, name.rfind('_'));
  if (const std::size_t mark = name.find("_i"); mark == 4) return name.erase(mark + 1, 1);
  if (name.size() < 2 || (name[0] != 'I' && name[0] != 'R')) return "";
  return static_cast<char>(std::toupper(static_cast<unsigned char>(name[1]))) + name.substr(2);
}

}  // namespace

MpiCall classify_mpi(std::string_view name) {
  if (!name.starts_with("MPI_")) return {};
  name = name.substr(4, name.size() - (name.ends_with("_c") ? 6 : 4));
  if (const auto call = look_up(name, false)) return *call;
  return look_up(without_request_mark(std::string(name)), true).value_or(MpiCall{});
}

}  // namespace rankscope
