#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "comm/comm.hpp"
#include "store/block_source.hpp"

namespace shardkeep {

/// A component that is too large to load. It refers to a stored version, and keeps only its changes
/// elsewhere. No call is collective, and all ranks make each between the same two agreements.
class LazyComponent {
 public:
  /// How a version comes to be the one that is referred to.
  struct Adoption {
    bool just_saved = false;  ///< It was made from this very component.
    bool warm_start = false;
    bool with_optimizer = true;
    bool check = false;  ///< Read this rank's share now, so that damage is found in time.
  };

  LazyComponent() = default;
  LazyComponent(const LazyComponent&) = delete;
  LazyComponent& operator=(const LazyComponent&) = delete;
  virtual ~LazyComponent() = default;

  /// Whether a tensor of it is optimizer state, which can be left out.
  [[nodiscard]] virtual bool is_optimizer_state(const std::string& name) const = 0;

  /// While it lives, this rank's later writes wait. Any thread may use it and end it.
  class Hold {
   public:
    Hold() = default;
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    virtual ~Hold() = default;

    /// Waits for the reads that are under way, and makes later ones wait too.
    virtual void exclude_reads() = 0;
  };

  /// Waits for the work that has been started.
  [[nodiscard]] virtual std::unique_ptr<Hold> hold() = 0;

  /// Before the walk of a save. Returns whether the version that has this id holds it as it is
  /// now, under this name and in blocks of this size. The walk then declares nothing.
  [[nodiscard]] virtual bool begin_save(const std::string& component, const std::string& parent_id,
                                        std::int64_t block_bytes) = 0;

  /// Checks that a version fits, and changes nothing. The result makes it the one that is referred
  /// to, and drops the changes. `source` is null, or lacks the component, if nothing is stored.
  [[nodiscard]] virtual std::function<void()> prepare(std::shared_ptr<BlockSource> source,
                                                      const std::string& component,
                                                      Adoption adoption) = 0;
  /// Makes every use fail with this until a version is adopted.
  virtual void refuse(const Error& why) = 0;
};

struct LazyMember {
  std::string name;
  std::shared_ptr<LazyComponent> component;
};

/// While it lives, no rank changes these components. With none it does nothing.
class HeldComponents {
 public:
  HeldComponents() = default;
  /// Collective.
  HeldComponents(Comm& comm, std::vector<LazyMember> members);

  /// Makes reads wait too.
  void exclude_reads();
  /// Collective. Makes them refer to a version as a whole, or to nothing.
  void adopt(Comm& comm, const std::shared_ptr<BlockSource>& source,
             LazyComponent::Adoption adoption);

  [[nodiscard]] const std::vector<LazyMember>& members() const { return members_; }

 private:
  std::vector<LazyMember> members_;
  std::vector<std::unique_ptr<LazyComponent::Hold>> holds_;
};

}  // namespace shardkeep
