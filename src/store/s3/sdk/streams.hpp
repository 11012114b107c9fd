// The SDK's bodies are streams. These take no copy of the whole.
#pragma once

#include <algorithm>
#include <cstring>
#include <iostream>
#include <span>
#include <vector>

#include "base/file.hpp"
#include "layout/region.hpp"

namespace shardkeep {

/// Reads a range of a file.
class FileRangeStream : private std::streambuf, public std::iostream {
 public:
  FileRangeStream(const File& file, Range bytes)
      : std::iostream(this), file_(file), bytes_(bytes), next_(bytes.begin) {}

 private:
  using Buf = std::streambuf;

  Buf::int_type underflow() override {
    const auto size = std::min(std::ssize(buffer_), bytes_.end - next_);
    if (size <= 0) return Buf::traits_type::eof();
    file_.read(next_, std::as_writable_bytes(std::span(buffer_).first(size)));
    next_ += size;
    setg(buffer_.data(), buffer_.data(), buffer_.data() + size);
    return Buf::traits_type::to_int_type(buffer_[0]);
  }

  Buf::pos_type seekoff(Buf::off_type offset, std::ios::seekdir from, std::ios::openmode) override {
    const auto here = next_ - (egptr() - gptr());
    const auto target = offset + (from == std::ios::beg   ? bytes_.begin
                                  : from == std::ios::end ? bytes_.end
                                                          : here);
    if (target != here) {
      next_ = target;
      setg(nullptr, nullptr, nullptr);
    }
    return target - bytes_.begin;
  }
  Buf::pos_type seekpos(Buf::pos_type position, std::ios::openmode mode) override {
    return seekoff(position, std::ios::beg, mode);
  }

  const File& file_;
  Range bytes_;
  std::int64_t next_;
  std::vector<char> buffer_ = std::vector<char>(256 << 10);
};

/// Writes into the caller's memory. The body may be an error's XML instead, so its start is kept
/// for reading whatever the size of that memory.
class SpanStream : private std::streambuf, public std::iostream {
 public:
  explicit SpanStream(std::span<std::byte> out) : std::iostream(this), out_(out) {}

 private:
  using Buf = std::streambuf;

  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    const auto fitting = std::min(count, std::ssize(out_) - written_);
    if (fitting > 0) std::memcpy(&out_[written_], bytes, fitting);
    written_ += count;
    start_.append(bytes, std::min(count, 8192 - std::ssize(start_)));
    setg(start_.data(), start_.data(), start_.data() + start_.size());
    return count;
  }

  Buf::pos_type seekoff(Buf::off_type offset, std::ios::seekdir from,
                        std::ios::openmode mode) override {
    if ((mode & std::ios::out) != 0) return written_;
    offset += from == std::ios::beg   ? 0
              : from == std::ios::end ? egptr() - eback()
                                      : gptr() - eback();
    setg(eback(), eback() + std::clamp<std::int64_t>(offset, 0, egptr() - eback()), egptr());
    return gptr() - eback();
  }
  Buf::pos_type seekpos(Buf::pos_type position, std::ios::openmode mode) override {
    return seekoff(position, std::ios::beg, mode);
  }

  std::span<std::byte> out_;
  std::int64_t written_ = 0;
  std::string start_;
};

}  // namespace shardkeep
