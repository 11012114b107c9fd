// A slot, as a restore and `shardkeep local ls` read it. The input is the file, with one zero in
// place of those that fill the seal's page.

#include <charconv>

#include <shardkeep/local.hpp>

#include "base/hash.hpp"
#include "store/local/description.hpp"
#include "store/local/slot_folder.hpp"
#include "targets.hpp"

namespace shardkeep {
namespace {

/// The number that follows `label` in a seal, if it is from 0 to `most`.
std::optional<std::size_t> number_after(std::string_view seal, std::string_view label,
                                        std::size_t most) {
  const auto at = seal.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  std::size_t number = 0;
  const auto read =
      std::from_chars(seal.data() + at + label.size(), seal.data() + seal.size(), number);
  return read.ec == std::errc() && number <= most ? std::optional(number) : std::nullopt;
}

/// Makes the pair that follows `label` the length and the checksum of `part`.
void describe(std::string& seal, std::string_view label, std::string_view part) {
  if (const auto at = seal.find(label); at != std::string::npos) {
    const auto start = at + label.size();
    seal.replace(start, seal.find(']', start) - start,
                 fmt::format("{},{}", part.size(), checksum(part)));
  }
}

/// Puts the right checksums on, or nothing would get past them.
std::string file_of(std::string_view text) {
  std::string seal(text.substr(0, text.find('\0')));
  std::string file(seal_bytes, '\0');
  file += text.substr(std::min(seal.size() + 1, text.size()));
  const auto start = number_after(seal, "\"trailer_offset\":", file.size());
  const auto trailer = std::string_view(file).substr(start.value_or(file.size()));
  // One in eight keeps the lengths that it claims.
  if (const auto index_bytes = number_after(seal, "\"index\":[", trailer.size());
      index_bytes && text.size() % 8 != 0) {
    describe(seal, "\"index\":[", trailer.substr(0, *index_bytes));
    describe(seal, "\"description\":[", trailer.substr(*index_bytes));
  }
  resealed(seal).copy(file.data(), seal_bytes);
  return file;
}

/// Most changes break the JSON of the seal or of the description, which all ends in one error.
bool has_broken_json(std::string_view text) {
  const auto seal_end = std::min(text.find('\0'), text.size());
  const auto head = text.substr(std::min(text.find("{\"attributes\""), text.size()));
  return !Json::accept(text.substr(0, seal_end)) || !Json::accept(head.substr(0, head.find('\n')));
}

void read_blocks(const SealedSlot& slot) {
  static Buffer room;
  for (const SlotEntry& entry : slot.index()) {
    require_success([&] {
      if (entry.bytes > 0) slot.read_to_check(entry.offset, room.get(entry.bytes));
    });
  }
}

void read_description(const SealedSlot& slot, bool write_again) {
  const Description description = Description::parse(slot.description());
  const auto& tensors = description.manifest.tensors;
  require_that(description.blocks() == std::ssize(description.checksums));
  require_that(description.pending_stats_bytes <= std::ssize(description.stats));
  for (int tensor = 0; tensor < std::ssize(tensors); ++tensor) {
    require_that(description.manifest.find(tensors[tensor].key) == &tensors[tensor]);
    require_that(digest_of(description.checksums_of(tensor)) == tensors[tensor].digest);
  }
  if (!write_again) return;
  const std::string written = description.bytes();
  require_success([&] { require_that(Description::parse(written).bytes() == written); });
}

}  // namespace

void fuzz_slot(const std::string& text) {
  static const fs::path path = [] {
    static SlotFolder folder(fs::current_path(), "run", random_id());
    folder.use();
    return folder.slot("job", 0, 0);
  }();
  static File file = File::open_to_write(path);
  // What takes longest is done for some inputs only.
  const bool is_thorough = checksum(text) % 32 == 0;
  if (!is_thorough && has_broken_json(text)) return;
  const std::string bytes = file_of(text);
  file.write(0, bytes);
  file.resize(std::ssize(bytes));

  const auto slot = SealedSlot::open(path);
  if (!slot) return;
  const Seal& seal = slot->seal();
  require_that(seal.rank >= 0 && seal.rank < seal.save.ranks);
  if (is_thorough) require_success([&] { require_that(list_local(".").at(0).saves.size() == 1); });
  read_blocks(*slot);
  read_description(*slot, is_thorough);
  if (!is_thorough) return;
  Buffer room;
  for (const SlotEntry& entry : slot->index()) slot->check(entry, room);
}

}  // namespace shardkeep
