#include "runtime/sort/scratch.hpp"

#include <system_error>

#include "runtime/os/space.hpp"

namespace rankscope::sort {

void Scratch::move_on() {
  folders_.erase(folders_.begin());
  end_ = -1;
  unchecked_bytes_ = 0;
}

Scratch::Piece Scratch::put(std::string_view bytes) {
  while (true) {
    // The node's disk is shared with other jobs, so it is filled only if nothing else is left.
    if (folders_.size() > 1 && (unchecked_bytes_ -= std::ssize(bytes)) < 0) {
      unchecked_bytes_ = std::min(os::space_of(folders_.front()).spare_bytes, kMaxUncheckedBytes) -
                         std::ssize(bytes);
      if (unchecked_bytes_ < 0 && os::space_of(folders_[1]).spare_bytes > 0) {
        move_on();
        continue;
      }
    }
    try {
      if (end_ < 0) {
        files_.push_back(spool::File::scratch(folders_.front()));
        end_ = 0;
      }
      files_.back().write(end_, bytes);
      const Piece piece{end_, static_cast<std::uint32_t>(bytes.size()),
                        static_cast<std::uint32_t>(files_.size() - 1)};
      end_ += std::ssize(bytes);
      return piece;
    } catch (const std::system_error& error) {
      if (folders_.size() == 1) {
        throw std::system_error(error.code(), "cannot sort in " + folders_.front().string());
      }
      move_on();
    }
  }
}

std::string Scratch::get(const Piece& piece) const {
  return files_[piece.file].read(piece.offset, piece.bytes);
}

}  // namespace rankscope::sort
