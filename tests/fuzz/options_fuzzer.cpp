// libFuzzer target for every parser of text that a user or a peer supplies. The first byte picks
// the option.
#include <cstdlib>

#include "runtime/ipc/messages.hpp"
#include "runtime/options/settings.hpp"
#include "runtime/os/secrets.hpp"
#include "runtime/os/text.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rankscope;
  if (size == 0) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data) + 1, size - 1);
  const auto table = options::option_table();
  const std::string name = table[data[0] % table.size()].name;
  options::Settings settings;
  try {
    settings.set(name, text, name);
    if (settings.delay_ns < 0 || settings.interval_ns <= 0) std::abort();
    settings.read_site_argument(text);
  } catch (const options::BadValue& error) {
    if (os::valid_utf8(error.what()) != error.what()) std::abort();
  }

  const auto words = os::split(text, '\n');
  const std::string masked = os::masked_command({words.begin(), words.end()});
  if (os::valid_utf8(masked) != masked) std::abort();

  const std::string encoded = ipc::Fields::decode(text).encode();
  if (ipc::Fields::decode(encoded).encode() != encoded) std::abort();
  (void)ipc::Fields::decode(text).as<ipc::Envelope>();
  (void)ipc::Fields::decode(text).as<ipc::Roster>();
  return 0;
}
