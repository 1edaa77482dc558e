#include "numeric/metric_names.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include "base/text.h"

namespace waypost {
namespace {

constexpr std::string_view kLowerIsBetter =
    "loss losses logloss mlogloss valloss nll crossentropy xent error merror err perplexity ppl "
    "mse "
    "rmse msle rmsle mae mape smape wer cer fid regret";
constexpr std::string_view kHigherIsBetter =
    "accuracy acc auc auroc aucpr f1 precision recall reward bleu rouge iou miou r2 ndcg psnr";
// These turn a name around, or make it about something else, as in "neg_loss" and "loss_scale".
constexpr std::string_view kUnclear =
    "neg negative negated minus inv inverse scale weight improvement reduction decrease drop gain "
    "gap delta count step epoch std stdv";

// Splits "val/meanSquaredError" into "val", "mean", "squared" and "error".
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  bool follows_lower = false;
  for (const char each : name) {
    const auto letter = static_cast<unsigned char>(each);
    const bool is_part = std::isalnum(letter) != 0;
    if (!is_part || (follows_lower && std::isupper(letter) != 0)) words.emplace_back();
    if (is_part) words.back() += static_cast<char>(std::tolower(letter));
    follows_lower = std::islower(letter) != 0;
  }
  return words;
}

}  // namespace

std::optional<Mode> usual_mode(std::string_view metric) {
  const std::vector<std::string> words = words_of(metric);
  const auto has_any = [&](std::string_view list) {
    return std::ranges::find_first_of(words, split(list, ' ')) != words.end();
  };
  const bool is_lower = has_any(kLowerIsBetter);
  if (metric.starts_with('-') || has_any(kUnclear) || is_lower == has_any(kHigherIsBetter)) {
    return std::nullopt;
  }
  return is_lower ? Mode::kMin : Mode::kMax;
}

}  // namespace waypost
