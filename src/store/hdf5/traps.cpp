#include "store/hdf5/traps.hpp"

#include <shardkeep/error.hpp>

namespace shardkeep::hdf5 {
namespace {

/// Where the superblock of the HDF5 1.10 format says that the file is open for writing.
constexpr std::int64_t open_flag_offset = 11;

/// Gives `cause` once storage has answered, and the call has still looked stuck, this many times.
Watchdog::Probe after_sightings(File& file, int times, const char* cause,
                                std::function<bool()> looks_stuck) {
  return [&file, times, cause, looks_stuck = std::move(looks_stuck)]() mutable -> std::string {
    if (std::string refusal = try_directly(file); !refusal.empty()) return refusal;
    return looks_stuck() && --times <= 0 ? cause : "";
  };
}

}  // namespace

std::string try_directly(File& file, std::span<const Segment> segments) {
  try {
    file.write(0, "\x89HDF");  // This rank may have no segments, and the signature never changes.
    for (const auto& [offset, bytes] : segments) {
      const auto end = bytes.last(std::min<std::size_t>(bytes.size(), 4096));
      file.write(offset + (end.data() - bytes.data()), end);
    }
    return {};
  } catch (const Error& error) {
    return error.cause();
  }
}

Watchdog::Probe open_probe(File& file) {
  return after_sightings(
      file, 3, "H5Fopen does not return although storage answers, so it has failed on some rank",
      [] { return true; });
}

void CloseWatch::mark() {
  file_.write(open_flag_offset, "\1");
  marked_ = true;
}

Watchdog::Probe CloseWatch::probe() {
  return after_sightings(file_, 2, "H5Fclose could not write the file's metadata",
                         [this] { return is_still_marked(); });
}

void CloseWatch::unmark() {
  if (is_still_marked()) file_.write(open_flag_offset, std::string(1, '\0'));
}

bool CloseWatch::is_still_marked() const {
  try {
    std::byte flag{};
    if (marked_) file_.read(open_flag_offset, {&flag, 1});
    return flag != std::byte{};
  } catch (const Error&) {
    return true;  // A flag that cannot be read counts as set.
  }
}

}  // namespace shardkeep::hdf5
