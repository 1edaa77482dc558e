#include "store/value_codec.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace waypost {

struct ValueCodec::Format {
  std::string_view dtype;
  void (*decode)(const char* bytes, std::span<double> numbers) = nullptr;
  void (*encode)(std::span<const double> numbers, char* bytes) = nullptr;
  bool can_be_non_finite = false;
};

namespace {

template <class Stored>
Stored stored_at(const char* bytes, std::size_t index) {
  Stored value;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

template <class Stored>
void decode_native(const char* bytes, std::span<double> numbers) {
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    numbers[i] = static_cast<double>(stored_at<Stored>(bytes, i));
  }
}

template <class Stored>
void encode_native(std::span<const double> numbers, char* bytes) {
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const auto value = static_cast<Stored>(numbers[i]);
    std::memcpy(bytes + i * sizeof value, &value, sizeof value);
  }
}

// The codes that a short float gives up for values that are not finite.
enum class Reserved : std::uint8_t {
  kTopExponent,   // Infinities and NaNs, as in IEEE 754.
  kTopCode,       // Only a NaN.
  kNegativeZero,  // Only a NaN.
};

template <class Code, unsigned kMantissaBits, int kBias, Reserved kReserved>
struct ShortFloat {
  static constexpr unsigned kSign = 1U << (8 * sizeof(Code) - 1);
  static constexpr unsigned kOne = 1U << kMantissaBits;
  static constexpr unsigned kInfinity = kSign - kOne;
  static constexpr unsigned kNan = kReserved == Reserved::kNegativeZero ? kSign : kSign - 1;

  static double value_of(unsigned code) {
    const unsigned magnitude = code & (kSign - 1);
    const double sign = code == magnitude ? 1 : -1;
    if (kReserved == Reserved::kTopExponent && magnitude >= kInfinity) {
      return magnitude == kInfinity ? sign * HUGE_VAL : std::nan("");
    }
    if (code == kNan || magnitude == kNan) return std::nan("");
    const auto exponent = static_cast<int>(magnitude >> kMantissaBits);
    const unsigned mantissa = (magnitude & (kOne - 1)) + (exponent > 0 ? kOne : 0);
    return sign * std::ldexp(mantissa, std::max(exponent, 1) - kBias - int{kMantissaBits});
  }

  // It rounds the double's own bits, since going through a float would round twice.
  static unsigned code_of(double value, double least_normal) {
    constexpr unsigned kDropped = 52 - kMantissaBits;
    constexpr std::uint64_t kBelowHalf = (std::uint64_t{1} << (kDropped - 1)) - 1;
    constexpr std::uint64_t kRebias = std::uint64_t{1023 - kBias} << kMantissaBits;
    if (std::isnan(value)) return kNan;
    const double size = std::abs(value);
    unsigned magnitude = kInfinity;
    if (size < least_normal) {
      magnitude = static_cast<unsigned>(std::rint(size / least_normal * kOne));
    } else if (!std::isinf(size)) {
      const auto bits = std::bit_cast<std::uint64_t>(size);
      const std::uint64_t rounded = (bits + kBelowHalf + ((bits >> kDropped) & 1U)) >> kDropped;
      magnitude = static_cast<unsigned>(rounded - kRebias);
    }
    if (kReserved == Reserved::kNegativeZero && magnitude == 0) return 0;
    return magnitude | (std::signbit(value) ? kSign : 0);
  }

  static void decode(const char* bytes, std::span<double> numbers) {
    static const std::vector<float> table = [] {
      std::vector<float> values(std::size_t{2} * kSign);
      for (unsigned code = 0; code < 2 * kSign; ++code) {
        values[code] = static_cast<float>(value_of(code));
      }
      return values;
    }();
    for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = table[stored_at<Code>(bytes, i)];
  }

  static void encode(std::span<const double> numbers, char* bytes) {
    const double least_normal = value_of(kOne);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const auto code = static_cast<Code>(code_of(numbers[i], least_normal));
      std::memcpy(bytes + i * sizeof code, &code, sizeof code);
    }
  }

  static constexpr ValueCodec::Format named(std::string_view dtype) {
    return {dtype, decode, encode, true};
  }
};

void decode_power_of_two(const char* bytes, std::span<double> numbers) {
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const int code = stored_at<std::uint8_t>(bytes, i);
    numbers[i] = code == UINT8_MAX ? std::nan("") : std::ldexp(1.0, code - 127);
  }
}

constexpr auto kValueFormats = std::to_array<ValueCodec::Format>({
    {"F32", decode_native<float>, encode_native<float>, true},
    {"F64", decode_native<double>, encode_native<double>, true},
    {"C64", decode_native<float>, encode_native<float>, true},
    ShortFloat<std::uint16_t, 7, 127, Reserved::kTopExponent>::named("BF16"),
    ShortFloat<std::uint16_t, 10, 15, Reserved::kTopExponent>::named("F16"),
    ShortFloat<std::uint8_t, 2, 15, Reserved::kTopExponent>::named("F8_E5M2"),
    ShortFloat<std::uint8_t, 3, 7, Reserved::kTopCode>::named("F8_E4M3"),
    ShortFloat<std::uint8_t, 2, 16, Reserved::kNegativeZero>::named("F8_E5M2FNUZ"),
    ShortFloat<std::uint8_t, 3, 8, Reserved::kNegativeZero>::named("F8_E4M3FNUZ"),
    {"F8_E8M0", decode_power_of_two, nullptr, true},
    {"BOOL", decode_native<std::uint8_t>},
    {"U8", decode_native<std::uint8_t>},
    {"U16", decode_native<std::uint16_t>},
    {"U32", decode_native<std::uint32_t>},
    {"U64", decode_native<std::uint64_t>},
    {"I8", decode_native<std::int8_t>},
    {"I16", decode_native<std::int16_t>},
    {"I32", decode_native<std::int32_t>},
    {"I64", decode_native<std::int64_t>},
});

}  // namespace

ValueCodec::ValueCodec(const TensorSpec& spec) {
  for (const Format& format : kValueFormats) {
    if (format.dtype != spec.dtype) continue;
    format_ = &format;
    element_bytes_ = spec.element_bits() / 8;
    numbers_per_element_ = spec.dtype == "C64" ? 2 : 1;
  }
}

bool ValueCodec::can_be_non_finite() const {
  return format_ != nullptr && format_->can_be_non_finite;
}

bool ValueCodec::can_encode() const { return format_ != nullptr && format_->encode != nullptr; }

void ValueCodec::decode(std::string_view bytes, std::span<double> numbers) const {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `numbers` gives the size.
  if (format_ != nullptr) format_->decode(bytes.data(), numbers);
}

void ValueCodec::encode(std::span<const double> numbers, char* bytes) const {
  format_->encode(numbers, bytes);
}

}  // namespace waypost
