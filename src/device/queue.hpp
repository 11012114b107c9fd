// The one way to a device: work is listed, and then queued all at once.
#pragma once

#include <map>

#include "device/array.hpp"
#include "device/fold.hpp"

namespace shardkeep {

/// A place in a lane of each of some devices. With none, it has passed.
class Mark {
 public:
  Mark() = default;
  Mark(Mark&& other) noexcept = default;
  Mark& operator=(Mark&& other) noexcept;
  ~Mark();

  void add(Device& device, Lane lane);
  void wait();
  /// For a destructor. A device that has failed touches no memory any more.
  void wait_or_give_up() noexcept;
  /// The thread's current streams wait for it. The host does not.
  void hold_program() const;

 private:
  std::vector<std::pair<Device*, int>> events_;
};

/// Host memory that any device copies to and from without the host.
class Pinned {
 public:
  Pinned() = default;
  Pinned(Device& device, std::int64_t bytes);

  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }

 private:
  std::shared_ptr<void> owner_;
  std::span<std::byte> memory_;
};

/// Host memory that is given here must be pinned or registered, and stay until a later mark has
/// passed.
class DeviceQueue {
 public:
  /// Bytes that are not contiguous pass through so much scratch memory on their device.
  static constexpr std::int64_t gather_bytes = 16 << 20;

  explicit DeviceQueue(Lane lane) : lane_(lane) {}

  void to_host(const DeviceRange& from, std::span<std::byte> to);
  void to_device(std::span<const std::byte> from, const DeviceRange& to);
  /// Whether a range can be folded where it lies. Any other has at most `gather_bytes`.
  [[nodiscard]] static bool folds_in_place(const DeviceRange& range);
  /// Lays the sums of the folds one after the other.
  void fold(const DeviceRange& range, std::span<const Fold> folds, std::span<std::byte> sums);
  /// Sets `flag`, which has two words, so that `is_raised` holds once all before it is done.
  void raise(Device& device, std::span<std::byte> flag);
  /// It makes no call on a device.
  [[nodiscard]] static bool is_raised(std::span<std::byte> flag);

  /// Queues what has been listed.
  void submit();
  /// Submits, and marks the end on each device that has been used.
  [[nodiscard]] Mark mark();

 private:
  struct Work {
    std::vector<DeviceOp> ops;
    Allocation gathered;
    Allocation sums;
    std::span<std::byte> sums_on_host;  // Where those that are waiting on the device belong.
  };

  enum class Way { to_scratch, from_scratch };

  /// Returns the address of the scratch memory.
  std::int64_t pass_through_scratch(const DeviceRange& range, Way way);
  [[nodiscard]] std::int64_t room_for_sums(Device& device, std::span<std::byte> on_host);
  static void fetch_sums(Work& work);

  Lane lane_;
  std::map<Device*, Work> work_;
};

}  // namespace shardkeep
