#include "views/tensorboard.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/json.h"

namespace waypost::tensorboard {
namespace {

// The prefix is Ray Tune's, so that runs of both tools appear in the same charts.
constexpr std::string_view kTagPrefix = "ray/tune/";
constexpr std::array kUncharted =
    std::to_array<std::string_view>({"pid", "timestamp", "time_total_s", "training_iteration"});
constexpr std::size_t kHistogramBins = 30;

constexpr std::array<std::uint32_t, 256> kCrc32c = [] {
  std::array<std::uint32_t, 256> table{};
  for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; ++bit)
      table[byte] = (table[byte] >> 1) ^ ((table[byte] & 1) * 0x82f63b78);
  }
  return table;
}();

std::uint32_t masked_crc(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = kCrc32c[(crc ^ byte) & 0xff] ^ (crc >> 8);
  return std::rotr(~crc, 15) + 0xa282ead8;
}

template <class Number>
void append_raw(std::string& out, Number number) {
  static_assert(std::endian::native == std::endian::little);
  out.append(std::bit_cast<std::array<char, sizeof number>>(number).data(), sizeof number);
}

// Encodes a protocol buffer. Its callers take their field numbers from TensorBoard's .proto files.
struct Message {
  Message& integer(unsigned field, std::uint64_t value) {
    varint(field << 3);
    varint(value);
    return *this;
  }
  template <std::floating_point Number>
  Message& real(unsigned field, Number value) {
    varint(field << 3 | (sizeof value == 8 ? 1 : 5));
    append_raw(bytes, value);
    return *this;
  }
  Message& text(unsigned field, std::string_view value) {
    varint(field << 3 | 2);
    varint(value.size());
    bytes += value;
    return *this;
  }
  Message& nested(unsigned field, const Message& value) { return text(field, value.bytes); }
  void varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    bytes += static_cast<char>(value);
  }

  std::string bytes;
};

void append_record(std::string& out, const Message& event) {
  append_raw(out, static_cast<std::uint64_t>(event.bytes.size()));
  append_raw(out, masked_crc(std::string_view(out).substr(out.size() - sizeof(std::uint64_t))));
  out += event.bytes;
  append_raw(out, masked_crc(event.bytes));
}

std::optional<Message> histogram_of(const Value::List& items) {
  std::vector<double> values;
  for (const Value& item : items) {
    if (!item.is_number()) return std::nullopt;
    if (std::isfinite(item.number())) values.push_back(item.number());
  }
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  Message histogram;
  histogram.real(1, values.front()).real(2, values.back());
  histogram.real(3, static_cast<double>(values.size()));
  histogram.real(4, std::accumulate(values.begin(), values.end(), 0.0));
  histogram.real(5, std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  auto from = values.begin();
  for (std::size_t i = 1; from != values.end(); ++i) {
    const double limit =
        std::lerp(values.front(), values.back(), static_cast<double>(i) / kHistogramBins);
    const auto to = std::upper_bound(from, values.end(), limit);
    histogram.real(6, limit).real(7, static_cast<double>(to - from));
    from = to;
  }
  return histogram;
}

// Encodes a value as a google.protobuf.Value.
Message hyperparameter(const Value& value) {
  if (value.is_bool()) return Message().integer(4, value.boolean() ? 1 : 0);
  if (value.is_number()) return Message().real(2, value.number());
  return Message().text(3, value.is_string() ? value.string() : preview(value));
}

std::uint64_t step_of(const Value::Map& result) {
  for (const std::string_view key : {"timesteps_total", "training_iteration"}) {
    const auto found = std::ranges::find(result, key, &Value::Map::value_type::first);
    const double step = found != result.end() ? found->second.as_number().value_or(0) : 0;
    if (step > 0 && step < 9e18) return static_cast<std::uint64_t>(step);
  }
  return 0;
}

}  // namespace

void append_header(std::string& out, double time, const Value::Map& flat_config) {
  append_record(out, Message().real(1, time).text(3, "brain.Event:2"));
  append_record(out, Message().real(1, time).nested(7, Message().integer(1, 1)));
  if (flat_config.empty()) return;
  Message session;
  for (const auto& [name, value] : flat_config) {
    session.nested(1, Message().text(1, name).nested(2, hyperparameter(value)));
  }
  const Message plugin = Message().text(1, "hparams").nested(2, Message().nested(3, session));
  const Message value =
      Message().text(1, "_hparams_/session_start_info").nested(9, Message().nested(1, plugin));
  append_record(out, Message().real(1, time).nested(5, Message().nested(1, value)));
}

void append_result(std::string& out, double time, const Value::Map& flat_result) {
  Message summary;
  for (const auto& [name, value] : flat_result) {
    if (std::ranges::find(kUncharted, name) != kUncharted.end()) continue;
    const std::optional<double> number = value.as_number();
    const auto histogram = value.is_list() ? histogram_of(value.list()) : std::nullopt;
    if (!histogram && (!number || std::isnan(*number))) continue;
    Message entry;
    entry.text(1, std::string(kTagPrefix) + name);
    summary.nested(
        1, histogram ? entry.nested(5, *histogram) : entry.real(2, static_cast<float>(*number)));
  }
  append_record(out, Message().real(1, time).integer(2, step_of(flat_result)).nested(5, summary));
}

}  // namespace waypost::tensorboard
