#include "store/local/slot_sink.hpp"

#include "base/copy.hpp"
#include "base/hash.hpp"
#include "comm/messages.hpp"

namespace shardkeep {
namespace {

/// What one rank sends to its partners.
struct SlotImage {
  std::string seal_text = std::string(seal_bytes, '\0');
  Seal seal{};
  std::span<std::byte> blocks{};
  std::string trailer{};
};

/// Collective. Sends a part of `own` to the partners, and fills that part of the `others`.
template <class Part>
void trade(Comm& comm, const std::vector<int>& partners, SlotImage& own,
           std::map<int, SlotImage>& others, Part SlotImage::* part) {
  // Over TCP, messages of a few MiB take twice as long.
  constexpr std::size_t message_bytes = 256 << 10;
  const auto add = [&](ExchangeBuffer& buffer, int peer, SlotImage& image, std::size_t at) {
    const auto bytes = std::as_writable_bytes(std::span(image.*part));
    if (at >= bytes.size()) return false;
    buffer.messages.push_back(
        {peer, static_cast<std::int64_t>(std::min(message_bytes, bytes.size() - at)), &bytes[at]});
    return true;
  };
  // The order that all ranks share is by offset, then sender, then receiver.
  ExchangeBuffer outgoing;
  ExchangeBuffer incoming;
  for (std::size_t at = 0, added = 1; added > 0; at += message_bytes) {
    added = 0;
    for (const int partner : partners) added += add(outgoing, partner, own, at);
    for (auto& [rank, image] : others) added += add(incoming, rank, image, at);
  }
  exchange(comm, outgoing, incoming, [] {});
}

}  // namespace

void SlotSink::write(const std::vector<Block>& blocks) {
  const auto memory = slots_.own.memory();
  for (const auto& [tensor, offset_bytes, bytes, checksum] : blocks) {
    const std::less_equal<const std::byte*> not_after;
    const bool in_place = not_after(memory.data(), bytes.data()) &&
                          not_after(bytes.data() + bytes.size(), memory.data() + memory.size());
    const auto place =
        in_place ? bytes.data() - memory.data() : place_in_slot(end_, std::ssize(bytes));
    if (!in_place) {
      copy_past_cache(bytes.data(), memory.subspan(place, bytes.size()));
      end_ = place + std::ssize(bytes);
    }
    const auto block =
        description_.first_block(tensor) + offset_bytes / description_.manifest.block_bytes;
    index_.push_back({block, place, std::ssize(bytes), checksum});
    blocks_.push_back({tensor, offset_bytes, memory.subspan(place, bytes.size()), checksum});
  }
}

void SlotSink::finish(const std::vector<Checksums>& checksums) {
  for (const Checksums& table : checksums)
    description_.checksums.insert(description_.checksums.end(), table.begin(), table.end());
}

void SlotSink::seal(const LocalLabel& label) {
  SlotImage own;
  comm_.run_phase("local save: describe", [&] {
    const std::string_view index(reinterpret_cast<const char*>(index_.data()),
                                 index_.size() * sizeof(SlotEntry));
    const std::string description = comm_.is_root() ? description_.bytes() : "";
    own.seal = {label,
                comm_.rank(),
                end_,
                std::ssize(index),
                checksum(index),
                std::ssize(description),
                checksum(description)};
    own.seal.text().copy(own.seal_text.data(), seal_bytes);
    own.blocks = slots_.own.memory().subspan(seal_bytes, end_ - seal_bytes);
    own.trailer.append(index).append(description);
    slots_.own.close(own.seal, own.trailer);
  });

  std::map<int, SlotImage> others;
  for (const auto& [rank, slot] : slots_.copies) others[rank] = {};
  trade(comm_, slots_.partners, own, others, &SlotImage::seal_text);
  comm_.run_phase("local save: reserve the copies", [&] {
    for (auto& [rank, image] : others) {
      image.seal = Seal::parse(image.seal_text);
      image.blocks = slots_.copies.at(rank).open(image.seal.trailer_offset).subspan(seal_bytes);
      image.trailer.resize(image.seal.index_bytes + image.seal.description_bytes);
    }
  });
  comm_.timeout().set_phase("local save: copy");
  trade(comm_, slots_.partners, own, others, &SlotImage::blocks);
  trade(comm_, slots_.partners, own, others, &SlotImage::trailer);
  comm_.run_phase("local save: seal the copies", [&] {
    for (const auto& [rank, image] : others)
      slots_.copies.at(rank).close(image.seal, image.trailer);
  });
}

}  // namespace shardkeep
