#pragma once

#include <string>

namespace rankscope::write {

// Reads a finished profile from its storage, and throws unless every checksum holds: those of
// HDF5's metadata, and those of one `share` of the chunks, out of `shares`.
void read_back(const std::string& path, int share, int shares);

}  // namespace rankscope::write
