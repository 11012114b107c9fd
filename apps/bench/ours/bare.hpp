// Plain system calls on aligned memory: what the storage gives a program that does nothing else.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <system_error>

#include "measure.hpp"
#include "workload.hpp"

namespace bench {

/// Each rank moves an equal share of some bytes.
class Bare {
 public:
  explicit Bare(std::int64_t all_bytes)
      : bytes_(all_bytes / ranks() / 4096 * 4096),
        memory_(static_cast<std::uint32_t*>(std::aligned_alloc(2 << 20, bytes_ + (2 << 20)))) {
    madvise(memory_.get(), bytes_, MADV_HUGEPAGE);
    for (std::int64_t i = 0; i < bytes_ / 4; ++i) memory_.get()[i] = weight_bits(i + rank());
  }

  /// `way` may have the words `direct` and `shared`.
  void move(const fs::path& folder, const std::string& way, bool writing) const {
    constexpr std::int64_t call_bytes = 64 << 20;
    const bool shared = way.find("shared") != std::string::npos;
    const int direct = way.find("direct") != std::string::npos ? O_DIRECT : 0;
    const fs::path path = folder / std::to_string(shared ? 0 : rank());
    const int file = open(path.c_str(), (writing ? O_WRONLY | O_CREAT : O_RDONLY) | direct, 0600);
    const auto start = shared ? rank() * bytes_ : 0;
    // Direct writes that extend a file take turns.
    if (writing && direct != 0) fallocate(file, 0, start, bytes_);
    for (std::int64_t done = 0; done < bytes_; done += call_bytes) {
      const auto size = std::min(call_bytes, bytes_ - done);
      std::uint32_t* at = memory_.get() + done / 4;
      require((writing ? pwrite(file, at, size, start + done)
                       : pread(file, at, size, start + done)) == size);
    }
    require(!writing || fsync(file) == 0);
    close(file);
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  static void require(bool done) {
    if (!done) throw std::system_error(errno, std::generic_category(), "a bare read or write");
  }

  std::int64_t bytes_;
  std::unique_ptr<std::uint32_t, Free> memory_;
};

}  // namespace bench
