/// @file
/// It lets `State::add` take numbers, strings, arrays, vectors and vectors of structs.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <utility>

#include <shardkeep/error.hpp>
#include <shardkeep/state.hpp>

namespace shardkeep {
namespace detail {

/// The dtype and the shape of a number, or of a fixed array of numbers.
template <class T>
struct Element;

template <class T>
concept Numeric = requires { Element<T>::dtype; };

template <DType Type>
struct Scalar {
  static constexpr DType dtype = Type;
  static Shape shape(Shape outer) { return outer; }
};

template <class T>
constexpr DType integer_dtype() {
  constexpr std::array is_signed{DType::int8, DType::int16, DType::int32, DType::int64};
  constexpr std::array is_not{DType::uint8, DType::uint16, DType::uint32, DType::uint64};
  if (std::same_as<T, bool>) return DType::boolean;
  return (std::is_signed_v<T> ? is_signed : is_not)[std::countr_zero(sizeof(T))];
}

// clang-format off
template <std::integral T> requires(sizeof(T) <= 8) struct Element<T> : Scalar<integer_dtype<T>()> {};
template <class T> requires std::is_enum_v<T> struct Element<T> : Element<std::underlying_type_t<T>> {};
template <> struct Element<float> : Scalar<DType::float32> {};
template <> struct Element<double> : Scalar<DType::float64> {};
template <> struct Element<std::complex<float>> : Scalar<DType::complex64> {};
template <> struct Element<std::complex<double>> : Scalar<DType::complex128> {};
// clang-format on

template <Numeric T, std::size_t Size>
struct Element<std::array<T, Size>> : Element<T> {
  static Shape shape(Shape outer) {
    outer.push_back(Size);
    return Element<T>::shape(std::move(outer));
  }
};

template <Numeric T, std::size_t Size>
struct Element<T[Size]> : Element<std::array<T, Size>> {};  // NOLINT(modernize-avoid-c-arrays)

/// The rows that a restore fills. If their number is another than that of `live`, they are new
/// ones, which take its place once the restore has succeeded.
template <class T>
std::pair<std::vector<T>*, std::shared_ptr<void>> sized(Entries& entries, const Slot& slot,
                                                        std::vector<T>& live) {
  const auto rows = entries.stored_rows(slot);
  if (!rows || *rows == std::ssize(live)) return {&live, nullptr};
  const auto room = std::make_shared<std::vector<T>>(*rows);
  entries.after_restore([&live, room] { live.swap(*room); });
  return {room.get(), room};
}

}  // namespace detail

/// `state.add("time", time)`, for a number or a string. It is stored as a value.
template <class T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::same_as<T, std::string>
struct Adapter<T> {
  static Component component(T& live) {
    return [&live](Entries& entries) {
      entries.value(only_entry, live, [&live](const Json& stored) {
        const bool is_of_kind = std::same_as<T, std::string> ? stored.is_string()
                                : std::same_as<T, bool>      ? stored.is_boolean()
                                                             : stored.is_number();
        if (!is_of_kind || !holds(stored)) {
          throw Error(ErrorKind::mismatch,
                      "the variable cannot hold " + printable(stored.dump().substr(0, 80)));
        }
        live = stored.get<T>();
      });
    };
  }

 private:
  static bool holds(const Json& stored) {
    if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      return stored.is_number_integer() && Json(+stored.get<T>()).dump() == stored.dump();
    } else if constexpr (std::same_as<T, float>) {
      return stored.get<float>() == stored.get<double>() || std::isnan(stored.get<double>());
    } else {
      return true;
    }
  }
};

/// `state.add("history", history[, placement])`, for a vector of numbers or of `std::array`s of
/// them. A restore gives it its length, if it is replicated, per rank or dealt.
template <detail::Numeric T>
  requires(!std::same_as<T, bool>)
struct Adapter<std::vector<T>> {
  static Component component(std::vector<T>& live) {
    return [&live](Entries& entries) {
      const Slot slot = entries.slot(only_entry);
      const auto [rows, owner] = detail::sized(entries, slot, live);
      entries.tensor(slot, host_tensor(rows->data(), detail::Element<T>::dtype,
                                       detail::Element<T>::shape({std::ssize(*rows)}), {}, owner));
    };
  }
};

/// `state.add("box", box[, placement])`, for a C array, a `std::array` or a complex number.
template <detail::Numeric T>
  requires(!std::is_arithmetic_v<T>)
struct Adapter<T> {
  static Component component(T& live) {
    return [&live](Entries& entries) {
      entries.tensor(only_entry,
                     host_tensor(&live, detail::Element<T>::dtype, detail::Element<T>::shape({})));
    };
  }
};

/// One member of a struct, under the name of its dataset: `{"x", &Particle::position}`.
template <class Struct>
struct StructField {
  template <detail::Numeric Member>
  StructField(std::string stored_as, Member Struct::* member)
      : name(std::move(stored_as)),
        describe([member](std::vector<Struct>& rows, std::shared_ptr<void> owner) {
          return host_field(
              rows.empty() ? nullptr : &(rows[0].*member), detail::Element<Member>::dtype,
              detail::Element<Member>::shape({std::ssize(rows)}), sizeof(Struct), std::move(owner));
        }) {}

  std::string name;
  std::function<LocalTensor(std::vector<Struct>&, std::shared_ptr<void>)> describe;
};

/// `state.add("particles", sk::structs(particles, {{"x", &Particle::x}, ...}), sk::dealt())`.
/// Each field is a tensor. If a restore changes the length, all other members are as in `Struct{}`.
template <class Struct>
[[nodiscard]] Component structs(std::vector<Struct>& live,
                                std::vector<StructField<std::type_identity_t<Struct>>> fields) {
  if (fields.empty()) throw Error(ErrorKind::misuse, "structs need at least one field");
  return [&live, fields = std::move(fields)](Entries& entries) {
    std::vector<Slot> slots;
    slots.reserve(fields.size());
    for (const auto& field : fields) slots.push_back(entries.slot(field.name));
    const auto loaded =
        std::ranges::find_if(slots, [&](const Slot& one) { return entries.will_load(one); });
    const auto [rows, owner] =
        detail::sized(entries, loaded == slots.end() ? slots[0] : *loaded, live);
    for (std::size_t i = 0; i < fields.size(); ++i)
      entries.tensor(std::move(slots[i]), fields[i].describe(*rows, owner));
  };
}

}  // namespace shardkeep
