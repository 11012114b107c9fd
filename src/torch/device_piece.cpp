#include "torch/device_piece.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <array>
#include <cstring>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "layout/region.hpp"

namespace shardkeep {
namespace {

/// One for each device. The pool hands its streams out in turn, to the program too, so each further
/// one could put our copies behind the program's work.
c10::Stream side_stream(const c10::impl::VirtualGuardImpl& backend, c10::Device device) {
  static std::mutex mutex;
  static std::unordered_map<c10::Device, c10::Stream> streams;
  const std::scoped_lock lock(mutex);
  if (!streams.contains(device)) streams.emplace(device, backend.getStreamFromGlobalPool(device));
  return streams.at(device);
}

/// Moves bytes in chunks through two bounce buffers, so that the device fills or empties one while
/// the host works on the other. On a device they are pinned, from LibTorch's cache, which reuses
/// them.
class CopiedPiece final : public Piece {
 public:
  explicit CopiedPiece(const at::Tensor& tensor) : tensor_(tensor.variable_data()) {
    if (tensor_.is_cpu()) return;
    const c10::impl::VirtualGuardImpl backend(tensor_.device().type());
    side_ = side_stream(backend, tensor_.device());
    ready_.emplace(tensor_.device().type()).record(backend.getStream(tensor_.device()));
  }

  void read(std::int64_t offset, std::span<std::byte> out) override {
    const ChunkedCopy copy(*this, std::ssize(out));
    copy.start(0, offset, Way::to_host);
    for (std::int64_t chunk = 0; chunk < copy.chunks(); ++chunk) {
      copy.drain();
      copy.start(chunk + 1, offset, Way::to_host);
      const Range range = copy.range(chunk);
      std::memcpy(&out[range.begin], copy.buffer(chunk), range.size());
    }
  }

  void write(std::int64_t offset, std::span<const std::byte> in) override {
    const ChunkedCopy copy(*this, std::ssize(in));
    for (std::int64_t chunk = 0; chunk < copy.chunks(); ++chunk) {
      const Range range = copy.range(chunk);
      std::memcpy(copy.buffer(chunk), &in[range.begin], range.size());
      copy.drain();
      copy.start(chunk, offset, Way::from_host);
    }
    copy.drain();
  }

 private:
  enum class Way { to_host, from_host };
  static constexpr std::int64_t chunk_bytes = std::int64_t{8} << 20;

  /// One read or write, on the side stream.
  class ChunkedCopy {
   public:
    ChunkedCopy(const CopiedPiece& piece, std::int64_t bytes)
        : piece_(piece), bytes_(bytes), on_side_(piece.side_) {
      if (piece.side_) piece.ready_->block(*piece.side_);
      const auto options = at::TensorOptions(at::kByte).pinned_memory(piece.side_.has_value());
      for (std::int64_t i = 0; i < std::min<std::int64_t>(chunks(), 2); ++i) {
        buffers_[i] = at::empty({range(i).size()}, options);
      }
    }

    [[nodiscard]] std::int64_t chunks() const { return (bytes_ + chunk_bytes - 1) / chunk_bytes; }
    [[nodiscard]] Range range(std::int64_t chunk) const {
      return {chunk * chunk_bytes, std::min((chunk + 1) * chunk_bytes, bytes_)};
    }
    [[nodiscard]] std::byte* buffer(std::int64_t chunk) const {
      return static_cast<std::byte*>(buffers_[chunk % 2].data_ptr());
    }
    void drain() const {
      if (piece_.side_) piece_.side_->synchronize();
    }

    /// Queues the copy of a chunk, if there is such a chunk, as a few boxes of the tensor.
    void start(std::int64_t chunk, std::int64_t offset, Way way) const {
      if (chunk >= chunks()) return;
      const at::Tensor& tensor = piece_.tensor_;
      const at::Tensor whole = tensor.is_contiguous() ? tensor.view(-1) : tensor;
      const auto size = tensor.element_size();
      const Range elements{(offset + range(chunk).begin) / size,
                           (offset + range(chunk).end) / size};
      std::byte* place = buffer(chunk);
      for (const Box& box : boxes_of({whole_box(whole.sizes().vec()), elements})) {
        at::Tensor part = whole;
        for (std::int64_t axis = 0; axis < whole.dim(); ++axis) {
          part = part.narrow(axis, box.offset[axis], box.shape[axis]);
        }
        const at::Tensor host = at::from_blob(place, box.shape, tensor.dtype());
        // LibTorch may resolve a lazy conjugation or negation on the host, which cannot be queued.
        const bool queued = !tensor.is_conj() && !tensor.is_neg();
        if (way == Way::to_host) {
          host.copy_(part, queued);
        } else {
          part.copy_(host, queued);
        }
        place += part.nbytes();
      }
    }

   private:
    const CopiedPiece& piece_;
    std::int64_t bytes_;
    c10::InferenceMode no_autograd_;
    c10::OptionalStreamGuard on_side_;
    std::array<at::Tensor, 2> buffers_;
  };

  at::Tensor tensor_;
  std::optional<c10::Stream> side_;
  std::optional<c10::Event> ready_;
};

}  // namespace

std::shared_ptr<Piece> copied_piece(const at::Tensor& tensor) {
  return std::make_shared<CopiedPiece>(tensor);
}

}  // namespace shardkeep
