#include "state/walker.hpp"

#include <algorithm>
#include <ranges>

#include "base/buffer.hpp"
#include "base/error.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "catalog/manifest.hpp"
#include "device/piece.hpp"
#include "device/queue.hpp"
#include "layout/pieces.hpp"
#include "state/dealt.hpp"
#include "state/limits.hpp"

namespace shardkeep {

StateWalker::StateWalker(const State& state, int rank, int ranks, const VersionInfo* stored,
                         const Selection& selection, const OtherRanks& others)
    : state_(state),
      rank_(rank),
      ranks_(ranks),
      stored_(stored),
      load_(selection.load),
      scope_(selection.scope),
      others_(others) {}

Walked StateWalker::run() && {
  for (const State::Member& member : state_.members_) {
    annotate(Annotation::Kind::component, {member.name});
    left_out_ = is_left_out(load_, member.name) || !takes(member.role);
    if (member.lazy && stored_ != nullptr && !left_out_ && take_lazily(member)) continue;
    if (left_out_) annotate(Annotation::Kind::left_out, {member.name});
    if (left_out_ && member.role != Role::derived) continue;
    member_ = &member;
    names_.clear();
    for (const auto& [pattern, placement] : member.placements) {
      annotate(Annotation::Kind::pattern, {member.name, pattern});
    }
    for (const auto& [pattern, attributes] : member.attributes) {
      annotate(Annotation::Kind::pattern, {member.name, pattern});
    }
    at_site({.tensor = member.name}, [&] { member.walk(*this); });
  }
  follow_devices();
  const auto indices = devices_ | std::views::keys;
  const std::vector devices(indices.begin(), indices.end());
  for (const auto& rest : after_walk_) rest(devices);
  std::ranges::sort(walked_.tensors, {},
                    [](const Declared& tensor) -> auto& { return tensor.claim.facts.key; });
  walked_.annotations.assign(annotations_.begin(), annotations_.end());
  std::ranges::move(last_actions_, std::back_inserter(walked_.actions));
  return std::move(walked_);
}

/// Whichever thread copies, it sees the work that this one has queued.
void StateWalker::follow_devices() const {
  Mark queued;
  for (const auto [index, device] : devices_) {
    device->follow_program();
    if (pinned_for_ != nullptr) queued.add(*device, Lane::program);
  }
  if (pinned_for_ != nullptr && devices_.empty()) queued.add(*pinned_for_, Lane::program);
  queued.wait();
}

void StateWalker::after_walk(std::function<void(StateWalker&, const std::vector<int>&)> rest) {
  after_walk_.emplace_back([this, member = member_, left_out = left_out_,
                            rest = std::move(rest)](const std::vector<int>& devices) {
    member_ = member;
    left_out_ = left_out;
    names_.clear();
    at_site({.tensor = member->name}, [&] { rest(*this, devices); });
  });
}

void StateWalker::tensor(Slot slot, LocalTensor local) {
  if (Device* device = local.bytes ? device_of(*local.bytes) : nullptr)
    devices_[device->index()] = device;
  if (local.pinned_for != nullptr) pinned_for_ = local.pinned_for;
  const auto key = admit(slot);
  if (!key) return;
  if (stored_ == nullptr && !slot.buffer && (local.revision || local.lock_memory)) {
    if (!local.revision) local.revision = [] { return 0; };
    const auto captured = local.revision();
    walked_.revisions.push_back({*key, local.revision, captured, local.lock_memory});
  }
  const TensorInfo* theirs = stored_ == nullptr ? nullptr : stored_->find(*key);
  LocalTensor uncast = local;  // A tied weight may be stored, and so cast, under one name only.
  if ((load_.cast || foreign_[component()].cast) && theirs != nullptr &&
      theirs->dtype != local.dtype && can_cast(theirs->dtype, local.dtype)) {
    local.bytes = cast_piece(std::move(local.bytes), local.dtype, theirs->dtype);
    local.dtype = theirs->dtype;
  }
  TensorFacts& facts = add_tensor(*key, local, slot.placement);
  facts.buffer = slot.buffer;
  facts.may_differ = slot.may_differ;
  if (stored_ == nullptr) walked_.tensors.back().claim.precedence = slot.precedence;
  if (slot.own_name != slot.name) facts.own_name = std::move(slot.own_name);
  if (stored_ == nullptr && !slot.attributes.is_null())
    at_site({.tensor = key->text()}, [&] { save_attributes(*key, std::move(slot.attributes)); });
  if (!key->holder.empty() || volume(local.shape) == 0 || walked_.tensors.back().claim.own_rows)
    return;
  facts.tied_to = same_.add(*key, std::move(uncast), slot.placement, theirs);
}

void StateWalker::save_attributes(const TensorKey& key, Json attributes) {
  constexpr std::size_t max_name_bytes = 255;
  if (!attributes.is_object()) fail(ErrorKind::misuse, "its attributes must be a JSON object");
  for (const auto& [name, value] : attributes.items()) {
    if (name.empty() || name.size() > max_name_bytes || name.find('\0') != std::string::npos ||
        name == "dtype" || name == "own_name") {
      fail(ErrorKind::misuse, "the attribute name {:?} is empty, reserved or longer than {} bytes",
           name, max_name_bytes);
    }
  }
  if (!names_.emplace(attributes_prefix + key.name, "").second) return;  // Another holder's.
  save_value({.key = {key.component, attributes_prefix + key.name},
              .json = decode(encode(attributes)),
              .buffer = true});
}

void StateWalker::value(Slot slot, Json current, std::function<void(const Json&)> load) {
  // Several objects may load one shared value, as the optimizers of pipeline stages do.
  if (stored_ != nullptr && stored_value(slot.name) != nullptr) names_.erase({slot.name, ""});
  const auto key = admit(slot);
  if (!key) return;
  const auto* per_rank = std::get_if<PerRank>(&slot.placement.kind);
  const ErrorSite site{.tensor = key->text()};
  if (per_rank == nullptr && !std::holds_alternative<Placement::Replicated>(slot.placement.kind)) {
    throw Error(ErrorKind::misuse, "a value is either replicated or per rank", site);
  }
  if (stored_ == nullptr)
    return at_site(site, [&] {
      save_value({*key, std::move(current), 0, slot.buffer, slot.may_differ, slot.precedence});
    });
  annotate(Annotation::Kind::value, *key);
  const auto stored = per_rank == nullptr ? shared_value(*key) : own_value(*key, *per_rank);
  if (!stored || !load) return;
  walked_.actions.emplace_back([=] { at_site(site, [&] { load(stored()); }); });
}

void StateWalker::save_value(DeclaredValue value) {
  value.text_bytes = text_bytes(value.json);
  if (value.key.holder.empty()) {
    manifest_bytes_ += value_entry_bytes(value);
    require_within_limits(manifest_bytes_, 0);
    walked_.values.push_back(std::move(value));
    return;
  }
  require_within_limits(value.text_bytes, 0);
  const auto text = std::make_shared<std::string>(to_text(value.json));
  // Padding keeps the size, and so the plan, the same from one save to the next.
  text->resize(round_up(std::ssize(*text), text->size() < 1024 ? 64 : 1024), ' ');
  add_text(value.key, text);
}

Slot StateWalker::slot_of(const void* object, const std::string& own_name) {
  const auto leader = std::ranges::find(state_.members_, object, &State::Member::object);
  if (leader == state_.members_.end()) {
    fail(ErrorKind::misuse,
         "it follows an object that is not in the state; add that too, and name it in "
         "leave_out if it should not be loaded");
  }
  return slot_in(*leader, own_name);
}

bool StateWalker::will_load(const Slot& slot) const {
  if (stored_ == nullptr || skips(slot)) return false;
  return stored_->find(key_of(slot)) != nullptr || stored_value(slot.name) != nullptr;
}

std::optional<std::int64_t> StateWalker::stored_rows(const Slot& slot) const {
  const TensorInfo* tensor = will_load(slot) ? stored_->find(key_of(slot)) : nullptr;
  const auto& [kind, window, has_gaps] = slot.placement;
  if (tensor == nullptr || tensor->shape.empty() || tensor->is_json || window) return std::nullopt;
  if (std::holds_alternative<Placement::Dealt>(kind))
    return rows_dealt_to(rank_, ranks_, *stored_, *tensor);
  if (std::holds_alternative<Placement::Replicated>(kind) || std::holds_alternative<PerRank>(kind))
    return tensor->shape[0];
  return std::nullopt;
}

std::vector<std::string> StateWalker::unclaimed() {
  annotate(Annotation::Kind::takes_unclaimed, {component()});
  std::vector<std::string> names;
  for (const TensorKey& key :
       std::ranges::equal_range(others_.unclaimed, component(), {}, &TensorKey::component))
    names.push_back(key.name);
  return names;
}

std::map<std::string, std::string> StateWalker::share_stream(const std::string& stream,
                                                             const std::string& holder,
                                                             const std::string& digest) {
  annotate(Annotation::Kind::stream, {component(), stream, digest + holder});
  std::map<std::string, std::string> digests;
  for (const TensorKey& key : std::ranges::equal_range(
           others_.streams, TensorKey{component(), stream}, {}, without_holder))
    digests[key.holder.substr(digest.size())] = key.holder.substr(0, digest.size());
  return digests;
}

void StateWalker::adopt(ForeignNames names) {
  for (const auto& name : names.optional) annotate(Annotation::Kind::optional, {component(), name});
  ForeignNames& all = foreign_[component()];
  all.stored.merge(names.stored);
  all.cast = all.cast || names.cast;
}

void StateWalker::after_restore(std::function<void()> action) {
  if (stored_ == nullptr) return;
  last_actions_.emplace_back(
      [site = ErrorSite{.tensor = component()}, run = std::move(action)] { at_site(site, run); });
}

/// Its optimizer state is skipped as a whole. Skipping anything else leaves all of it out.
bool StateWalker::take_lazily(const State::Member& member) {
  bool with_optimizer = scope_ == Scope::everything;
  std::vector<TensorKey> optimizer_keys;
  for (const TensorInfo& tensor : stored_->tensors) {
    if (tensor.key.component != member.name) continue;
    const bool of_optimizer = member.lazy->is_optimizer_state(tensor.key.name);
    if (of_optimizer) optimizer_keys.push_back(tensor.key);
    if (!is_skipped(load_, tensor.key)) continue;
    with_optimizer = false;
    left_out_ = left_out_ || !of_optimizer;
  }
  if (left_out_) return false;
  annotate(Annotation::Kind::lazy, {member.name});
  for (const TensorKey& key : optimizer_keys) {
    if (!with_optimizer) annotate(Annotation::Kind::skipped, key);
  }
  walked_.lazy.push_back({{member.name, member.lazy}, with_optimizer});
  return true;
}

Slot StateWalker::slot_in(const State::Member& member, const std::string& own_name) {
  Slot slot{.name = member.names.to_stored(own_name), .own_name = own_name};
  slot.skipped = left_out_ || is_skipped(load_, {member.name, slot.name});
  if (const auto rename = load_.rename.find(member.name); rename != load_.rename.end()) {
    slot.name = rename->second.to_stored(slot.name);
  }
  const auto& foreign = foreign_[member.name].stored;
  if (const auto theirs = foreign.find(slot.name); theirs != foreign.end())
    slot.name = theirs->second;
  bool placed = false;
  for (const auto& [pattern, placement] : member.placements) {
    if (!matches(pattern, own_name)) continue;
    annotate(Annotation::Kind::matched_pattern, {member.name, pattern});
    if (!std::exchange(placed, true)) slot.placement = placement;
  }
  for (const auto& [pattern, attributes] : member.attributes) {
    if (!matches(pattern, own_name)) continue;
    annotate(Annotation::Kind::matched_pattern, {member.name, pattern});
    slot.attributes.update(attributes);
  }
  return slot;
}

TensorKey StateWalker::key_of(const Slot& slot) const {
  const auto* per_rank = std::get_if<PerRank>(&slot.placement.kind);
  if (per_rank == nullptr) return {component(), slot.name};
  return {component(), slot.name, per_rank->id.empty() ? std::to_string(rank_) : per_rank->id};
}

bool StateWalker::skips(const Slot& slot) const {
  return slot.skipped || is_skipped(load_, {component(), slot.name});
}

/// Checks an entry's name, and gives its key unless it is to be skipped.
std::optional<TensorKey> StateWalker::admit(const Slot& slot) {
  TensorKey key = key_of(slot);
  if (key.name.empty() || !is_utf8(key.name) || !is_utf8(key.holder)) {
    fail(ErrorKind::misuse, "the name {:?} is empty or is not UTF-8", key.name + key.holder);
  }
  if (!names_.emplace(key.name, key.holder).second) {
    fail(ErrorKind::misuse, "two entries have the name {:?}", key.name);
  }
  if (stored_ != nullptr && skips(slot)) {
    annotate(Annotation::Kind::skipped, {key.component, key.name});
    return std::nullopt;
  }
  if (const auto* per_rank = std::get_if<PerRank>(&slot.placement.kind);
      per_rank != nullptr && (per_rank->on_resize == OnResize::keep || per_rank->merge)) {
    annotate(Annotation::Kind::resizable, {key.component, key.name});
  }
  return key;
}

TensorFacts& StateWalker::add_tensor(const TensorKey& key, const LocalTensor& local,
                                     const Placement& placement) {
  try {
    manifest_bytes_ += tensor_entry_bytes(key);
    if (stored_ == nullptr) require_within_limits(manifest_bytes_, std::ssize(walked_.tensors) + 1);
    return walked_.tensors.emplace_back(declare(key, local, placement, rank_)).claim.facts;
  } catch (...) {
    throw current_error({.tensor = key.text()});
  }
}

void StateWalker::add_text(const TensorKey& key, const std::shared_ptr<std::string>& text) {
  add_tensor(key, host_tensor(text->data(), DType::uint8, {std::ssize(*text)}, {}, text), {})
      .is_json = true;
}

StateWalker::Getter StateWalker::shared_value(const TensorKey& key) const {
  const Json* value = stored_value(key.name);
  return value == nullptr ? Getter() : [value] { return *value; };
}

StateWalker::Getter StateWalker::fetch(const TensorInfo& stored) {
  const auto text = std::make_shared<std::string>(stored.is_json ? stored.bytes() : 0, ' ');
  add_text(stored.key, text);
  return [text] { return from_text(*text); };
}

StateWalker::Getter StateWalker::own_value(const TensorKey& key, const PerRank& options) {
  const TensorInfo* own = stored_->find(key);
  if (own != nullptr && (!options.merge || stored_->ranks == ranks_)) return fetch(*own);
  if (!options.merge) return {};
  std::map<std::string, Getter> all;
  for (auto other = std::ranges::upper_bound(stored_->tensors, TensorKey{key.component, key.name},
                                             {}, &TensorInfo::key);
       other != stored_->tensors.end() && other->key.component == key.component &&
       other->key.name == key.name;
       ++other) {
    all[other->key.holder] = fetch(*other);
  }
  if (all.empty()) return {};
  return [all, merge = options.merge] {
    std::map<std::string, Json> values;
    for (const auto& [id, get] : all) values[id] = get();
    return merge(values);
  };
}

std::vector<std::string> component_names(const State& state) {
  std::vector<std::string> names;
  for (const auto& member : StateWalker::members_of(state)) names.push_back(member.name);
  return names;
}

std::vector<LazyMember> lazy_members(const State& state) {
  std::vector<LazyMember> members;
  for (const auto& member : StateWalker::members_of(state)) {
    if (member.lazy) members.push_back({member.name, member.lazy});
  }
  return members;
}

Walked walk_to_save(const State& state, int rank) {
  const Selection everything;
  const OtherRanks unknown;
  return StateWalker(state, rank, 0, nullptr, everything, unknown).run();
}

Walked walk_to_restore(const State& state, int rank, int ranks, const VersionInfo& stored,
                       const Selection& selection, const OtherRanks& others) {
  return StateWalker(state, rank, ranks, &stored, selection, others).run();
}

}  // namespace shardkeep
