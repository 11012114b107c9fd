// Packs values into messages between ranks of one job. It is never stored, and trusts its input.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <shardkeep/version.hpp>

namespace shardkeep::wire {

[[nodiscard]] std::string json_to_bytes(const Json& value);
[[nodiscard]] Json json_from_bytes(std::string_view bytes);

/// A struct joins through a static `fields(self)` that ties its members.
template <class T>
auto fields_of(T& value) {
  if constexpr (std::is_same_v<std::remove_const_t<T>, TensorKey>) {
    return std::tie(value.component, value.name, value.holder);
  } else if constexpr (std::is_same_v<std::remove_const_t<T>, TensorInfo>) {
    return std::tie(value.key, value.dtype, value.shape, value.file, value.dataset,
                    value.offset_bytes, value.digest, value.is_json, value.layout, value.ranks,
                    value.holding);
  } else if constexpr (std::is_same_v<std::remove_const_t<T>, SaveCost>) {
    return std::tie(value.stall_seconds, value.seconds, value.written_bytes);
  } else if constexpr (std::is_same_v<std::remove_const_t<T>, Provenance>) {
    return std::tie(value.imported_from, value.adapter, value.model_folder, value.bare_weights,
                    value.bookkeeping, value.kept);
  } else if constexpr (std::is_same_v<std::remove_const_t<T>, Damage>) {
    return std::tie(value.path, value.tensor, value.cause);
  } else if constexpr (requires { value.second; }) {
    return std::tie(value.first, value.second);
  } else {
    return T::fields(value);
  }
}

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class T>
concept Sequence = requires(T sequence) { sequence.resize(0); };

template <class T>
concept Map = requires { typename T::mapped_type; };

template <class T>
concept Optional = requires(T optional) { optional.has_value(); };

template <class T>
void append(std::string& out, const T& value) {
  if constexpr (Plain<T>) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (std::is_same_v<T, Json>) {
    append(out, json_to_bytes(value));
  } else if constexpr (Optional<T>) {
    append(out, value.has_value());
    if (value) append(out, *value);
  } else if constexpr (Sequence<T> || Map<T>) {
    append(out, value.size());
    if constexpr (Plain<typename T::value_type>) {
      if (value.empty()) return;
      out.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
    } else {
      for (const auto& item : value) append(out, item);
    }
  } else {
    std::apply([&](const auto&... field) { (append(out, field), ...); }, fields_of(value));
  }
}

template <class T>
void take(std::string_view& in, T& value) {
  if constexpr (Plain<T>) {
    in.remove_prefix(in.copy(reinterpret_cast<char*>(&value), sizeof value));
  } else if constexpr (std::is_same_v<T, Json>) {
    std::string bytes;
    take(in, bytes);
    value = json_from_bytes(bytes);
  } else if constexpr (Optional<T>) {
    bool present = false;
    take(in, present);
    if (present) take(in, value.emplace());
  } else if constexpr (Map<T>) {
    std::vector<std::pair<typename T::key_type, typename T::mapped_type>> items;
    take(in, items);
    value = T(std::move_iterator(items.begin()), std::move_iterator(items.end()));
  } else if constexpr (Sequence<T>) {
    std::size_t size = 0;
    take(in, size);
    value.resize(size);
    if constexpr (Plain<typename T::value_type>) {
      if (size == 0) return;
      in.remove_prefix(in.copy(reinterpret_cast<char*>(value.data()), size * sizeof value[0]));
    } else {
      for (auto& item : value) take(in, item);
    }
  } else {
    std::apply([&](auto&... field) { (take(in, field), ...); }, fields_of(value));
  }
}

template <class T>
[[nodiscard]] std::string pack(const T& value) {
  std::string out;
  append(out, value);
  return out;
}

template <class T>
[[nodiscard]] T unpack(std::string_view in) {
  T value{};
  take(in, value);
  return value;
}

/// Unpacks values that were appended one after another.
template <class T>
[[nodiscard]] std::vector<T> unpack_all(std::string_view in) {
  std::vector<T> values;
  while (!in.empty()) take(in, values.emplace_back());
  return values;
}

}  // namespace shardkeep::wire
