#include "runtime/spool/format.hpp"

#include "runtime/spool/archive.hpp"

namespace rankscope::spool {

std::string encode_catalog(const Catalog& catalog) { return pack(catalog); }
Catalog decode_catalog(std::string_view bytes) { return unpack<Catalog>(bytes); }

}  // namespace rankscope::spool
