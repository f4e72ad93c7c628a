#include "runtime/sort/scratch.hpp"

#include <system_error>

namespace rankscope::sort {

Scratch::Piece Scratch::put(std::string_view bytes) {
  while (true) {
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
      folders_.erase(folders_.begin());
      end_ = -1;
    }
  }
}

std::string Scratch::get(const Piece& piece) const {
  return files_[piece.file].read(piece.offset, piece.bytes);
}

}  // namespace rankscope::sort
